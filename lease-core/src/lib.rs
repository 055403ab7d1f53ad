//! Distributed leases: at most one owner holds a named lease at any instant.
//!
//! This crate has the API and the engine behind every store. Applications usually depend on the
//! `leasehold` crate, which re-exports it with the backends registered.
//!
//! # Hold a lease
//!
//! A [`LeaseProvider`] makes leases from the blocks of a [`Config`]. [`LeaseHandle::hold`] waits for
//! its turn and gives a [`LeaseGuard`].
//!
//! ```
//! # async fn write_report(_: lease_core::FencingToken) {}
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> lease_core::Result<()> {
//! use lease_core::{Config, LeaseProvider, OwnerName};
//!
//! let provider = LeaseProvider::new(Config::from_url("jobs", "memory:?heartbeat-timeout=15s"));
//! let lease = provider.get_lease("nightly-report", "jobs", OwnerName::unique())?;
//!
//! let guard = lease.hold().await?;
//! tokio::select! {
//!     biased;
//!     cause = guard.lost() => return Err(cause.into()),
//!     () = write_report(guard.token()?) => {}
//! }
//! guard.release().await?;
//! provider.shutdown().await
//! # }
//! ```
//!
//! [`LeaseHandle::run`] does the same in one call. The plain [`Lease`] methods (acquire, check,
//! release) are there too.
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

mod backoff;
mod clock;
mod config;
mod endpoint;
mod engine;
mod error;
mod factory;
mod failover;
mod grant;
mod guard;
mod handle;
mod hints;
mod holder;
mod inspector;
mod lease;
mod leases;
mod memory;
mod name_cache;
mod names;
mod one_store;
mod provider;
mod record;
mod revocation;
mod runtime;
mod settings;
mod shutdown_hooks;
#[cfg(test)]
mod simulation;
mod store;
mod stored;
mod timing;
#[cfg(feature = "tls")]
pub mod tls;
mod waiting;

/// For those who write a backend. There are three levels, from least work to most:
///
/// 1. a [`RecordStore`], if the store can compare and swap;
/// 2. a [`LeaseStore`], if it has expiry or batching of its own;
/// 3. a [`Lease`], with no help from the engine.
///
/// A [`LeaseFactory`] connects any of them to a `lease-class`.
pub mod backend {
    pub use crate::backoff::Backoff;
    pub use crate::config::{Address, Block, FileCache, Secret, StrayCharacter, Tls};
    pub use crate::factory::{Backend, LeaseFactory, MakeLease};
    pub use crate::failover::{Dial, Failover};
    pub use crate::grant::Grant;
    pub use crate::hints::Hints;
    pub use crate::one_store::{OneStore, Probe};
    pub use crate::record::{
        Changes, CompareAndSwap, Observed, ObservedRecords, Occupant, RecordStore, Versioned,
    };
    pub use crate::revocation::Revocation;
    pub use crate::store::{Claim, Claimed, LeaseStore, Pace, Renewal};
    pub use crate::stored::{UnknownFields, from_unix_millis, to_unix_millis};
}

pub use async_trait::async_trait;

use self::backend::*;
pub use self::clock::{Clock, Moment};
pub use self::config::Config;
pub use self::endpoint::EndpointHealth;
pub use self::error::{Detail, Error, Result};
pub use self::grant::{FencingToken, GrantId};
pub use self::guard::LeaseGuard;
pub use self::handle::LeaseHandle;
pub use self::holder::Holder;
pub use self::inspector::Inspector;
pub use self::lease::{Lease, LossCallback, LossCause};
pub use self::leases::Leases;
pub use self::memory::MemoryStore;
pub use self::names::{LeaseName, Note, OwnerName};
pub use self::provider::LeaseProvider;
pub use self::settings::{HeartbeatTimeout, LeaseSettings, TimeoutSettings, parse_duration};
pub use self::shutdown_hooks::ShutdownHook;
