//! Each store as it would be deployed.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use lease_testkit::chaos::{Cluster, Servers};
use lease_testkit::servers::{
    Etcd, Host, Kubernetes, Postgres, Redis, Scratch, Tenant, Topology, ZooKeeper,
};
use leasehold::async_trait;

fn ensemble(class: &str, addresses: &[SocketAddr]) -> Cluster {
    let addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    Cluster::new([("lease-class", class), ("endpoints", &addresses.join(","))])
}

pub(crate) async fn etcd() -> Cluster {
    let etcd = Etcd::builder().members(3).start().await;
    ensemble("etcd", &etcd.addresses()).servers(etcd)
}

pub(crate) async fn zookeeper() -> Cluster {
    let zookeeper = ZooKeeper::start(3).await;
    ensemble("zookeeper", &zookeeper.addresses()).servers(zookeeper)
}

/// Starts Redis. Nothing is persisted, so every restart of a primary is a loss of data.
pub(crate) async fn redis(topology: Topology, ttl: Duration) -> Cluster {
    let redis = Redis::builder(topology).failure_detection(Duration::from_secs(2)).start().await;
    let mut keys = redis.keys(&redis.addresses());
    keys.extend([
        ("lease-class", "redis".into()),
        ("restart-wait", format!("{}ms", ttl.as_millis())),
    ]);
    Cluster::new(keys).servers(Replicated(redis))
}

pub(crate) async fn kubernetes() -> Cluster {
    let cluster = Arc::new(Kubernetes::start(2, &[]).await);
    let role = include_str!("../../../../lease-kubernetes/deploy/rbac.yaml");
    let tenant = Tenant::new(Arc::clone(&cluster), role).await;
    Cluster::new([
        ("lease-class", "kubernetes"),
        ("kubeconfig", &tenant.kubeconfig(Cluster::BALANCER)),
    ])
    .balanced(cluster.addresses())
    .servers(ApiServers(cluster))
}

/// Starts PostgreSQL, with a default that would lose acknowledged writes whenever it is killed.
pub(crate) async fn postgres() -> Cluster {
    let postgres = Postgres::start_with(&["synchronous_commit=off"], &[]).await;
    Cluster::new([("url", Postgres::url(postgres.host.address(0), "postgres"))]).servers(postgres)
}

pub(crate) async fn sqlite(class: &str) -> Cluster {
    // The folder goes when this process does.
    let folder = Box::leak(Box::new(Scratch::new()));
    Cluster::new([("lease-class", class), ("path", folder.join("leases.db").to_str().unwrap())])
}

struct Replicated(Redis);

#[async_trait]
impl Servers for Replicated {
    fn host(&self) -> &Host {
        &self.0.host
    }

    async fn leader(&self) -> Option<usize> {
        self.0.primary("{leasehold}:leases").await
    }

    /// Returns enough servers that the primary is left with too few others to confirm it.
    fn quorum(&self, leader: usize) -> Vec<usize> {
        let others = (0..self.host().servers()).rev().filter(|server| *server != leader);
        others.take(if self.0.topology() == Topology::Sentinel { 2 } else { 3 }).collect()
    }

    async fn revive(&self) {
        self.0.revive().await;
    }
}

/// Server 0 is their etcd. The balancers prefer server 1.
struct ApiServers(Arc<Kubernetes>);

#[async_trait]
impl Servers for ApiServers {
    fn host(&self) -> &Host {
        &self.0.host
    }

    async fn leader(&self) -> Option<usize> {
        Some(1)
    }

    fn redundant(&self) -> Vec<usize> {
        vec![1, 2]
    }

    fn quorum(&self, _: usize) -> Vec<usize> {
        vec![0]
    }

    async fn revive(&self) {
        self.0.revive().await;
    }
}
