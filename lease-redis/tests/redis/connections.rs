//! How many connections a client makes over slow links.

use std::time::Duration;

use lease_testkit::Link;
use lease_testkit::servers::Topology;

use crate::OnRedis;

#[tokio::test]
async fn cluster_gets_one_connection_for_each_seed_and_voter_and_one_for_the_primary() {
    let a = OnRedis::shared(Topology::Cluster).await.scene().lasting_node("a").await;
    a.link.delay(Duration::from_millis(200), Duration::ZERO);
    a.lease.holder().await.unwrap();
    let most = 2 * Topology::Cluster.servers() as u64 + 1;
    assert!(a.link.connections() <= most, "it made {}", a.link.connections());
}

#[tokio::test]
async fn sentinel_that_is_slower_than_the_majority_is_not_dialled_for_each_claim() {
    let redis = OnRedis::shared(Topology::Sentinel).await;
    let [_, _, first, second, third] = redis.server.addresses()[..] else { unreachable!() };
    let slow = Link::new();
    slow.delay(Duration::from_secs(60), Duration::ZERO);
    let endpoints = format!("{first},{second},{}", slow.proxy(third).await);
    // With a login, a dial needs an answer. The default user takes any password.
    let keys =
        [("endpoints", &*endpoints), ("sentinel-user", "default"), ("sentinel-password", "any")];
    let a = redis.scene().lasting_node_with("a", &keys).await;
    for _ in 0..20 {
        a.lease.run(async |_| ()).await.unwrap();
    }
    assert!((1..5).contains(&slow.connections()), "it made {}", slow.connections());
}
