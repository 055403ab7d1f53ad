//! Listings that share one request.

use std::pin::pin;

use futures_util::FutureExt;

use crate::OnZooKeeper;

#[tokio::test]
async fn listing_that_is_no_longer_polled_holds_up_no_other_and_serves_no_later_one() {
    let scene = OnZooKeeper::shared().await.scene();
    let a = scene.lasting_node("a").await;
    let inspector = a.inspector();
    assert_eq!(inspector.list("").await.unwrap(), []);
    let mut parked = pin!(inspector.list(""));
    assert!(parked.as_mut().now_or_never().is_none());

    a.acquire().await;
    assert_eq!(inspector.list("").await.unwrap().len(), 1);
}
