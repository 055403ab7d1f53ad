//! Real servers on free loopback ports, each in a folder of its own.
//!
//! A server and its folder go when the value is dropped, and also when the test process is killed.
//!
//! | variable | meaning |
//! | --- | --- |
//! | `LEASE_TEST_SERVERS` | `process` (the default) takes programs from the `PATH`; `container` needs the feature `containers`, and Docker |
//! | `LEASE_TEST_IMAGE` | the image with all the programs; `leasehold-stores:latest` by default |
//! | `LEASE_TEST_POSTGRES` | the folder with `initdb` and `postgres`; Debian's by default |
//! | `LEASE_TEST_ZOOKEEPER` | ZooKeeper's class path; Debian's by default |
//!
//! A missing program or image fails the test.

#[cfg(feature = "tls")]
mod certificates;
#[cfg(feature = "containers")]
mod container;
mod etcd;
mod host;
#[cfg(feature = "tls")]
mod kubernetes;
#[cfg(feature = "chaos")]
mod network;
mod pgbouncer;
mod port;
mod postgres;
mod redis;
mod scratch;
mod zookeeper;

#[cfg(feature = "tls")]
pub use self::certificates::Certificates;
pub use self::etcd::{Etcd, EtcdBuilder};
pub use self::host::Host;
#[cfg(feature = "chaos")]
pub(crate) use self::host::inherit_only_path;
#[cfg(feature = "tls")]
pub use self::kubernetes::{Kubernetes, Tenant};
#[cfg(feature = "chaos")]
pub(crate) use self::network::{Cut, Machine, become_router};
pub use self::pgbouncer::PgBouncer;
pub use self::port::Port;
pub use self::postgres::Postgres;
pub use self::redis::{Redis, RedisBuilder, Topology};
pub use self::scratch::Scratch;
pub use self::zookeeper::{ZooKeeper, ZooKeeperBuilder};

/// Returns a lowercase word that no other test has, for a prefix or a namespace on a shared server.
pub fn unique_name() -> String {
    format!("t{}", lease_core::GrantId::random())
}

/// Whether a server waits for its disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Disk {
    /// The default: tests kill only processes, never the machine, and many share one disk.
    Unsynced,
    /// As in production, for benchmarks.
    Synced,
}
