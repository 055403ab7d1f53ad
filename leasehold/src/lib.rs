//! Distributed leases: make sure that a migration, a cron job or a shard never runs in two places.
//!
//! The store is chosen by configuration, from those whose Cargo feature is on:
//!
//! | feature and `lease-class` | store |
//! | --- | --- |
//! | `sqlite` (default) | a file, for the processes of one host |
//! | `etcd` | an etcd cluster; building it needs `protoc` |
//! | `kubernetes` | Lease objects; the program must enable a version feature of `k8s-openapi` |
//! | `zookeeper` | a ZooKeeper ensemble |
//! | `redis` | Redis: standalone, with Sentinel, or in a Cluster |
//!
//! The class `memory` is always there, for tests.
//!
//! What is built on leases has a feature and a module each:
//!
//! | feature | what it gives |
//! | --- | --- |
//! | `cluster` | membership |
//! | `singleton` | a job on exactly one node |
//! | `sharding` | one owner for each shard |
//! | `transport` | calls between nodes, for those three |
//! | `actors`, `actors-http`, `actors-postgres` | virtual actors, their HTTP API, and their state in PostgreSQL |
//!
//! # Hold a lease
//!
//! ```no_run
//! use leasehold::{Config, OwnerName};
//!
//! # async fn write_report(_: leasehold::FencingToken) -> leasehold::Result<()> { Ok(()) }
//! # async fn example() -> leasehold::Result<()> {
//! let provider = leasehold::provider(Config::from_file("lease.toml")?);
//! let lease = provider.get_lease("nightly-report", "docs-lease", OwnerName::unique())?;
//!
//! let guard = lease.hold().await?;
//! tokio::select! {
//!     biased;
//!     cause = guard.lost() => return Err(cause.into()),
//!     result = write_report(guard.token()?) => result?,
//! }
//! guard.release().await?;
//! provider.shutdown().await
//! # }
//! ```
//!
//! [`LeaseHandle::run`] does the same in one call, and [`LeaseHandle`] has the plain acquire, check
//! and release as well.
//!
//! # See who holds it
//!
//! [`LeaseProvider::inspect`] gives an [`Inspector`], which looks up, follows, lists and evicts.
//!
//! # Test your own code
//!
//! A [`MemoryStore`] can lose a lease, hang or fail on request, on a paused clock.
//!
//! # Add a store
//!
//! See [`backend`].

#[cfg(feature = "actors")]
pub use lease_actors as actors;
#[cfg(feature = "cluster")]
pub use lease_cluster as cluster;
pub use lease_core::*;
#[cfg(feature = "etcd")]
pub use lease_etcd as etcd;
#[cfg(feature = "kubernetes")]
pub use lease_kubernetes as kubernetes;
#[cfg(feature = "redis")]
pub use lease_redis as redis;
#[cfg(feature = "sharding")]
pub use lease_sharding as sharding;
#[cfg(feature = "singleton")]
pub use lease_singleton as singleton;
#[cfg(feature = "sqlite")]
pub use lease_sqlite as sqlite;
#[cfg(feature = "zookeeper")]
pub use lease_zookeeper as zookeeper;

/// A provider with every enabled backend registered under its feature's name.
pub fn provider(config: Config) -> LeaseProvider {
    let provider = LeaseProvider::new(config);
    #[cfg(feature = "sqlite")]
    let provider = provider.register("sqlite", sqlite::SqliteFactory);
    #[cfg(feature = "etcd")]
    let provider = provider.register("etcd", etcd::EtcdFactory::new());
    #[cfg(feature = "kubernetes")]
    let provider = provider.register("kubernetes", kubernetes::KubernetesFactory::new());
    #[cfg(feature = "zookeeper")]
    let provider = provider.register("zookeeper", zookeeper::ZooKeeperFactory);
    #[cfg(feature = "redis")]
    let provider = provider.register("redis", redis::RedisFactory);
    provider
}
