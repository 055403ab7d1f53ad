//! Connections and their sessions.

use std::time::Duration;

use lease_testkit::{eventually, soon};
use tokio::time::sleep;

use crate::{LOGIN, OnZooKeeper, RARE_POLLS};

/// The holder's session is gone, since the server forgets a silent one after 20 s.
#[tokio::test]
async fn leases_watches_and_credentials_outlive_a_restart_and_a_session() {
    let zookeeper = OnZooKeeper::alone(1).await;
    let scene = zookeeper.scene();
    let a = scene
        .node_with(
            "a",
            &[LOGIN, [("heartbeat-timeout", "120s"), ("heartbeat-interval", "1s")]].concat(),
        )
        .await;
    let b = scene.node_with("b", &[LOGIN, RARE_POLLS].concat()).await;
    let losses = a.acquire().await;
    let waiter = tokio::spawn(async move { (b.lease.hold().await, b) });
    let is_watching = async || zookeeper.gauge("zk_watch_count").await == 1;
    eventually("the waiter watches", is_watching).await;

    a.link.black_hole();
    zookeeper.server.restart().await;
    eventually("the waiter watches again", is_watching).await;
    sleep(Duration::from_secs(15)).await;
    eventually("only the waiter has a session", async || {
        zookeeper.gauge("zk_global_sessions").await == 1
    })
    .await;
    assert!(a.lease.check_lease() && !waiter.is_finished());

    a.link.mend();
    eventually("the holder releases", async || a.lease.release().await.is_ok()).await;
    assert_eq!(losses.so_far(), []);
    assert!(soon("the watch wakes the waiter", waiter).await.unwrap().0.unwrap().check_lease());
}

#[tokio::test]
async fn given_up_clients_leave_no_session_and_no_retry_loop() {
    assert_given_up_clients_leave_nothing(&OnZooKeeper::alone(1).await).await;
}

pub(crate) async fn assert_given_up_clients_leave_nothing(zookeeper: &OnZooKeeper) {
    let a = zookeeper.scene().lasting_node("a").await;
    a.acquire().await;
    a.lease.release().await.unwrap();
    let lease_testkit::Node { link, provider, lease } = a;
    drop((provider, lease));
    eventually("the session is closed", async || zookeeper.gauge("zk_global_sessions").await == 0)
        .await;
    drop(link);

    let b = zookeeper.scene().node("b").await;
    assert_eq!(b.lease.holder().await.unwrap(), None);
    b.link.cut();
    sleep(Duration::from_secs(1)).await;
    b.link.mend();
    let before = b.link.connections();
    sleep(Duration::from_secs(2)).await;
    assert_eq!(b.link.connections(), before, "an idle client reconnected by itself");
}
