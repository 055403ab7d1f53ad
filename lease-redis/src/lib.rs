//! Distributed leases on Redis: standalone, with Sentinel, or in a Cluster.
//!
//! ```
//! use lease_core::{Config, LeaseProvider};
//! use lease_redis::RedisFactory;
//!
//! let config = Config::from_url("jobs", "redis+sentinel://s1,s2,s3/mymaster?heartbeat-timeout=15s");
//! let provider = LeaseProvider::new(config).register("redis", RedisFactory);
//! let lease = provider.get_lease("nightly-report", "jobs", "worker-1")?;
//! # Ok::<(), lease_core::Error>(())
//! ```
//!
//! Redis forgets: a restart or a failover can drop a lease that is still held. So after either,
//! nothing is granted for `restart-wait`, while the live holders write their grants back.

mod config;
mod connection;
mod error;
mod expiry;
mod info;
mod listing;
mod name_check;
mod primary;
mod record;
mod restart_wait;
mod run;
mod scripts;
mod socket;
mod store;
mod watch;
mod witnesses;

pub use self::config::RedisFactory;
