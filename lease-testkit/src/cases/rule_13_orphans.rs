use std::time::Duration;

use futures_util::FutureExt;
use lease_core::HeartbeatTimeout;
use tokio::time::{sleep, timeout};

use super::answers::assert_transient;
use crate::scene::LONG_TTL;
use crate::{Node, Scene, eventually, soon};

/// Makes a node that also holds another lease, whose heartbeats must not keep an orphan alive.
async fn busy_node(scene: &Scene, timeout: HeartbeatTimeout) -> Node {
    let node = scene.impatient_node("a", timeout).await;
    assert!(node.get("another", "a").acquire().await.unwrap());
    node.warm_up().await;
    node
}

async fn assert_freed(a: &Node, b: &Node) {
    b.acquire_eventually("the orphan is freed").await;
    assert!(!a.lease.check_lease(), "the check is true for a caller that has gone");
    assert!(b.lease.release().await.unwrap());
}

pub async fn dropped_acquire_leaves_nothing(scene: &Scene) {
    let a = busy_node(scene, HeartbeatTimeout::Finite(LONG_TTL)).await;
    let b = scene.lasting_node("b").await;
    for millis in [0, 0, 1, 2, 3, 5, 8, 13, 21, 55, 144] {
        let mut acquire = Box::pin(a.lease.acquire());
        match acquire.as_mut().now_or_never() {
            Some(acquired) => assert!(acquired.unwrap() && a.lease.release().await.unwrap()),
            // It is never polled again, so the store commits and the caller never hears.
            None if millis > 0 => sleep(Duration::from_millis(millis)).await,
            None => {}
        }
        drop(acquire);
        assert_freed(&a, &b).await;
    }
}

pub async fn acquire_whose_reply_is_lost_leaves_nothing(scene: &Scene) {
    let a = busy_node(scene, HeartbeatTimeout::Finite(LONG_TTL)).await;
    let b = scene.node("b").await;
    a.link.lose_replies();
    assert_transient("an acquire with no reply", a.lease.acquire().await);
    a.link.mend();
    assert_freed(&a, &b).await;
}

async fn late_claim_leaves_nothing(scene: &Scene, limit: HeartbeatTimeout) {
    let a = busy_node(scene, limit).await;
    let b = scene.node("b").await;
    a.link.hold_back();
    // The caller gives up at once. The engine gives up later, and cleans up on a new connection.
    let _ = timeout(scene.ttl / 10, a.lease.acquire()).await;
    eventually("the clean-up ends", async || a.lease.release().await.is_ok()).await;
    a.link.deliver().await;
    assert_freed(&a, &b).await;
}

pub async fn claim_that_arrives_after_its_clean_up_leaves_nothing(scene: &Scene) {
    late_claim_leaves_nothing(scene, HeartbeatTimeout::Finite(LONG_TTL)).await;
}

pub async fn late_claim_leaves_nothing_with_an_infinite_timeout(scene: &Scene) {
    late_claim_leaves_nothing(scene, HeartbeatTimeout::Infinite).await;
}

pub async fn failed_release_completes_by_itself(scene: &Scene) {
    let a = busy_node(scene, HeartbeatTimeout::Finite(LONG_TTL)).await;
    let b = scene.node("b").await;
    a.acquire().await;
    a.link.cut();
    assert_transient("a release with no store", a.lease.release().await);
    a.link.mend();
    assert_freed(&a, &b).await;
}

pub async fn dropped_guard_and_shutdown_free_their_leases(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let guard = a.hold().await;
    drop(guard);
    assert_freed(&a, &b).await;

    a.acquire().await;
    soon("the shutdown ends", a.provider.shutdown()).await.unwrap();
    assert!(!b.is_refused().await, "the shutdown did not free the lease");
}
