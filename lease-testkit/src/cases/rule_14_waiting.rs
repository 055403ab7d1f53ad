use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use crate::wait::within;
use crate::{Node, Scene, eventually, soon};

async fn hand_over(scene: &Scene, waiter: &Node, limit: Duration) {
    let a = scene.lasting_node("a").await;
    a.acquire().await;
    let mut wait = Box::pin(waiter.lease.hold());
    assert!(timeout(scene.ttl / 2, &mut wait).await.is_err(), "the waiter did not wait");
    assert!(a.lease.release().await.unwrap());
    assert!(within(limit, "the waiter is woken", wait).await.unwrap().check_lease());
}

pub async fn waiter_gets_the_lease_after_a_release(scene: &Scene) {
    hand_over(scene, &scene.node("b").await, crate::WAIT_LIMIT).await;
}

/// While hints flow, the poll behind them is at least half a heartbeat interval apart.
pub async fn waiter_is_woken_by_the_store(scene: &Scene) {
    let b =
        scene.node_with("b", &[("heartbeat-timeout", "120s"), ("heartbeat-interval", "50s")]).await;
    hand_over(scene, &b, Duration::from_secs(10)).await;
}

pub async fn waiter_rides_out_an_outage(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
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
    let mut guard = soon("a free lease is held", a.lease.hold()).await.unwrap();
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
