use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use lease_core::{Error, LeaseGuard, LeaseHandle, LossCause, Mode};
use tokio::time::{Instant, sleep};

use super::queueing::{Turns, Waiting, await_queued, queue, start_waiting};
use crate::scene::NAME;
use crate::wait::within;
use crate::{Node, Scene, eventually, soon};

fn reader(node: &Node) -> LeaseHandle {
    node.leases("reader").shared(NAME).unwrap()
}

fn permit(node: &Node, limit: usize) -> LeaseHandle {
    node.leases("permit").semaphore(NAME, limit).unwrap()
}

/// Makes a lasting client that sends no heartbeat while a case runs.
async fn quiet_node(scene: &Scene, owner: &str) -> Node {
    scene.lasting_node_with(owner, &[("heartbeat-interval", "50s")]).await
}

async fn hold(lease: LeaseHandle) -> LeaseGuard {
    soon("a contender for whom there is room holds", lease.hold()).await.unwrap()
}

async fn is_refused(lease: LeaseHandle) -> bool {
    lease.try_hold().await.expect("the store answers").is_none()
}

/// Starts to wait, and returns once `node` sees the waiter in the queue.
async fn enqueue(node: &Node, lease: &LeaseHandle) -> Waiting {
    let waiting = start_waiting(lease);
    await_queued(node, lease.settings().owner.as_str()).await;
    waiting
}

pub async fn name_is_held_in_one_mode_at_a_time(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let modes: [fn(&Node) -> LeaseHandle; 3] =
        [|node| node.leases("writer").lease(NAME).unwrap(), reader, |node| permit(node, 2)];
    for (held, holder) in modes.iter().enumerate() {
        let guard = holder(&a).try_hold().await.unwrap().expect("a release left the name held");
        for (tried, rival) in modes.iter().enumerate() {
            let rival = rival(&b).try_hold().await.unwrap();
            let may_join = tried == held && guard.settings().mode != Mode::Exclusive;
            assert!(may_join || rival.is_none(), "a name is held in two modes at once");
            if may_join {
                assert!(rival.expect("one of the same mode was refused").release().await.unwrap());
            }
        }
        assert!(guard.release().await.unwrap());
        assert_eq!(b.inspector().holders(NAME).await.unwrap(), [], "a release left the name held");
    }
}

pub async fn semaphore_has_exactly_its_permits(scene: &Scene) {
    let nodes = join_all(["a", "b", "c", "d"].map(|owner| scene.lasting_node(owner))).await;
    let first = hold(permit(&nodes[0], 3)).await;
    let racers = nodes.iter().chain(&nodes).map(async |node| permit(node, 3).try_hold().await);
    let winners: Vec<_> = join_all(racers).await.into_iter().filter_map(Result::unwrap).collect();
    assert_eq!(winners.len(), 2, "the racers did not get exactly the free permits");

    assert!(first.release().await.unwrap());
    let _next = permit(&nodes[1], 3).try_hold().await.unwrap().expect("a release freed no permit");
    assert!(is_refused(permit(&nodes[2], 3)).await, "a release freed more than one permit");
}

/// Its entries are counted, where those of a small one are listed.
pub async fn large_semaphore_has_exactly_its_permits(scene: &Scene) {
    const LIMIT: usize = 36;
    // Frequent heartbeats of so many holders would keep a debug build from all else.
    let nodes = join_all(["a", "b", "c"].map(|owner| quiet_node(scene, owner))).await;
    let mut guards = Vec::new();
    for node in nodes.iter().cycle().take(LIMIT - 2) {
        guards.push(hold(permit(node, LIMIT)).await);
    }
    let racers = nodes.iter().chain(&nodes).map(async |node| permit(node, LIMIT).try_hold().await);
    guards.extend(join_all(racers).await.into_iter().filter_map(Result::unwrap));
    assert_eq!(guards.len(), LIMIT, "the racers did not get exactly the free permits");

    for guard in guards {
        assert!(guard.release().await.unwrap());
    }
    assert_eq!(nodes[0].lease.holder().await.unwrap(), None, "the last release left the marker");
}

