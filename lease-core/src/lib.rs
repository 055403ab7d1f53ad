//! Distributed leases: at most one owner holds a named lease at any instant.
//!
//! This crate has the API and the engine behind every store. Applications usually depend on the
//! `leasehold` crate, which re-exports it with the backends registered.
//!
//! # Hold a lease
//!
//! [`Leases`] makes the leases of one store. [`LeaseHandle::run`] waits for its turn, runs the work,
//! drops it if the lease is lost, and releases.
//!
//! ```
//! use lease_core::{Config, LeaseProvider};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> lease_core::Result<()> {
//!     let config = Config::from_url("jobs", "memory:?heartbeat-timeout=15s");
//!     let leases = LeaseProvider::new(config).leases("jobs")?;
//!     leases.lease("nightly-report")?.run(async |_guard| println!("only here")).await?;
//!     leases.shutdown().await
//! }
//! ```
//!
//! [`LeaseHandle::hold`] gives the [`LeaseGuard`] itself. The plain [`Lease`] methods (acquire,
//! check, release) are there too. [`Leases::shared`] and [`Leases::semaphore`] let several hold at once, and
//! [`Leases::all`] takes several leases.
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

// Each of these imports only from those before it: types, config, backend, engine, runtime, api, testing.
mod api;
pub mod backend;
mod config;
mod engine;
mod runtime;
mod testing;
mod types;

pub use async_trait::async_trait;

pub use self::api::cron::Cron;
pub use self::api::guard::LeaseGuard;
pub use self::api::handle::LeaseHandle;
pub use self::api::inspector::Inspector;
pub use self::api::leases::Leases;
pub use self::api::provider::LeaseProvider;
pub use self::api::set::LeaseSet;
pub use self::api::set_guard::LeaseSetGuard;
pub use self::api::shutdown_hooks::ShutdownHook;
pub use self::api::tick_guard::TickGuard;
pub use self::backend::lease::{Lease, LossCallback};
pub use self::config::Config;
#[cfg(feature = "tls")]
pub use self::config::tls;
pub use self::testing::memory::MemoryStore;
pub use self::types::clock::{Clock, Moment};
pub use self::types::endpoint::EndpointHealth;
pub use self::types::error::{Detail, Error, LossCause, Result};
pub use self::types::grant::{FencingToken, GrantId};
pub use self::types::holder::Holder;
pub use self::types::mode::Mode;
pub use self::types::names::{LeaseName, Note, OwnerName};
pub use self::types::schedule::Schedule;
pub use self::types::settings::{HeartbeatTimeout, LeaseSettings, TimeoutSettings, parse_duration};
pub use self::types::tick::{LastTick, TickOutcome};
pub use self::types::waiter::Waiter;
