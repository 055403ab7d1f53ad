//! Leases in a PostgreSQL database, directly or through PgBouncer.
//!
//! ```
//! use lease_core::{Config, LeaseProvider};
//! use lease_postgres::PostgresFactory;
//!
//! let config = Config::from_url("jobs", "postgres://app@db/shop?schema=leases");
//! let provider = LeaseProvider::new(config).register("postgres", PostgresFactory::new());
//! let leases = provider.leases("jobs")?;
//! let lease = leases.lease("nightly-report")?;
//! # Ok::<(), lease_core::Error>(())
//! ```
//!
//! A lease is a row, and each call is one statement. The tables and functions are made at the first
//! claim, from [`SCHEMA_SQL`].
//!
//! To make sure that a holder which has paused writes nothing late, begin each of its transactions
//! with `SELECT leasehold_fence(name, token)`. That fails unless the token still holds, and keeps a
//! successor out until the transaction ends.

mod audit;
mod claim;
pub mod client;
mod config;
mod database;
mod queue;
mod record;
mod renew;
mod side;
mod store;
mod sweep;
mod waiters;
mod watch;

pub use deadpool_postgres;

pub use self::config::PostgresFactory;
pub use self::database::SCHEMA_SQL;