/// A client's last count of the entries must not hide those that others have made since.
pub async fn permits_that_were_free_at_the_last_count_may_be_gone(scene: &Scene) {
    const LIMIT: usize = 36;
    let a = quiet_node(scene, "a").await;
    let b = quiet_node(scene, "b").await;
    let mut guards = Vec::new();
    for node in [&b, &a].into_iter().chain([&b; LIMIT - 2]) {
        guards.push(hold(permit(node, LIMIT)).await);
    }
    for node in [&a, &b] {
        let another = permit(node, LIMIT).try_hold().await.unwrap();
        assert!(another.is_none(), "there are more holders than permits");
    }
    assert_eq!(a.inspector().holders(NAME).await.unwrap().len(), LIMIT);
}

pub async fn contenders_of_all_modes_never_clash(scene: &Scene) {
    let inside = RefCell::new(Vec::new());
    let take_turns = async |contender: fn(&Node) -> LeaseHandle| {
        let node = scene.lasting_node("a").await;
        let lease = contender(&node);
        let mode = lease.settings().mode;
        for _ in 0..4 {
            let turn = lease.run(async |_| {
                assert!(inside.borrow().iter().all(|it| *it == mode), "two modes at once");
                inside.borrow_mut().push(mode);
                let most = if mode == Mode::Exclusive { Some(1) } else { mode.limit() };
                assert!(most.is_none_or(|most| inside.borrow().len() <= most), "too many holders");
                sleep(Duration::from_millis(20)).await;
                inside.borrow_mut().pop();
            });
            soon("each contender gets its turn", turn).await.unwrap();
        }
    };
    let writer = |node: &Node| node.lease.clone();
    let one_of_two = |node: &Node| permit(node, 2);
    join_all([writer, reader, reader, one_of_two, one_of_two, one_of_two].map(take_turns)).await;
}

pub async fn exclusive_token_is_above_all_earlier_ones(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let before = a.lease.run(async |guard| guard.token().unwrap()).await.unwrap();
    let readers = [hold(reader(&a)).await, hold(reader(&b)).await, hold(reader(&a)).await];
    let mut tokens = vec![before];
    tokens.extend(readers.iter().map(|guard| guard.token().unwrap()));
    let shown = b.inspector().holders(NAME).await.unwrap();
    assert_eq!(shown.iter().map(|it| it.token).collect::<Vec<_>>(), tokens[1..]);
    drop(readers);
    tokens.push(hold(b.lease.clone()).await.token().unwrap());
    assert!(tokens.is_sorted_by(|a, b| a < b), "a token did not grow: {tokens:?}");
}

pub async fn another_limit_is_refused_while_permits_are_held(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let guard = hold(permit(&a, 2)).await;
    let tried = permit(&b, 3).try_hold().await.map(drop);
    let waited = soon("another limit is refused", permit(&b, 1).hold()).await.map(drop);
    for result in [tried, waited] {
        let names_the_limit = |it: &Error| it.to_string().contains("limit 2");
        assert!(
            matches!(&result, Err(it @ Error::InvalidInput(_)) if names_the_limit(it)),
            "{result:?}"
        );
    }
    assert_eq!(a.inspector().holders(NAME).await.unwrap().len(), 1);
    assert_eq!(a.inspector().waiters(NAME).await.unwrap(), [], "a refused waiter stayed");
    assert!(guard.release().await.unwrap());
    assert!(!is_refused(permit(&b, 3)).await, "the limit outlived its holders");
}

pub async fn holders_outlive_their_timeout_and_each_other(scene: &Scene) {
    let a = scene.node_with_ttl("a", scene.ttl * 2).await;
    let b = scene.node_with_ttl("b", scene.ttl * 2).await;
    let c = scene.node("c").await;
    let first = hold(reader(&a)).await;
    let second = hold(reader(&b)).await;
    let beside = hold(b.get("another", "b")).await;
    drop(first);
    a.provider.shutdown().await.unwrap();
    let stays = async || second.check_lease() && beside.check_lease() && c.is_refused().await;
    scene.throughout(scene.ttl * 3, "the last reader keeps a writer out", stays).await;
}

