//! Leases on any store that can compare and swap one record.

mod changes;
mod observed;
mod protocol;

use std::num::NonZeroUsize;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

pub use self::changes::Changes;
pub use self::observed::{Observed, ObservedRecords};
pub use self::protocol::CompareAndSwap;
use crate::{
    Clock, EndpointHealth, Error, FencingToken, GrantId, HeartbeatTimeout, LeaseName, Note,
    OwnerName, Pace, Result,
};

/// Who has a lease, as its record says. A free lease has a record with no occupant, or no record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupant {
    /// The grant's id.
    pub grant: GrantId,
    /// Its owner.
    pub owner: OwnerName,
    /// What the owner attached.
    pub note: Option<Note>,
    /// The holder's timeout.
    pub timeout: HeartbeatTimeout,
    /// The revision of the write that claimed the lease. That write cannot know its own revision,
    /// so it leaves this empty, and every later write fills it in.
    pub token: Option<FencingToken>,
    /// The holder's wall clock at the claim.
    pub since: Option<SystemTime>,
    /// The holder's wall clock at the last write.
    pub last_heartbeat: Option<SystemTime>,
}

/// One version of a record.
#[derive(Clone, Debug)]
pub struct Versioned<V> {
    /// Who has the lease.
    pub occupant: Option<Occupant>,
    /// Grows with every write to this name, also when the record is deleted and made again.
    pub revision: u64,
    /// Whatever else the store needs to swap exactly this version.
    pub version: V,
}

/// A store of versioned records, one per lease. [`CompareAndSwap`] makes a lease store of it.
///
/// It needs no expiry and no clock. A read may lag behind other clients' writes, since only a swap
/// ever grants or renews, but must be no older than this client's own last swap, won or lost.
/// Errors follow the rule of [`LeaseStore`](crate::backend::LeaseStore).
#[async_trait]
pub trait RecordStore: Send + Sync + 'static {
    /// See [`Versioned::version`].
    type Version: Clone + Send + Sync + 'static;

    /// Names the store in messages, with no secret.
    fn describe(&self) -> String;

    /// The record of a lease. One that cannot be understood is [`Error::Damaged`].
    async fn get(&self, name: &LeaseName) -> Result<Option<Versioned<Self::Version>>>;

    /// Writes the record if it is still `expected`; `None` expects that there is no record. Gives
    /// the new version, or `None` if the record was something else.
    ///
    /// A swap must make a new revision even if the occupant stays the same.
    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Versioned<Self::Version>>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Versioned<Self::Version>>>;

    /// All records whose lease names start with `prefix`. A damaged one fails no listing: give it
    /// [`Occupant::of_damaged_record`].
    async fn list(&self, prefix: &str) -> Result<Vec<(LeaseName, Versioned<Self::Version>)>>;

    /// Deletes the record if it is still `expected`. It is asked only for names that are never used
    /// again.
    async fn delete(&self, name: &LeaseName, expected: &Versioned<Self::Version>) -> Result<()>;

    /// Whether everyone who reads the record can tell the heartbeat `after` from `before`. One that
    /// they cannot does not move the deadline.
    fn is_visible(&self, _before: &Occupant, _after: &Occupant) -> bool {
        true
    }

    /// See [`LeaseStore::heartbeat_interval`](crate::backend::LeaseStore::heartbeat_interval).
    fn heartbeat_interval(&self, _record: &Versioned<Self::Version>) -> Option<Duration> {
        None
    }

    /// See [`LeaseStore::audit`](crate::backend::LeaseStore::audit).
    async fn audit(&self) -> Result<()> {
        Ok(())
    }

    /// See [`LeaseStore::check_endpoints`](crate::backend::LeaseStore::check_endpoints).
    async fn check_endpoints(&self, _limit: Duration) -> Vec<EndpointHealth> {
        Vec::new()
    }

    /// See [`LeaseStore::verify_location`](crate::backend::LeaseStore::verify_location). It is also
    /// called whenever a look-up or a listing finds no record.
    async fn verify_location(&self) -> Result<()> {
        Ok(())
    }

    /// Reports changed records until the store's notifications break off. It is called as
    /// [`LeaseStore::watch`](crate::backend::LeaseStore::watch) is.
    async fn watch(&self, _changes: Changes<Self::Version>) -> Result<()> {
        Err(Error::Unsupported("this store gives no change hints".into()))
    }

    /// See [`LeaseStore::unanswered`](crate::backend::LeaseStore::unanswered).
    fn unanswered(&self, _waited: Duration) {}

    /// See [`LeaseStore::clock`](crate::backend::LeaseStore::clock).
    fn clock(&self) -> Clock {
        Clock::boot()
    }

    /// See [`LeaseStore::pace`](crate::backend::LeaseStore::pace).
    fn pace(&self) -> Pace {
        Pace { batch: NonZeroUsize::MIN, ..Pace::default() }
    }
}
