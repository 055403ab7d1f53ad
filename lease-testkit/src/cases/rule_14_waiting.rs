use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use lease_core::backend::{Claim, Claimed};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use super::queueing::{Turns, await_queued, queue, start_waiting};
use crate::scene::{LONG_TTL, NAME, text};
use crate::wait::within;
use crate::{Link, Node, Scene, eventually, soon};

/// With these, a waiter that gets no hint seldom asks. One in the queue renews its entry every 5s.
const RARE_POLLS: [(&str, &str); 3] = [
    ("heartbeat-timeout", "120s"),
    ("heartbeat-interval", "50s"),
    ("lease-operation-timeout", "20s"),
];

async fn assert_served_after_release(scene: &Scene, waiter: &Node, limit: Duration) {
    let a = scene.lasting_node("a").await;
    a.acquire().await;
    let mut wait = Box::pin(waiter.lease.hold());
    assert!(timeout(scene.ttl / 2, &mut wait).await.is_err(), "the waiter did not wait");
    assert!(a.lease.release().await.unwrap());
    assert!(within(limit, "the waiter is woken", wait).await.unwrap().check_lease());
}

pub async fn waiter_gets_the_lease_after_a_release(scene: &Scene) {
    assert_served_after_release(scene, &scene.lasting_node("b").await, crate::WAIT_LIMIT).await;
}

/// While hints flow, the poll behind them is at least half a heartbeat interval apart. A waiter in
/// the queue would also ask when it renews its entry.
pub async fn waiter_is_woken_by_the_store(scene: &Scene) {
    let b = scene.node_with("b", &[&RARE_POLLS[..], &[("queue", "false")]].concat()).await;
    assert_served_after_release(scene, &b, Duration::from_secs(10)).await;
}

pub async fn waiter_rides_out_an_outage(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    a.acquire().await;
    let mut wait = Box::pin(b.lease.hold());
    assert!(timeout(scene.ttl / 5, &mut wait).await.is_err(), "the waiter did not wait");
    b.link.cut();
    // Its hint is lost.
    assert!(a.lease.release().await.unwrap());
    assert!(timeout(scene.ttl / 2, &mut wait).await.is_err(), "the waiter gave up");
    b.link.mend();
    assert!(soon("the waiter gets the lease", wait).await.unwrap().check_lease());
}

pub async fn releaser_lets_a_waiter_go_first(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    // While hints flow it does not poll in time, so luck cannot give it its turn.
    let b =
        scene.node_with("b", &[("heartbeat-timeout", "120s"), ("heartbeat-interval", "50s")]).await;
    // A slow release must not use up the time that the releaser holds back for.
    a.link.delay(scene.ttl / 20, Duration::ZERO);
    let turns = Cell::new(0);
    let mut guard = a.hold().await;
    let greedy = async {
        loop {
            sleep(scene.ttl / 5).await;
            guard.release().await.unwrap();
            guard = a.lease.hold().await.unwrap();
            turns.set(turns.get() + 1);
        }
    };
    let wait = within(Duration::from_secs(20), "the waiter gets a turn", b.lease.hold());
    let _guard = tokio::select! {
        () = greedy => unreachable!("it loops for ever"),
        guard = wait => guard.unwrap(),
    };
    // A busy machine may make the waiter miss a turn.
    assert!(turns.get() <= 5, "the releaser went first {} times", turns.get());
}

pub async fn abandoned_waits_leave_nothing_running(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    a.acquire().await;
    assert!(b.is_refused().await);
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let before = tasks();

    // Most are given up at their first step, and some after the store has refused them.
    for round in 0..10 {
        let waiter = |index| b.get("job", &format!("waiter-{round}-{index}"));
        for index in 0..980 {
            assert!(waiter(index).hold().now_or_never().is_none());
        }
        join_all(
            (980..1000).map(async |index| timeout(scene.ttl / 30, waiter(index).hold()).await),
        )
        .await;
    }
    // A pool of idle connections may stay.
    eventually("the abandoned waits leave no tasks", async || tasks() <= before + 100).await;
    assert!(a.lease.release().await.unwrap());
    b.acquire_eventually("no abandoned wait takes the lease").await;
}

