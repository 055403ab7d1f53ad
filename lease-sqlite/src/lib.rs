//! Leases between the processes of one host, kept in a SQLite file. No server is needed.
//!
//! ```
//! use lease_core::{Config, LeaseProvider};
//! use lease_sqlite::SqliteFactory;
//!
//! let config = Config::from_url("jobs", "sqlite:///var/lib/app/leases.db");
//! let provider = LeaseProvider::new(config).register("sqlite", SqliteFactory);
//! let leases = provider.leases("jobs")?;
//! let lease = leases.lease("nightly-report")?;
//! # Ok::<(), lease_core::Error>(())
//! ```
//!
//! The file must be on a local file system. Time is the host's boot clock, never its wall clock.

#[cfg(not(unix))]
compile_error!("lease-sqlite needs a Unix clock that all processes of a host share");

mod claim;
mod config;
mod connection;
mod database;
mod error;
pub mod file;
mod host;
mod queue;
mod record;
mod side;
mod store;
mod sweep;
mod worker;

pub use self::config::SqliteFactory;