pub async fn writer_is_not_starved_by_readers(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    // A client that has joined other holders tries its next join without a first look.
    let early = [hold(reader(&a)).await, hold(reader(&a)).await];
    let writer = enqueue(&a, &b.lease).await;
    let late = reader(&a);
    let late_wait = start_waiting(&late);
    let is_kept_out = async || {
        assert!(!late.check_lease(), "a reader went ahead of a waiting writer");
        a.inspector().waiters(NAME).await.unwrap().len() == 2
    };
    eventually("a later reader queues behind the writer", is_kept_out).await;

    drop(early);
    let writing = writer.served("the writer gets its turn").await;
    assert!(!late.check_lease(), "a reader is beside a writer");
    drop(writing);
    let _late = late_wait.served("the later reader gets its turn").await;
}

pub async fn permits_are_served_in_order(scene: &Scene) {
    let nodes = [quiet_node(scene, "a").await, quiet_node(scene, "b").await];
    let _kept = hold(permit(&nodes[0], 2)).await;
    let passed_on = hold(permit(&nodes[1], 2)).await;
    let turns = Turns::default();
    let mut owners = Vec::new();
    let mut waits = Vec::new();
    for node in nodes.iter().cycle().take(6) {
        let lease = permit(node, 2);
        waits.push(turns.start_waiting(&lease));
        owners.push(lease.settings().owner.to_string());
        await_queued(node, lease.settings().owner.as_str()).await;
    }
    drop(passed_on);
    assert_eq!(turns.after(waits).await, owners, "permits were served out of order");
}

pub async fn newcomer_passes_a_waiter_only_if_there_is_a_permit_for_each(scene: &Scene) {
    let a = quiet_node(scene, "a").await;
    let slow = quiet_node(scene, "slow").await;
    let mut guards = join_all([&a; 3].map(|node| hold(permit(node, 3)))).await;
    let _waiting = enqueue(&a, &permit(&slow, 3)).await;
    slow.link.cut();
    for guard in guards.split_off(1) {
        guard.release().await.unwrap();
    }

    let _first = hold(permit(&a, 3)).await;
    assert_eq!(queue(&a).await.len(), 1, "a newcomer has waited, though there was room for both");
    let second = permit(&a, 3).hold_timeout(Duration::from_millis(200)).await.unwrap();
    assert!(second.is_none(), "a newcomer has taken a waiter's permit");
}

/// With these timings a waiter asks by itself only every five seconds.
pub async fn release_wakes_the_waiters_who_may_join(scene: &Scene) {
    let a = quiet_node(scene, "a").await;
    let b = quiet_node(scene, "b").await;
    let writing = hold(a.lease.clone()).await;
    let mut waits = Vec::new();
    for node in [&a, &b].repeat(5) {
        waits.push(enqueue(node, &permit(node, 3)).await);
    }
    let start = Instant::now();
    drop(writing);
    let mut guards = Vec::new();
    for wait in waits {
        guards.push(wait.served("each waiter is woken").await);
        if guards.len() == 3 {
            // The next waiter finds no room, and goes back to sleep.
            sleep(Duration::from_millis(200)).await;
            guards.remove(0).release().await.unwrap();
        }
    }
    assert!(start.elapsed() < Duration::from_secs(12), "ten turns took {:?}", start.elapsed());
}

pub async fn wait_that_ends_as_a_permit_is_freed_leaves_nothing(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    for delay in [0, 1, 3, 10].map(Duration::from_millis) {
        let guard = hold(permit(&a, 1)).await;
        let waiting = enqueue(&a, &permit(&b, 1)).await;
        drop(guard);
        if !delay.is_zero() {
            sleep(delay).await;
        }
        drop(waiting);
        eventually("the name is free", async || a.lease.holder().await.unwrap().is_none()).await;
    }
}

pub async fn dead_reader_expires_while_another_renews(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.lasting_node("b").await;
    let c = scene.lasting_node("c").await;
    let dead = hold(reader(&a)).await;
    let alive = hold(reader(&b)).await;
    a.link.cut();
    let writer = start_waiting(&c.lease);
    let shown = async || c.inspector().holders(NAME).await.unwrap().len();
    eventually("the dead reader expires", async || shown().await == 1).await;
    assert!(!dead.check_lease(), "a reader expired early");
    assert!(alive.check_lease() && !c.lease.check_lease());
    drop(alive);
    let _writing = writer.served("the dead reader keeps nobody out").await;
}

