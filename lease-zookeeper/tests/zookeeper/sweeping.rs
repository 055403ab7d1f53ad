//! Nothing piles up, and one heartbeat can serve many leases.

use std::time::{Duration, UNIX_EPOCH};

use lease_testkit::{
    assert_one_heartbeat_serves_all, assert_sweep_removes_the_unused,
    assert_unused_records_go_by_themselves, eventually,
};
use tokio::time::timeout;

use crate::OnZooKeeper;

/// Counts the nodes below the folder of leases.
async fn count_nodes(zookeeper: &OnZooKeeper) -> usize {
    let folder = zookeeper.path("");
    let output = zookeeper
        .server
        .cli(&["getAllChildrenNumber", folder.trim_end_matches('/')])
        .await
        .unwrap();
    output.lines().rev().find_map(|line| line.trim().parse().ok()).unwrap()
}

#[tokio::test]
async fn sweep_removes_unused_nodes() {
    let zookeeper = OnZooKeeper::shared().await;
    assert_sweep_removes_the_unused(&zookeeper.scene(), async || count_nodes(&zookeeper).await)
        .await;
}

#[tokio::test]
async fn unused_nodes_go_by_themselves() {
    let zookeeper = OnZooKeeper::shared().await;
    let scene = zookeeper.scene();
    // Each count starts a JVM, so it is taken only once the listing shows no more.
    let watcher = scene.lasting_node("watcher").await;
    let count = async || {
        tokio::time::sleep(scene.ttl / 3).await;
        match watcher.inspector().list("old/").await.unwrap().len() {
            0 => count_nodes(&zookeeper).await,
            _ => usize::MAX,
        }
    };
    assert_unused_records_go_by_themselves(&scene, count).await;
}

#[tokio::test]
async fn node_that_another_client_is_deleting_is_left_to_that_one() {
    let zookeeper = OnZooKeeper::shared().await;
    let a = zookeeper.scene().lasting_node("a").await;
    a.lease.run(async |_| ()).await.unwrap();
    zookeeper.server.cli(&["create", &zookeeper.path(".sweep-job")]).await.unwrap();
    a.inspector().sweep("").await.unwrap();
    assert_eq!(count_nodes(&zookeeper).await, 2);
}

#[tokio::test]
async fn min_hold_has_one_deleter_at_a_time() {
    let zookeeper = OnZooKeeper::shared().await;
    let a = zookeeper.scene().lasting_node("a").await;
    let inspector = a.inspector();
    let past = UNIX_EPOCH + Duration::from_secs(1);
    inspector.set_min_hold("job", past).await.unwrap();

    zookeeper.server.cli(&["create", &zookeeper.path(".sweep-job")]).await.unwrap();
    inspector.sweep("").await.unwrap();
    assert!(inspector.end_min_hold("job", past).await.unwrap_err().is_transient());
    assert_eq!(inspector.min_hold("job").await.unwrap(), Some(past));

    zookeeper.server.cli(&["delete", &zookeeper.path(".sweep-job")]).await.unwrap();
    inspector.sweep("").await.unwrap();
    assert_eq!(inspector.min_hold("job").await.unwrap(), None);
}

#[tokio::test]
async fn deletion_that_is_dropped_leaves_no_lock() {
    let scene = OnZooKeeper::shared().await.scene();
    let a = scene.lasting_node("a").await;
    let inspector = a.inspector();
    inspector.set_min_hold("job", UNIX_EPOCH).await.unwrap();
    a.link.delay(Duration::ZERO, Duration::from_secs(1));
    let removal = timeout(Duration::from_millis(500), inspector.end_min_hold("job", UNIX_EPOCH));
    assert!(removal.await.is_err());
    a.link.mend();
    let is_removed = async || inspector.end_min_hold("job", UNIX_EPOCH).await.is_ok();
    eventually("the lock is gone", is_removed).await;
}

#[tokio::test]
async fn one_heartbeat_serves_all_leases() {
    let zookeeper = OnZooKeeper::shared().await;
    let version = async || {
        let stat = zookeeper.server.cli(&["stat", &zookeeper.path("job")]).await.unwrap();
        stat.lines().find(|line| line.starts_with("mZxid")).unwrap().to_owned()
    };
    assert_one_heartbeat_serves_all(&zookeeper.scene(), version).await;
}
