//! Long queues.

use std::sync::Arc;

use lease_testkit::eventually;
use lease_testkit::servers::Kubernetes;
use tokio::task::JoinSet;

use crate::{OnKubernetes, ROLE};

async fn count_listings(cluster: &Kubernetes) -> usize {
    let page = cluster.kubectl(&["get", "--raw=/metrics"]).await.unwrap();
    let parts = ["apiserver_request_total{", r#"resource="leases""#, r#"verb="LIST""#];
    let lines = page.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<usize>().unwrap()).sum()
}

#[tokio::test]
async fn long_queue_is_served_in_order_without_a_listing_for_each_waiter() {
    const WAITERS: usize = 60;
    let cluster = Arc::new(Kubernetes::start(1, &[]).await);
    let scene = OnKubernetes::new(Arc::clone(&cluster), ROLE).await.scene();
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    a.acquire().await;
    let mut turns = JoinSet::new();
    for number in 0..WAITERS {
        let lease = b.get("job", &number.to_string());
        turns.spawn(async move {
            let token = lease.run(async |guard| guard.token().unwrap()).await.unwrap();
            (token, lease.settings().owner.clone())
        });
    }
    let waiters = async || a.inspector().waiters("job").await.unwrap();
    eventually("all have joined", async || waiters().await.len() == WAITERS).await;
    let queued: Vec<_> = waiters().await.into_iter().map(|waiter| waiter.owner).collect();

    let before = count_listings(&cluster).await;
    a.lease.release().await.unwrap();
    let mut served = turns.join_all().await;
    let listings = count_listings(&cluster).await - before;
    served.sort();
    assert_eq!(Vec::from_iter(served.into_iter().map(|(_, owner)| owner)), queued);
    assert!(listings < WAITERS / 2, "{listings} listings");
}
