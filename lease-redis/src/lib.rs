//! Distributed leases on Redis: standalone, with Sentinel, or in a Cluster.
//!
//! ```
//! use lease_core::{Config, LeaseProvider};
//! use lease_redis::RedisFactory;
//!
//! let config = Config::from_url("jobs", "redis+sentinel://s1,s2,s3/mymaster?heartbeat-timeout=15s");
//! let provider = LeaseProvider::new(config).register("redis", RedisFactory);
//! let leases = provider.leases("jobs")?;
//! let lease = leases.lease("nightly-report")?;
//! # Ok::<(), lease_core::Error>(())
//! ```
//!
//! Redis forgets: a restart or a failover can drop a lease that is still held. So after either,
//! nothing is granted for `restart-wait`, while the live holders write their grants back.

mod claim;
mod config;
mod connection;
mod dial;
mod error;
mod expiry;
mod info;
mod listing;
mod name_check;
mod primary;
mod quorum;
mod record;
mod renew;
mod restart_wait;
mod revoke;
mod runner;
mod scan;
mod scripts;
mod settings;
mod side;
mod socket;
mod store;
mod sweep;
mod voter;
mod watch;

pub use self::config::RedisFactory;