pub async fn stream_follows_the_holder(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let mut holders = b.lease.watch().unwrap();
    let mut next = async || {
        let holder = soon("the stream reports a change", holders.next()).await.unwrap().unwrap();
        holder.map(|holder| holder.token)
    };
    assert_eq!(next().await, None);
    for _ in 0..2 {
        a.acquire().await;
        assert_eq!(next().await, Some(a.lease.token().unwrap()));
        // Heartbeats are no change.
        sleep(scene.ttl / 4).await;
        assert!(a.lease.release().await.unwrap());
        assert_eq!(next().await, None);
    }
}

/// Queues a node for each of `count` owners behind a holder, releases, and checks their turns. It
/// returns how long those took.
async fn serve_in_order(scene: &Scene, count: usize) -> Duration {
    let holder = scene.lasting_node("holder").await;
    holder.acquire().await;
    let owners = Vec::from_iter((0..count).map(|index| format!("waiter-{index}")));
    let turns = Turns::default();
    let mut nodes = Vec::new();
    let mut waits = Vec::new();
    for owner in &owners {
        let node = scene.node_with(owner, &RARE_POLLS).await;
        waits.push(turns.start_waiting(&node.lease));
        await_queued(&holder, owner).await;
        nodes.push(node);
    }
    assert_eq!(queue(&holder).await, owners, "the queue is shown out of order");
    assert!(holder.lease.release().await.unwrap());
    let released = Instant::now();
    assert_eq!(turns.after(waits).await, owners, "the waiters were served out of order");
    released.elapsed()
}

pub async fn processes_are_served_in_their_order(scene: &Scene) {
    serve_in_order(scene, 4).await;
}

/// Without hints, a turn would last until the next waiter's renewal.
pub async fn each_release_wakes_the_next_waiter(scene: &Scene) {
    let took = serve_in_order(scene, 8).await;
    assert!(took < Duration::from_secs(15), "eight turns took {took:?}");
}

pub async fn tasks_are_served_in_their_order(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    a.acquire().await;
    let owners = Vec::from_iter((0..12).map(|index| format!("task-{index}")));
    let turns = Turns::default();
    let waits =
        Vec::from_iter(owners.iter().map(|owner| turns.start_waiting(&a.get("job", owner))));
    await_queued(&a, "task-11").await;
    assert!(a.lease.release().await.unwrap());
    assert_eq!(turns.after(waits).await, owners, "the tasks were served out of order");
}

pub async fn tight_loop_starves_no_waiter(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let rounds = Cell::new(0_u32);
    let tight_loop = async {
        loop {
            a.lease.run(async |_| rounds.set(rounds.get() + 1)).await.unwrap();
            // It lets a paused clock move on.
            if rounds.get().is_multiple_of(50) {
                a.lease.run(async |_| sleep(Duration::from_millis(1)).await).await.unwrap();
            }
        }
    };
    let wait = async {
        eventually("the loop runs", async || rounds.get() > 2).await;
        soon("the waiter gets a turn", b.lease.hold()).await.unwrap()
    };
    let _guard = tokio::select! {
        () = tight_loop => unreachable!("it loops for ever"),
        guard = wait => guard,
    };
}

pub async fn waiter_that_gives_up_leaves_at_once(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let c = scene.lasting_node("c").await;
    a.acquire().await;
    let first = start_waiting(&b.lease);
    await_queued(&a, "b").await;
    let second = start_waiting(&c.lease);
    await_queued(&a, "c").await;

    drop(first);
    // Its entry would expire no sooner than this.
    let has_left = eventually("it leaves", async || queue(&a).await == ["c"]);
    within(Duration::from_secs(9), "the waiter that gave up leaves the queue", has_left).await;
    assert!(a.lease.release().await.unwrap());
    assert!(second.served("the next waiter is served").await.check_lease());
}

