//! One heartbeat for many leases, and listings that come from the watch.

use futures_util::StreamExt;
use lease_testkit::{assert_one_heartbeat_serves_all, soon};

use crate::OnKubernetes;

#[tokio::test]
async fn one_heartbeat_serves_all_leases() {
    let kubernetes = OnKubernetes::shared().await;
    let version = async || kubernetes.field("job", ".metadata.resourceVersion").await;
    assert_one_heartbeat_serves_all(&kubernetes.scene(), version).await;
}

#[tokio::test]
async fn holder_that_follows_the_watch_is_told_of_its_eviction_and_leaves_no_session() {
    let kubernetes = OnKubernetes::shared().await;
    let scene = kubernetes.scene();
    let keys = [
        ("shared-heartbeat", "true"),
        ("heartbeat-timeout", "120s"),
        ("heartbeat-interval", "500ms"),
        ("stop-grace", "100ms"),
    ];
    let a = scene.node_with("a", &keys).await;
    let mut listings = a.inspector().watch_all("");
    assert_eq!(listings.next().await.unwrap().unwrap(), []);
    let (guard, listing) =
        tokio::join!(a.lease.hold(), soon("the grant is listed", listings.next()));
    let guard = guard.unwrap();
    let holder = listing.unwrap().unwrap().remove(0);

    let evict = async {
        for _ in 0..4 {
            soon("a heartbeat is confirmed", guard.renewed()).await;
        }
        assert!(scene.node("b").await.inspector().evict(&holder).await.unwrap());
        soon("the holder is told", guard.lost()).await
    };
    tokio::select! {
        () = listings.for_each(async |_| ()) => unreachable!("the stream lasts"),
        _ = evict => {}
    }
    drop(guard);
    a.provider.shutdown().await.unwrap();
    let left =
        kubernetes.0.kubectl(&["get", "leases", "-o=jsonpath={.items[*].metadata.name}"]).await;
    assert_eq!(left, "job");
}

#[tokio::test]
async fn second_listing_shows_another_programs_lease_that_the_first_has_shown() {
    let kubernetes = OnKubernetes::shared().await;
    let theirs = "{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: job}, spec: {holderIdentity: pekko}}";
    kubernetes.0.create(theirs).await;
    let scene = kubernetes.scene();
    let node = scene.node("a").await;
    let inspector = node.inspector();
    for _ in 0..2 {
        assert_eq!(inspector.list_again("").await.unwrap().len(), 1);
    }
}
