//! Distributed leases on ZooKeeper.
//!
//! ```
//! use lease_core::{Config, LeaseProvider};
//! use lease_zookeeper::ZooKeeperFactory;
//!
//! let config = Config::from_url("jobs", "zookeeper://zk-1:2181,zk-2:2181/shop");
//! let provider = LeaseProvider::new(config).register("zookeeper", ZooKeeperFactory);
//! let leases = provider.leases("jobs")?;
//! let lease = leases.lease("nightly-report")?;
//! # Ok::<(), lease_core::Error>(())
//! ```
//!
//! Each lease is a persistent node, changed by compare-and-swap. Nothing depends on the client's
//! session, whose timeout the server may shorten without saying so.
//!
//! TLS and SASL need the Cargo feature `tls`.

mod auxiliary;
mod cache;
mod client;
mod config;
mod create;
mod delete;
mod dial;
mod error;
mod listing;
mod login;
mod probe;
mod record;
mod requests;
mod session;
mod store;
mod watch;

pub use self::config::ZooKeeperFactory;
