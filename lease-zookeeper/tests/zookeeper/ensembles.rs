//! Several endpoints, and members that fail.

use std::time::Duration;

use lease_core::LossCause;
use lease_testkit::servers::{Port, ZooKeeper};
use lease_testkit::{
    Fixture, Link, assert_data_loss_is_waited_out, assert_separate_stores_are_refused, soon,
};
use tokio::time::timeout;

use crate::OnZooKeeper;

#[tokio::test]
async fn dead_endpoint_is_passed_over_or_named_at_once() {
    let zookeeper = OnZooKeeper::shared().await;
    let scene = zookeeper.scene();
    let dead = Port::reserve();
    let alone = [("endpoints", &*dead.address().to_string()), ("lease-operation-timeout", "10m")];
    let error = soon("it is refused", scene.node_with("a", &alone).await.lease.acquire())
        .await
        .unwrap_err();
    assert!(error.to_string().contains("refused"), "{error}");
    let both = format!("{},{}", dead.address(), zookeeper.server.addresses()[0]);
    scene.lasting_node_with("a", &[("endpoints", &both)]).await.acquire().await;
}

#[tokio::test]
async fn ensemble_keeps_leases_without_its_leader_and_grants_none_without_a_quorum() {
    let zookeeper = OnZooKeeper::alone(3).await;
    let scene = zookeeper.scene();
    let a = scene.node_with("a", &[("heartbeat-timeout", "15s")]).await;
    let guard = soon("a free lease is held", a.lease.hold()).await.unwrap();
    a.inspector().check_health().await.unwrap();
    let leader = zookeeper.server.leader().await.unwrap();
    zookeeper.server.host.kill(leader);
    assert!(timeout(Duration::from_secs(15), guard.lost()).await.is_err());

    zookeeper.server.host.kill((leader + 1) % 3);
    assert_eq!(soon("the grant ends", guard.lost()).await, LossCause::Expired);
    assert!(scene.node("b").await.lease.acquire().await.is_err());
}

#[tokio::test]
async fn wipe_is_waited_out() {
    let zookeeper = OnZooKeeper::alone(1).await;
    assert_data_loss_is_waited_out(&zookeeper.scene(), async || zookeeper.wipe().await).await;
}

#[tokio::test]
async fn separate_ensembles_are_refused() {
    let zookeeper = OnZooKeeper::shared().await;
    let other = ZooKeeper::start(1).await;
    let own = zookeeper.server.addresses()[0];
    assert_separate_stores_are_refused(&zookeeper.scene(), own, other.addresses()[0]).await;
}

#[tokio::test]
async fn member_that_was_down_at_first_is_used_when_it_alone_is_up() {
    let zookeeper = OnZooKeeper::shared().await;
    let live = zookeeper.server.addresses()[0];
    let first = Link::new();
    let second = Link::new();
    second.cut();
    let endpoints = format!("{},{}", first.proxy(live).await, second.proxy(live).await);
    let a = zookeeper.scene().node_with("a", &[("endpoints", &endpoints)]).await;
    assert_eq!(a.inspector().list("").await.unwrap(), []);
    first.cut();
    second.mend();
    a.acquire_eventually("it fails over").await;
}
