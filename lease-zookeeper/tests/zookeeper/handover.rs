//! A release that writes the next waiter's grant.

use lease_testkit::assert_release_hands_over;

use crate::{OnZooKeeper, RARE_POLLS};

#[tokio::test]
async fn former_waiter_hands_over_before_its_first_heartbeat() {
    let scene = OnZooKeeper::shared().await.scene();
    let a = scene.node_with("a", &RARE_POLLS).await;
    let b = scene.node_with("b", &RARE_POLLS).await;
    let c = scene.node_with("c", &RARE_POLLS).await;
    assert_release_hands_over([a, b, c]).await;
}
