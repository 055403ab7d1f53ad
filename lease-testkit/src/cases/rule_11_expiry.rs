use futures_util::StreamExt;
use tokio::time::{Instant, sleep};

use crate::wait::within;
use crate::{Node, Scene, eventually, soon};

/// Acquires and crashes. The last heartbeat counts from no earlier than the returned instant.
async fn crash_holding(node: &Node) -> Instant {
    let before = Instant::now();
    node.acquire().await;
    node.link.cut();
    before
}

pub async fn crashed_holders_lease_goes_to_a_waiter_after_its_timeout(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.lasting_node("b").await;
    let heartbeat = crash_holding(&a).await;
    let limit = scene.ttl + scene.fixture.expiry_lag() * 2;
    let _guard = within(limit, "the waiter takes over", b.lease.hold()).await.unwrap();
    assert!(
        heartbeat.elapsed() >= scene.ttl,
        "the lease expired early, after {:?}",
        heartbeat.elapsed()
    );
}

pub async fn plain_acquires_take_over_from_a_crashed_holder(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.node("b").await;
    crash_holding(&a).await;
    // A new handle each time: what the provider has seen must not go with it.
    eventually("a loop of acquires takes over", async || {
        b.get("job", "fresh").acquire().await.unwrap()
    })
    .await;
}

pub async fn holders_timeout_counts_not_the_contenders(scene: &Scene) {
    let ttl = scene.ttl * 2;
    let a = scene.node_with_ttl("a", ttl).await;
    let hasty = scene.node("b").await;
    let patient = scene.lasting_node("c").await;
    let heartbeat = crash_holding(&a).await;
    let _guard = soon("the waiter takes over", hasty.lease.hold()).await.unwrap();
    assert!(heartbeat.elapsed() >= ttl, "the lease expired early, after {:?}", heartbeat.elapsed());

    hasty.link.cut();
    let _guard =
        soon("a waiter with a long timeout takes over", patient.lease.hold()).await.unwrap();
}

pub async fn infinite_lease_outlives_its_holder(scene: &Scene) {
    let a = scene.infinite_node("a").await;
    let b = scene.lasting_node("b").await;
    crash_holding(&a).await;
    let stays = async || a.lease.check_lease() && b.is_refused().await;
    scene.throughout(scene.ttl * 2, "an infinite lease stays", stays).await;

    scene.reclaiming_node("a").await.warm_up().await;
    b.acquire().await;
}

/// As a cron job would: a new provider, long after the holder died.
pub async fn one_shot_caller_gets_an_abandoned_lease(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.lasting_node("b").await;
    let live = scene.lasting_node("live").await;
    live.acquire().await;
    let answer = soon("a live holder is not waited for", b.lease.hold_unless_taken()).await;
    assert!(answer.unwrap().is_none());
    assert!(live.lease.release().await.unwrap());

    crash_holding(&a).await;
    sleep(scene.ttl + scene.fixture.expiry_lag()).await;
    let c = scene.lasting_node("c").await;
    let guard = soon("the one-shot caller is answered", c.lease.hold_unless_taken()).await.unwrap();
    assert!(guard.is_some(), "a one-shot caller gave up on a dead holder");
}

pub async fn stream_reports_the_end_of_an_uncontended_holder(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.node("b").await;
    a.acquire().await;
    let mut holders = b.lease.watch().unwrap();
    assert!(soon("the stream starts", holders.next()).await.unwrap().unwrap().is_some());
    a.link.cut();
    assert_eq!(soon("the stream reports the end", holders.next()).await.unwrap().unwrap(), None);
    assert_eq!(b.inspector().list("").await.unwrap(), []);
}