pub async fn wait_that_ends_as_it_is_granted_leaves_nothing(scene: &Scene) {
    let mut holder = scene.lasting_node("a").await;
    let mut next = scene.lasting_node("b").await;
    let quitter = scene.lasting_node("quitter").await;
    let mut guard = holder.lease.hold().await.unwrap();
    for round in 0..16 {
        let doomed = start_waiting(&quitter.lease);
        await_queued(&holder, "quitter").await;
        let wait = start_waiting(&next.lease);
        await_queued(&holder, next.lease.settings().owner.as_str()).await;

        // From just before the release until some milliseconds after it.
        let give_up = async {
            for _ in 0..round {
                tokio::task::yield_now().await;
            }
            if round >= 8 {
                sleep(Duration::from_millis(round - 8)).await;
            }
            drop(doomed);
        };
        let (released, ()) = tokio::join!(guard.release(), give_up);
        assert!(released.unwrap());
        // Whatever the quitter had left would block it for longer.
        let served = wait.served("the next waiter is served");
        guard =
            within(Duration::from_secs(9), "a wait that was given up blocks nobody", served).await;
        std::mem::swap(&mut holder, &mut next);
        eventually("the queue is empty", async || queue(&holder).await.is_empty()).await;
    }
}

pub async fn paused_waiter_needs_a_fresh_grant(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let c = scene.lasting_node("c").await;
    // It has waited itself, so that it hands over where a store can.
    c.acquire().await;
    let wait = start_waiting(&a.lease);
    await_queued(&c, "a").await;
    assert!(c.lease.release().await.unwrap());
    let guard = wait.served("the first waiter is served").await;

    let mut paused = Box::pin(b.lease.hold());
    tokio::select! {
        result = &mut paused => panic!("the waiter did not wait: {result:?}"),
        () = async { await_queued(&a, "b").await; sleep(scene.ttl / 10).await } => {}
    }
    let wait = start_waiting(&c.lease);
    await_queued(&a, "c").await;
    assert!(guard.release().await.unwrap());
    let successor = wait.served("the paused waiter is passed over").await;

    let woken = timeout(scene.ttl / 2, &mut paused).await;
    assert!(woken.is_err(), "a waiter that woke did not go on waiting: {woken:?}");
    let token = successor.token().unwrap();
    assert!(successor.release().await.unwrap());
    let guard = soon("the waiter that woke is served", paused).await.unwrap();
    assert!(guard.token().unwrap() > token);
}

pub async fn dead_waiters_cost_one_delay_together(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    a.acquire().await;
    let dead = join_all((0..4).map(|_| scene.node("dead"))).await;
    let lease = |index: usize| dead[index % 4].get("job", &format!("dead-{index}"));
    let _waits = Vec::from_iter((0..20).map(|index| start_waiting(&lease(index))));
    eventually("all are in the queue", async || queue(&a).await.len() >= 20).await;
    dead.iter().for_each(|node| node.link.cut());

    let start = Instant::now();
    let wait = start_waiting(&b.lease);
    await_queued(&a, "b").await;
    assert!(a.lease.release().await.unwrap());
    let _guard = wait.served("the living waiter is served").await;
    let limit = scene.ttl + scene.fixture.expiry_lag() * 3;
    assert!(start.elapsed() <= limit, "the dead cost {:?}", start.elapsed());
}

pub async fn waiter_keeps_its_place_for_many_timeouts(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let ttl = text(scene.ttl * 2);
    let b = scene.node_with("b", &[("heartbeat-timeout", &ttl)]).await;
    let c = scene.lasting_node("c").await;
    a.acquire().await;
    let turns = Turns::default();
    let first = turns.start_waiting(&b.lease);
    await_queued(&a, "b").await;
    let second = turns.start_waiting(&c.lease);
    await_queued(&a, "c").await;
    sleep(scene.ttl * 9 / 2).await;
    assert!(a.lease.release().await.unwrap());
    assert_eq!(turns.after(vec![first, second]).await, ["b", "c"], "a waiter lost its place");
}

