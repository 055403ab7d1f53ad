//! Distributed leases on etcd.
//!
//! ```
//! use lease_core::{Config, LeaseProvider};
//! use lease_etcd::EtcdFactory;
//!
//! let config = Config::from_url("jobs", "etcd://etcd-1:2379,etcd-2:2379?heartbeat-timeout=15s");
//! let provider = LeaseProvider::new(config).register("etcd", EtcdFactory::new());
//! let leases = provider.leases("jobs")?;
//! let lease = leases.lease("nightly-report")?;
//! # Ok::<(), lease_core::Error>(())
//! ```
//!
//! Each lease is one key. The keys of a block share a few etcd leases, here called its session, so
//! one keep-alive renews hundreds of them. Building this crate needs `protoc`.

mod batch;
mod channel;
mod claim;
mod config;
mod connection;
mod data_loss;
mod dial;
mod error;
mod pool;
mod probe;
mod queue;
mod record;
mod release;
mod renew;
mod response;
mod revoke;
mod session;
mod side;
mod store;
mod watch;

/// The client library, for [`EtcdFactory::with_client`].
pub use etcd_client;

pub use self::config::EtcdFactory;
