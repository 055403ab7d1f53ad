//! Reads and swaps of lease records, each of which counts as a look at that record.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::auxiliary::AuxiliaryStore;
use super::observed::{Observed, ObservedRecords};
use super::session_id::ttl_of;
use super::store::RecordStore;
use super::versioned::{Listing, Versioned};
use crate::backend::format::Occupant;
use crate::types::clock::{Clock, Moment};
use crate::types::error::{Error, Result};
use crate::types::grant::GrantId;
use crate::types::holder::Holder;
use crate::types::names::{LeaseName, OwnerName};

/// How often one call reads and swaps again after a conflict.
pub(super) const MAX_ROUNDS: usize = 16;

pub(super) type Record<S> = Versioned<<S as RecordStore>::Version>;
pub(super) type Seen<S> = Observed<<S as RecordStore>::Version>;

pub(super) enum Rewrite {
    Written {
        is_visible: bool,
    },
    /// With the owner who has the record instead.
    Gone(Option<OwnerName>),
}

/// A store, and what this client has seen of it.
pub(super) struct Records<S: RecordStore> {
    pub(super) store: S,
    pub(super) clock: Clock,
    pub(super) observed: Arc<Mutex<ObservedRecords<S::Version>>>,
}

impl<S: RecordStore> Records<S> {
    pub(super) fn new(store: S) -> Self {
        Self { clock: store.clock(), store, observed: Arc::default() }
    }

    pub(super) fn auxiliary(&self) -> Result<&dyn AuxiliaryStore<S::Version>> {
        let lacking = || Error::Unsupported("this store keeps no queues and no sessions".into());
        self.store.auxiliary().ok_or_else(lacking)
    }

    /// Returns how many entries a lease's queue had at this version of its record, if that shows.
    pub(super) fn count_entries(&self, record: &Record<S>) -> Option<usize> {
        self.store.auxiliary()?.count_entries(record)
    }

    /// Says whether this version of a lease's record shows that its queue had any.
    pub(super) fn shows_entries(&self, record: &Record<S>) -> bool {
        self.count_entries(record).is_some_and(|count| count > 0)
    }

    pub(super) fn last(&self, name: &LeaseName) -> Option<Seen<S>> {
        self.observed.lock().last(name)
    }

    pub(super) async fn read(&self, name: &LeaseName) -> Result<Option<Seen<S>>> {
        let asked = self.clock.now();
        let record = self.store.get(name).await?;
        let now = self.clock.now();
        let mut observed = self.observed.lock();
        observed.check_for_loss(name, record.as_ref(), asked, now);
        if record.is_none() {
            observed.forget(name);
        }
        Ok(record.map(|record| observed.saw(name, record, now)))
    }

    pub(super) async fn read_all(&self, prefix: &str) -> Result<Vec<(LeaseName, Seen<S>)>> {
        let asked = self.clock.now();
        let records = self.store.list(prefix).await?;
        self.saw_no_others(prefix, &records, asked);
        let now = self.clock.now();
        let mut observed = self.observed.lock();
        let observe = |(name, record): (LeaseName, Record<S>)| {
            observed.check_for_loss(&name, Some(&record), asked, now);
            // A listing takes time, in which a later version may have been seen.
            let is_later = |it: &Seen<S>| it.since >= asked && it.record.revision > record.revision;
            let later = observed.last(&name).filter(is_later);
            let seen = later.unwrap_or_else(|| observed.saw(&name, record, now));
            (name, seen)
        };
        Ok(records.into_iter().map(observe).collect())
    }

    /// Notes that a listing, which was sent at `asked`, has shown only these under `prefix`.
    pub(super) fn saw_no_others(&self, prefix: &str, records: &Listing<S::Version>, asked: Moment) {
        let names: HashSet<_> = records.iter().map(|(name, _)| name).collect();
        let is_gone = |name: &LeaseName| name.as_str().starts_with(prefix) && !names.contains(name);
        self.observed.lock().prune(asked, self.clock.now(), is_gone);
    }