pub async fn dead_holders_permit_goes_to_a_one_shot_caller(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.lasting_node("b").await;
    let c = scene.lasting_node("c").await;
    let dead = hold(permit(&a, 2)).await;
    let _alive = hold(permit(&b, 2)).await;
    a.link.cut();
    sleep(scene.ttl * 6 / 5).await;
    let limit = scene.ttl * 2 + scene.fixture.expiry_lag();
    let taken = within(limit, "the permit expires", permit(&c, 2).hold_unless_taken()).await;
    let _next = taken.unwrap().expect("a dead holder's permit was taken for a live one's");
    assert!(!dead.check_lease(), "too many holders");
    assert!(permit(&c, 2).hold_unless_taken().await.unwrap().is_none(), "too many holders");
}

pub async fn one_shot_writer_outlasts_many_dead_readers(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.lasting_node("b").await;
    let c = scene.lasting_node("c").await;
    let mut dead = Vec::new();
    for _ in 0..5 {
        dead.push(hold(reader(&a)).await);
    }
    // It leaves the lease's record with a long timeout.
    hold(reader(&b)).await.release().await.unwrap();
    a.link.cut();
    sleep(scene.ttl * 6 / 5).await;
    let taken = soon("the dead readers expire", c.lease.hold_unless_taken()).await.unwrap();
    assert!(taken.is_some(), "dead readers were taken for live ones");
    assert!(!dead.iter().any(LeaseGuard::check_lease), "a writer is beside a reader");
}

pub async fn longest_timeout_of_the_holders_counts(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.node_with_ttl("b", scene.ttl * 2).await;
    let c = scene.node("c").await;
    let _hasty = hold(reader(&a)).await;
    let patient = hold(reader(&b)).await;
    b.link.cut();
    // The last write of the lease's record is the hasty reader's.
    sleep(scene.ttl / 3).await;
    a.link.cut();
    let _writing = hold(c.lease.clone()).await;
    assert!(!patient.check_lease(), "a writer is beside a reader");
}

pub async fn join_whose_reply_is_lost_leaves_nothing(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    a.warm_up().await;
    let holders = async || b.inspector().holders(NAME).await.unwrap().len();
    for others in 0..2 {
        let _others = join_all((0..others).map(|_| hold(reader(&b)))).await;
        // Each request of the join in turn is the first whose reply is lost.
        let step = scene.ttl / 50;
        for replies in 0..4 {
            a.link.delay(Duration::ZERO, step);
            let lease = reader(&a);
            let waiting = start_waiting(&lease);
            sleep(step * replies + step / 2).await;
            a.link.lose_replies();
            sleep(step).await;
            drop(waiting);
            a.link.cut();
            a.link.mend();
            eventually("the join is undone", async || holders().await == others).await;
        }
    }
    let _writing = hold(b.lease.clone()).await;
}

pub async fn eviction_ends_one_holder(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let evicted = hold(permit(&a, 3)).await;
    let forced = hold(permit(&a, 3)).await;
    let spared = hold(permit(&a, 3)).await;
    let holders = b.inspector().list("").await.unwrap();
    assert_eq!(holders.iter().map(|it| it.mode).collect::<Vec<_>>(), [Mode::Semaphore(3); 3]);
    assert_eq!(holders[0].owner, evicted.settings().owner);

    assert!(b.inspector().evict(&holders[0]).await.unwrap());
    soon("the evicted holder is told", evicted.wind_down()).await;
    assert!(b.inspector().holder(NAME).await.unwrap().unwrap().is_evicted());
    assert!(is_refused(permit(&b, 3)).await, "a permit was freed before its holder had stopped");
    drop(evicted);
    let _next = hold(permit(&b, 3)).await;
    assert!(!b.inspector().evict(&holders[0]).await.unwrap(), "a later grant was evicted");

    assert!(b.inspector().force_evict(&holders[1]).await.unwrap());
    assert!(!is_refused(permit(&b, 3)).await, "a forced eviction freed nothing");
    assert_eq!(soon("that holder is told", forced.lost()).await, LossCause::Removed);
    assert!(spared.check_lease(), "another holder was evicted too");
}

pub async fn holders_are_told_of_a_deleted_record(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let readers = [hold(reader(&a)).await, hold(reader(&b)).await];
    scene.fixture.delete_record(NAME).await;
    for guard in readers {
        assert_eq!(soon("each reader is told", guard.lost()).await, LossCause::Removed);
    }
}
