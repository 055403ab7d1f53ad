//! How many connections a client makes when servers are slow or down.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use lease_testkit::Link;
use lease_testkit::servers::{Port, Topology};

use crate::OnRedis;

#[tokio::test]
async fn cluster_gets_one_connection_for_each_seed_and_voter_and_one_for_the_primary() {
    let a = OnRedis::shared(Topology::Cluster).await.scene().lasting_node("a").await;
    a.link.delay(Duration::from_millis(200), Duration::ZERO);
    a.lease.holder().await.unwrap();
    let most = 2 * Topology::Cluster.servers() as u64 + 1;
    assert!(a.link.connections() <= most, "it made {}", a.link.connections());
}

/// Makes a client that reaches the last of three Sentinels at `third`, and makes many claims.
async fn make_claims(redis: &OnRedis, third: SocketAddr) {
    let [_, _, first, second, _] = redis.server.addresses()[..] else { unreachable!() };
    let endpoints = format!("{first},{second},{third}");
    // With a login, a dial needs an answer. The default user takes any password.
    let keys =
        [("endpoints", &*endpoints), ("sentinel-user", "default"), ("sentinel-password", "any")];
    let a = redis.scene().lasting_node_with("a", &keys).await;
    for _ in 0..100 {
        a.lease.run(async |_| ()).await.unwrap();
    }
}

#[tokio::test]
async fn sentinel_that_is_slower_than_the_majority_is_not_dialled_for_each_claim() {
    let redis = OnRedis::shared(Topology::Sentinel).await;
    let slow = Link::new();
    slow.delay(Duration::from_secs(60), Duration::ZERO);
    make_claims(&redis, slow.proxy(redis.server.addresses()[4]).await).await;
    assert!((1..10).contains(&slow.connections()), "it made {}", slow.connections());
}

#[tokio::test]
async fn sentinel_that_is_down_is_dialled_four_times_a_second_at_most() {
    let redis = OnRedis::shared(Topology::Sentinel).await;
    let link = Link::new();
    let down = Port::reserve();
    let start = Instant::now();
    make_claims(&redis, link.proxy(down.address()).await).await;
    let most = 2 + start.elapsed().as_millis() as u64 / 250;
    assert!((1..=most).contains(&link.connections()), "it made {}", link.connections());
}
