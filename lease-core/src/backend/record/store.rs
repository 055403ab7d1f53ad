//! What compare-and-swap asks of a store.

use std::num::NonZeroUsize;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::auxiliary::AuxiliaryStore;
use super::changes::Changes;
use super::versioned::{Listing, Versioned};
use crate::backend::format::Occupant;
use crate::backend::store::Pace;
use crate::types::clock::Clock;
use crate::types::endpoint::EndpointHealth;
use crate::types::error::{Error, Result};
use crate::types::names::LeaseName;

/// A store of versioned records, one per lease.
/// [`CompareAndSwap`](crate::backend::CompareAndSwap) makes a lease store of it.
///
/// It needs no expiry and no clock. A read may lag behind other clients' writes, since only a swap
/// ever grants or renews, but must be no older than this client's own last swap, won or lost.
/// Errors follow the rule of [`LeaseStore`](crate::backend::LeaseStore).
#[async_trait]
pub trait RecordStore: Send + Sync + 'static {
    /// What a swap needs to name the record that it expects. See [`Versioned::version`].
    type Version: Clone + Send + Sync + 'static;

    /// Names the store in messages, with no secret.
    fn describe(&self) -> String;

    /// Returns the record of a lease. One that cannot be understood is [`Error::Damaged`].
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

    /// Returns all records whose lease names start with `prefix`. A damaged one fails no listing:
    /// give it [`Occupant::of_damaged_record`].
    async fn list(&self, prefix: &str) -> Result<Listing<Self::Version>>;

    /// Does [`list`](Self::list) at less cost, if it can. See
    /// [`LeaseStore::list_again`](crate::backend::LeaseStore::list_again).
    async fn list_again(&self, _prefix: &str) -> Result<Option<Listing<Self::Version>>> {
        Ok(None)
    }

    /// Says whether that leaves no lease out, so that a missing one shows a loss of data.
    fn lists_all_again(&self) -> bool {
        false
    }

    /// Returns the records under `prefix` that a sweep in the background may remove. A store that
    /// lists any must be able to [`delete`](Self::delete) a name that is used again.
    async fn list_removable(&self, _prefix: &str) -> Result<Listing<Self::Version>> {
        Ok(Vec::new())
    }

    /// Says whether a sweep may remove this record once it is unused.
    fn is_removable(&self, _record: &Versioned<Self::Version>) -> bool {
        true
    }

    /// Returns when this version was written, by any wall clock. Without that time, no sweep in the
    /// background removes it.
    fn written_at(&self, _record: &Versioned<Self::Version>) -> Option<SystemTime> {
        None
    }

    /// Deletes the record if it is still `expected`. It must never delete one that has been made
    /// anew since, however late the request arrives.
    async fn delete(&self, name: &LeaseName, expected: &Versioned<Self::Version>) -> Result<()>;

    /// Returns the store's queues and sessions, if it keeps them.
    fn auxiliary(&self) -> Option<&dyn AuxiliaryStore<Self::Version>> {
        None
    }

    /// Says whether everyone who reads the record can tell the heartbeat `after` from `before`. One
    /// that they cannot does not move the deadline.
    fn is_visible(&self, _before: &Occupant, _after: &Occupant) -> bool {
        true
    }

    /// Asks for more frequent heartbeats of one lease. See
    /// [`LeaseStore::heartbeat_interval`](crate::backend::LeaseStore::heartbeat_interval).
    fn heartbeat_interval(&self, _record: &Versioned<Self::Version>) -> Option<Duration> {
        None
    }

    /// Looks for unsafe settings. See [`LeaseStore::audit`](crate::backend::LeaseStore::audit).
    async fn audit(&self) -> Result<()> {
        Ok(())
    }

    /// Tries each endpoint. See
    /// [`LeaseStore::check_endpoints`](crate::backend::LeaseStore::check_endpoints).
    async fn check_endpoints(&self, _limit: Duration) -> Vec<EndpointHealth> {
        Vec::new()
    }

    /// Fails if the block names a place that does not exist. See
    /// [`LeaseStore::verify_location`](crate::backend::LeaseStore::verify_location). It is also
    /// called whenever a look-up or a listing finds no record.
    async fn verify_location(&self) -> Result<()> {
        Ok(())
    }

    /// Reports changed records until the store's notifications break off. It is called as
    /// [`LeaseStore::watch`](crate::backend::LeaseStore::watch) is.
    async fn watch(&self, _changes: Changes<Self::Version>) -> Result<()> {
        Err(Error::Unsupported("this store gives no change hints".into()))
    }

    /// Says whether the watch reports on this record, or else on one that has yet to be made.
    fn is_watched(&self, _record: Option<&Versioned<Self::Version>>) -> bool {
        true
    }

    /// Notes that a request has gone unanswered. See
    /// [`LeaseStore::unanswered`](crate::backend::LeaseStore::unanswered).
    fn unanswered(&self, _waited: Duration) {}

    /// Returns the local clock that deadlines are measured on. See
    /// [`LeaseStore::clock`](crate::backend::LeaseStore::clock).
    fn clock(&self) -> Clock {
        Clock::boot()
    }

    /// Returns the limits on requests. See [`LeaseStore::pace`](crate::backend::LeaseStore::pace).
    fn pace(&self) -> Pace {
        Pace { batch: NonZeroUsize::MIN, ..Pace::default() }
    }
}
