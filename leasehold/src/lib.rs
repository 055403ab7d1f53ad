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
//! | `zookeeper-tls` | the same, also with TLS or SASL |
//! | `redis` | Redis: standalone, with Sentinel, or in a Cluster |
//! | `postgres` | a PostgreSQL database, also through PgBouncer |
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
//! | `actors`, `actors-http`, `actors-grpc`, `actors-postgres` | virtual actors, their HTTP and gRPC APIs, and their state in PostgreSQL |
//!
//! # Hold a lease
//!
//! [`open`] takes a store's URL. [`LeaseHandle::run`] waits for its turn, drops the work if the lease
//! is lost, and releases.
//!
//! ```
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> leasehold::Result<()> {
//!     // Or "etcd://etcd-1:2379?heartbeat-timeout=15s".
//!     let leases = leasehold::open("memory:")?;
//!     leases.lease("nightly-report")?.run(async |_guard| println!("only here")).await?;
//!     leases.shutdown().await
//! }
//! ```
//!
//! [`LeaseHandle`] has the other ways to wait, and Akka's plain acquire, check and release. For a
//! configuration file, see [`provider`].
//!
//! [`Leases::shared`] and [`Leases::semaphore`] let several hold at once, and [`Leases::all`] takes
//! several leases.
//!
//! # Run a job on a schedule
//!
//! [`Leases::cron`] runs work once for each tick, across all hosts.
//!
//! # See who holds it
//!
//! [`Leases::inspect`] gives an [`Inspector`], which looks up, follows, lists and evicts.
//!
//! # Test your own code
//!
//! A [`MemoryStore`] can lose a lease, hang or fail on request, on a paused clock.
//!
//! # Add a store
//!
//! See [`backend`].

#[cfg(unix)]
#[doc(hidden)]
pub mod programs;

#[cfg(feature = "actors-core")]
pub use lease_actors as actors;
pub use lease_core::{
    Clock, Config, Cron, Detail, EndpointHealth, Error, FencingToken, GrantId, HeartbeatTimeout,
    Holder, Inspector, LastTick, Lease, LeaseGuard, LeaseHandle, LeaseName, LeaseProvider,
    LeaseSet, LeaseSetGuard, LeaseSettings, Leases, LossCallback, LossCause, MemoryStore, Mode,
    Moment, Note, OwnerName, Result, Schedule, ShutdownHook, TickGuard, TickOutcome,
    TimeoutSettings, Waiter, async_trait, backend, parse_duration,
};
#[cfg(feature = "etcd")]
pub use lease_etcd as etcd;
#[cfg(feature = "kubernetes")]
pub use lease_kubernetes as kubernetes;
#[cfg(feature = "postgres")]
pub use lease_postgres as postgres;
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

/// Who is in a cluster, and calls between its nodes. Start with [`Cluster`](cluster::Cluster).
#[cfg(feature = "cluster")]
pub mod cluster {
    pub use lease_cluster::{
        Address, AppVersion, CallSettings, Cluster, ClusterSettings, Health, HealthCheck, Job,
        JobResult, LeaseSource, Member, Overview, Secret, ShardHosts, Tls, TransportSettings,
    };
    #[cfg(feature = "transport")]
    pub use lease_cluster::{CallError, Calls, Endpoint, Message};
}

/// Returns the leases of the store at `url`. It checks the URL, and does not contact the store.
///
/// The scheme names the store, and any setting is a query parameter:
/// `etcd://etcd-1:2379,etcd-2:2379?heartbeat-timeout=15s`.
///
/// # Errors
///
/// [`Error::Config`] if the URL is wrong, or the Cargo feature of its store is off.
pub fn open(url: impl AsRef<str>) -> Result<Leases> {
    provider(Config::from_url("leases", url.as_ref())).leases("leases")
}

/// Makes a provider for `config`, with every enabled backend registered under its feature's name.
///
/// ```no_run
/// fn main() -> leasehold::Result<()> {
///     let provider = leasehold::provider(leasehold::Config::from_file("lease.toml")?);
///     let leases = provider.leases("docs-lease")?;
///     Ok(())
/// }
/// ```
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
    #[cfg(feature = "postgres")]
    let provider = provider.register("postgres", postgres::PostgresFactory::new());
    provider
}
