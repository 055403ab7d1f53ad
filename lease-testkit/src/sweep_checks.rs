//! Checks that nothing piles up. A backend's own test calls them, and counts what its store has with
//! the store's own tools.

use tokio::time::sleep;

use crate::{Node, Scene, eventually, soon};

/// Leaves a free lease, a crashed holder and a crashed waiter under `old/`. It returns the node that
/// holds `job`.
async fn leave_records(scene: &Scene) -> Node {
    let holder = scene.lasting_node("holder").await;
    holder.acquire().await;
    holder.get("old/free", "holder").run(async |_| ()).await.unwrap();

    let crashed = scene.node("crashed").await;
    assert!(crashed.get("old/crashed", "crashed").acquire().await.unwrap());
    let waiter = crashed.get("old/crashed", "waiter");
    let is_queued = async || !holder.inspector().waiters("old/crashed").await.unwrap().is_empty();
    let crash_in_the_queue = async {
        eventually("the waiter is in the queue", is_queued).await;
        crashed.link.cut();
    };
    tokio::select! {
        result = waiter.hold() => panic!("the waiter did not wait: {result:?}"),
        () = crash_in_the_queue => {}
    }
    holder
}

/// Asserts that a sweep removes what free and crashed leases under its prefix have left, and nothing
/// else. `count` returns how many records of leases and waiters the store has.
pub async fn assert_sweep_removes_the_unused(scene: &Scene, count: impl AsyncFn() -> usize) {
    let holder = leave_records(scene).await;
    let live = holder.get("old/live", "holder");
    assert!(live.acquire().await.unwrap());
    sleep(scene.ttl + scene.fixture.expiry_lag()).await;

    let sweeper = scene.lasting_node("sweeper").await;
    let removed = soon("the sweep ends", sweeper.inspector().sweep_fully("old/")).await.unwrap();
    assert!(removed > 0);
    assert_eq!(count().await, 2, "more than the two live leases is left");
    assert!(!sweeper.get("old/live", "sweeper").acquire().await.unwrap() && live.check_lease());
    assert!(sweeper.get("old/crashed", "sweeper").acquire().await.unwrap());
}

/// Asserts that a client does the same by itself, after `sweep-after`.
pub async fn assert_unused_records_go_by_themselves(scene: &Scene, count: impl AsyncFn() -> usize) {
    let holder = leave_records(scene).await;
    assert!(count().await > 2);
    let other = scene.node_with("other", &[("sweep-after", "1s")]).await;
    assert!(other.is_refused().await);
    eventually("only the live lease is left", async || count().await == 1).await;
    assert!(holder.lease.check_lease() && other.is_refused().await);
}
