//! A release that writes the next waiter's grant.

use std::time::Duration;

use lease_testkit::{eventually, soon};

use crate::{OnZooKeeper, RARE_POLLS};

#[tokio::test]
async fn former_waiter_hands_over_before_its_first_heartbeat() {
    let scene = OnZooKeeper::shared().await.scene();
    let a = scene.node_with("a", &RARE_POLLS).await;
    let b = scene.node_with("b", &RARE_POLLS).await;
    let c = scene.node_with("c", &RARE_POLLS).await;
    let has_waiter = async || !a.inspector().waiters("job").await.unwrap().is_empty();
    a.acquire().await;
    let release = async {
        eventually("b waits", has_waiter).await;
        // By then it has been refused, and has started its watch.
        tokio::time::sleep(Duration::from_secs(2)).await;
        a.lease.release().await.unwrap();
    };
    let (guard, ()) = tokio::join!(b.lease.hold(), release);

    let release = async {
        eventually("c waits", has_waiter).await;
        // By then b's watch has shown c's entry.
        tokio::time::sleep(Duration::from_secs(2)).await;
        c.link.cut();
        guard.unwrap().release().await.unwrap();
        assert_eq!(a.lease.holder().await.unwrap().unwrap().owner.as_str(), "c");
        c.link.mend();
    };
    let (guard, ()) = tokio::join!(soon("c learns of its grant", c.lease.hold()), release);
    assert!(guard.unwrap().check_lease());
}