pub async fn waiter_queues_again_after_an_outage(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let c = scene.lasting_node("c").await;
    a.acquire().await;
    let turns = Turns::default();
    let first = turns.start_waiting(&b.lease);
    await_queued(&a, "b").await;
    let second = turns.start_waiting(&c.lease);
    await_queued(&a, "c").await;

    b.link.cut();
    eventually("the silent waiter's entry goes", async || queue(&a).await == ["c"]).await;
    b.link.mend();
    await_queued(&a, "b").await;
    assert!(a.lease.release().await.unwrap());
    assert_eq!(turns.after(vec![first, second]).await, ["c", "b"]);
}

pub async fn waiter_that_was_served_gets_its_whole_timeout(scene: &Scene) {
    let mut holder = scene.lasting_node("a").await;
    let mut next = scene.lasting_node("b").await;
    let mut guard = holder.lease.hold().await.unwrap();
    for _ in 0..3 {
        let wait = start_waiting(&next.lease);
        let owner = next.lease.settings().owner.clone();
        await_queued(&holder, owner.as_str()).await;
        sleep(scene.ttl / 10).await;
        assert!(guard.release().await.unwrap());
        guard = wait.served("the waiter is served").await;
        assert!(guard.wind_down().now_or_never().is_none(), "a new holder was told to stop");

        soon("the grant is confirmed", guard.confirmed()).await;
        assert!(guard.remaining().unwrap() > Duration::from_secs(60));
        let shown = holder.lease.holder().await.unwrap().unwrap();
        assert_eq!((shown.owner, shown.token), (owner, guard.token().unwrap()));
        assert_eq!(shown.timeout, guard.settings().timeouts.heartbeat_timeout());
        std::mem::swap(&mut holder, &mut next);
    }
}

/// The engine sends a waiter's claim again if the answer was lost, even if that answer was a grant.
pub async fn claim_that_is_sent_again_finds_its_own_grant(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let c = scene.lasting_node("c").await;
    let link = Link::new();
    let store = scene.store(&link).await;
    let now = || store.clock().now();
    let mut claim =
        Claim::new(NAME.parse().unwrap(), "b".parse().unwrap(), Some(LONG_TTL).into(), now());
    claim.entry_timeout = Some(Duration::from_secs(15));
    let mut send = async || {
        claim.sent_at = now();
        soon("the store answers", store.claim(&claim)).await.unwrap()
    };
    a.acquire().await;
    assert!(matches!(send().await, Claimed::Queued(_)));
    let _wait = start_waiting(&c.lease);
    await_queued(&a, "c").await;
    assert!(a.lease.release().await.unwrap());
    for what in ["the first waiter is served", "its claim finds its own grant"] {
        let is_granted = async || {
            let claimed = send().await;
            // A conflict with the other waiter's write only calls for another try.
            assert!(!matches!(&claimed, Claimed::Queued(it) if it.behind.is_some()), "{claimed:?}");
            matches!(claimed, Claimed::Granted { .. } | Claimed::HandedOver { .. })
        };
        eventually(what, is_granted).await;
        sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(a.lease.holder().await.unwrap().unwrap().owner.as_str(), "b");
    assert_eq!(queue(&a).await, ["c"]);
}

pub async fn block_without_the_queue_waits_outside_it(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node_with("b", &[("queue", "false")]).await;
    a.acquire().await;
    let wait = start_waiting(&b.lease);
    scene
        .throughout(scene.ttl / 3, "the queue is empty", async || queue(&a).await.is_empty())
        .await;
    assert!(a.lease.release().await.unwrap());
    assert!(wait.served("the waiter is served").await.check_lease());
}
