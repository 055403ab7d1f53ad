//! What queues, sessions and side records ask of a store that can compare and swap.

use std::time::Duration;

use async_trait::async_trait;

use super::session_id::SessionId;
use super::versioned::{Listing, Versioned};
use crate::backend::format::Occupant;
use crate::backend::side::SideKey;
use crate::types::error::{Error, Result};
use crate::types::grant::GrantId;
use crate::types::names::LeaseName;

/// Where an entry stands in a lease's queue. Places sort in the order of the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Place {
    /// Above the number of each entry that was made before this one.
    pub number: i64,
    /// The id of the waiter's claim.
    pub id: GrantId,
    /// The entry's timeout.
    pub timeout: Duration,
}

impl Place {
    /// Returns the place with these details.
    pub fn new(number: i64, id: GrantId, timeout: Duration) -> Self {
        Self { number, id, timeout }
    }
}

/// Names a record that is no lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum AuxiliaryKey {
    /// A waiter's entry in the queue of this lease.
    Entry(LeaseName, Place),
    /// The record whose heartbeat serves many leases.
    Session(SessionId),
    /// A [side record](crate::backend::SideStore) of a lease.
    Side(SideKey),
}

/// The records that a [`RecordStore`](crate::backend::RecordStore) keeps beside its leases, under
/// keys that no lease name can have. `V` is its [version](crate::backend::RecordStore::Version).
///
/// All these records and the leases must draw their revisions from one counter. No read may be older
/// than this client's own last write, or than its earlier reads, of any of them.
#[async_trait]
pub trait AuxiliaryStore<V>: Send + Sync {
    /// Returns a record.
    async fn read(&self, key: &AuxiliaryKey) -> Result<Option<Versioned<V>>>;

    /// Does [`swap`](crate::backend::RecordStore::swap). No waiter's entry is made in this way.
    async fn write(
        &self,
        key: &AuxiliaryKey,
        expected: Option<&Versioned<V>>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Versioned<V>>>;

    /// Deletes a record, with `expected` only in that version, and says whether it is gone now.
    async fn remove(&self, key: &AuxiliaryKey, expected: Option<&Versioned<V>>) -> Result<bool>;

    /// Makes an entry at the end of a lease's queue. It may give `None` if the lease has no record, or
    /// the waiter has an entry already.
    async fn join_queue(
        &self,
        name: &LeaseName,
        waiter: &Occupant,
    ) -> Result<Option<(Place, Versioned<V>)>>;

    /// Returns the places in a lease's queue, in any order.
    async fn list_queue(&self, name: &LeaseName) -> Result<Vec<Place>>;

    /// Does the same for the waiter at `own`, whose entry has `revision`. The answer may lag, as long as
    /// it is no older than that.
    async fn list_queue_for(
        &self,
        name: &LeaseName,
        _own: Place,
        _revision: u64,
    ) -> Result<Vec<Place>> {
        self.list_queue(name).await
    }

    /// Returns the keys of the entries for the leases under `prefix`, and if that is empty, of the
    /// sessions. It may return more, and may lag. A store that [counts](Self::count_entries) its
    /// entries may leave those out.
    async fn list_keys(&self, prefix: &str) -> Result<Vec<AuxiliaryKey>>;

    /// Does [`SideStore::list`](crate::backend::SideStore::list).
    async fn list_side_keys(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>>;

    /// Does [`SideStore::count`](crate::backend::SideStore::count).
    async fn count_side_keys(&self, name: &LeaseName, _enough: usize) -> Result<usize> {
        Ok(self.list_side_keys(Some(name)).await?.len())
    }

    /// Returns how many entries a lease's queue had at this version of its record, if that shows.
    fn count_entries(&self, _record: &Versioned<V>) -> Option<usize> {
        None
    }

    /// Says whether a release should [hand the lease over](Self::hand_over). That needs a watch that
    /// reports [queues](crate::backend::Changes::saw_queue), and listings that cost little.
    fn hands_over(&self) -> bool {
        false
    }

    /// Does [`swap`](crate::backend::RecordStore::swap) on a lease, and marks that one version as
    /// [handed over](Self::is_handed_over).
    async fn hand_over(
        &self,
        _name: &LeaseName,
        _expected: &Versioned<V>,
        _waiter: &Occupant,
    ) -> Result<Option<Versioned<V>>> {
        Err(Error::Unsupported("this store hands no lease over".into()))
    }

    /// Says whether this version of a lease's record has that mark.
    fn is_handed_over(&self, _record: &Versioned<V>) -> bool {
        false
    }

    /// Returns leases whose records name a session, as they were at `revision` or later. Those that
    /// it leaves out are read one by one.
    async fn read_leases_of(&self, _session: SessionId, _revision: u64) -> Result<Listing<V>> {
        Ok(Vec::new())
    }
}
