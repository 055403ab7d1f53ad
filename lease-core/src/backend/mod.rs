//! What it takes to add a store. There are three levels, from least work to most:
//!
//! 1. a [`RecordStore`], if the store can compare and swap;
//! 2. a [`LeaseStore`], if it has expiry or batching of its own;
//! 3. a [`Lease`](crate::Lease), with no help from the engine.
//!
//! A [`LeaseFactory`] connects any of them to a `lease-class`.

pub(crate) mod batch;
pub(crate) mod claim;
pub(crate) mod factory;
pub(crate) mod failover;
pub(crate) mod format;
pub(crate) mod hints;
pub(crate) mod lease;
pub(crate) mod min_hold;
pub(crate) mod modes;
pub(crate) mod one_store;
pub(crate) mod queue;
pub(crate) mod queue_hints;
pub(crate) mod record;
pub(crate) mod revocation;
mod shared_scan;
pub(crate) mod side;
pub(crate) mod store;
pub(crate) mod sweep;
pub(crate) mod tick_record;
pub(crate) mod ticks;
mod transport;

pub use self::batch::{Applied, Batch};
pub use self::claim::{Claim, Claimed, Queued, Renewal};
pub use self::factory::{Backend, LeaseFactory, MakeLease};
pub use self::failover::{Dial, Failover};
pub use self::format::{Occupant, UnknownFields, from_unix_millis, to_unix_millis};
pub use self::hints::Hints;
pub use self::one_store::{OneStore, Probe};
pub use self::queue::{LastRefusal, QueueSupport};
pub use self::record::auxiliary::{AuxiliaryKey, AuxiliaryStore, Place};
pub use self::record::changes::Changes;
pub use self::record::observed::{Observed, ObservedRecords};
pub use self::record::protocol::CompareAndSwap;
pub use self::record::session_id::SessionId;
pub use self::record::store::RecordStore;
pub use self::record::versioned::{Listing, Versioned};
pub use self::revocation::Revocation;
pub use self::shared_scan::{SharedScan, under_prefix};
pub use self::side::{SideKey, SideStore, TickLimits};
pub use self::store::{LeaseStore, Pace};
pub use self::sweep::{Sweep, Unused};
pub use crate::config::block::Block;
pub use crate::config::file_cache::FileCache;
pub use crate::config::network::{Address, Tls};
pub use crate::config::source::Secret;
pub use crate::config::stray::StrayCharacter;
pub use crate::types::backoff::Backoff;
pub use crate::types::grant::Grant;