    /// Notes a record unless a later version has been seen, which here shows no loss of data. It returns
    /// the later of the two.
    pub(super) fn saw_unless_outdated(&self, name: &LeaseName, record: Record<S>) -> Seen<S> {
        let mut observed = self.observed.lock();
        let later = observed.last(name).filter(|it| it.record.revision > record.revision);
        later.unwrap_or_else(|| observed.saw(name, record, self.clock.now()))
    }

    pub(super) async fn write(
        &self,
        name: &LeaseName,
        expected: Option<&Record<S>>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record<S>>> {
        let releases = match expected {
            Some(expected) => self.releases_with_no_queue(name, expected),
            None => Some(0),
        };
        let Some(record) = self.store.swap(name, expected, occupant).await? else {
            return Ok(None);
        };
        let revision = record.revision;
        let mut observed = self.observed.lock();
        let seen = observed.saw(name, record, self.clock.now());
        if let Some(known) = observed.at(name, revision) {
            let is_release = u32::from(occupant.is_none());
            known.releases_with_no_queue = releases.map(|it| it.saturating_add(is_release));
        }
        Ok(Some(seen.record))
    }

    /// See [`Observed::releases_with_no_queue`].
    pub(super) fn releases_with_no_queue(
        &self,
        name: &LeaseName,
        record: &Record<S>,
    ) -> Option<u32> {
        self.observed.lock().at(name, record.revision)?.releases_with_no_queue
    }

    /// Notes that a listing, made after this version of the record was read, found no queue.
    pub(super) fn saw_no_queue(&self, name: &LeaseName, record: &Record<S>) {
        if let Some(known) = self.observed.lock().at(name, record.revision) {
            known.releases_with_no_queue = Some(0);
        }
    }

    /// Gives a record a new version with the same occupant, and says whether it could.
    pub(super) async fn touch(&self, name: &LeaseName, seen: &Seen<S>) -> Result<bool> {
        let occupant = seen.record.full_occupant();
        let written = self.write(name, Some(&seen.record), occupant.as_ref()).await?;
        let Some(written) = written else { return Ok(false) };
        if let Some(known) = self.observed.lock().at(name, written.revision) {
            known.touched(seen);
        }
        Ok(true)
    }

    /// Returns the last version of a grant's record, if a swap may expect it without a read.
    ///
    /// Once a grant may have expired, a sweep may have removed its record. On some stores the
    /// versions of a new one start again.
    pub(super) fn last_of(&self, name: &LeaseName, id: GrantId) -> Option<Record<S>> {
        let seen = self.last(name).filter(|seen| seen.record.has_grant(id))?;
        let ttl = ttl_of(seen.record.occupant.as_ref()?).finite_or_default();
        (self.clock.now() - seen.seen_at < ttl).then_some(seen.record)
    }

    /// Replaces the occupant, for as long as it is the grant `id`.
    pub(super) async fn rewrite(
        &self,
        name: &LeaseName,
        id: GrantId,
        change: impl Fn(&Occupant) -> Option<Occupant>,
    ) -> Result<Rewrite> {
        let mut known = self.last_of(name, id);
        for _ in 0..MAX_ROUNDS {
            // A conflict may be with our own write whose answer was lost, so read and look.
            let record = match known.take() {
                Some(record) => Some(record),
                None => self.read(name).await?.map(|seen| seen.record),
            };
            let before = match record.as_ref().and_then(Versioned::full_occupant) {
                Some(ours) if ours.grant == id => ours,
                other => return Ok(Rewrite::Gone(other.map(|occupant| occupant.owner))),
            };
            let after = change(&before);
            if let Some(written) = self.write(name, record.as_ref(), after.as_ref()).await? {
                let is_visible =
                    written.occupant.is_some_and(|it| self.store.is_visible(&before, &it));
                return Ok(Rewrite::Written { is_visible });
            }
        }
        Err(self.contended(name))
    }

    /// Returns the holder that a record shows by itself, unless it had expired by `asked`.
    pub(super) fn holder(&self, name: &LeaseName, seen: &Seen<S>, asked: Moment) -> Option<Holder> {
        seen.holder(name, asked, self.clock.now(), SystemTime::now())
    }

    pub(super) fn contended(&self, name: &LeaseName) -> Error {
        let store = self.store.describe();
        Error::Unavailable(format!("the record of {name:?} in {store} keeps changing").into())
    }
}
