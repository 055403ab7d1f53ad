//! The store at the far end of the client.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::FutureExt;

use crate::backend::format::Occupant;
use crate::backend::record::auxiliary::{AuxiliaryKey, Place};
use crate::backend::record::versioned::Versioned;
use crate::backend::side::SideKey;
use crate::backend::store::LeaseStore;
use crate::testing::memory::MemoryStore;
use crate::types::clock::Clock;
use crate::types::grant::GrantId;
use crate::types::names::LeaseName;

pub(super) type Record = Versioned<Marks>;

/// What a record shows beside its occupant.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Marks {
    pub(super) entries: usize,
    pub(super) is_handed_over: bool,
    /// It stems from a handover, or the eviction of one, and its waiter has not written it.
    is_unclaimed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Lease(LeaseName),
    Auxiliary(AuxiliaryKey),
}

/// A record's revisions, each with what it wrote or with `None` for a deletion.
type History = Vec<(u64, Option<Record>)>;

pub(super) struct Server {
    pub(super) native: MemoryStore,
    /// With their recent versions, for reads that lag.
    records: BTreeMap<Key, History>,
    pub(super) revision: u64,
    /// Writes that the watches have not been told of.
    pub(super) news: Vec<(Key, Option<Record>)>,
    pub(super) lag: f64,
    rng: Rng,
}

/// By how many revisions a read lags at most.
const MAX_LAG: u64 = 8;

impl Server {
    pub(super) fn new(lag: f64, rng: Rng) -> Self {
        let native = MemoryStore::on(Clock::simulated());
        Self { native, records: BTreeMap::new(), revision: 0, news: Vec::new(), lag, rng }
    }

    /// Picks the revision that a read shows, from `floor` on.
    pub(super) fn pick_revision(&mut self, floor: u64) -> u64 {
        let lag = if self.rng.f64() < self.lag { self.rng.u64(..MAX_LAG) } else { 0 };
        self.revision.saturating_sub(lag).max(floor)
    }

    pub(super) fn get(&self, key: &Key, as_of: u64) -> Option<Record> {
        let mut record = version(self.records.get(key)?, as_of)?.clone();
        if let Key::Lease(name) = key {
            record.version.entries = self.queue(name, as_of).len();
        }
        Some(record)
    }

    pub(super) fn keys(&self, as_of: u64) -> impl Iterator<Item = &Key> {
        let present = self.records.iter().filter(move |(_, it)| version(it, as_of).is_some());
        present.map(|(key, _)| key)
    }

    pub(super) fn side_keys(&self, as_of: u64) -> impl Iterator<Item = SideKey> {
        self.keys(as_of).filter_map(|key| match key {
            Key::Auxiliary(AuxiliaryKey::Side(key)) => Some(key.clone()),
            _ => None,
        })
    }

    pub(super) fn queue(&self, lease: &LeaseName, as_of: u64) -> Vec<Place> {
        let place = |key: &Key| match key {
            Key::Auxiliary(AuxiliaryKey::Entry(name, place)) if name == lease => Some(*place),
            _ => None,
        };
        self.keys(as_of).filter_map(place).collect()
    }

    pub(super) fn swap(
        &mut self,
        key: &Key,
        expected: Option<u64>,
        occupant: Option<Occupant>,
        is_handed_over: bool,
    ) -> Option<Record> {
        if self.latest(key).map(|record| record.revision) != expected {
            return None;
        }
        let was_unclaimed = self.latest(key).is_some_and(|record| record.version.is_unclaimed);
        let is_unclaimed = occupant.as_ref().is_some_and(|occupant| {
            occupant.since.is_none() || (was_unclaimed && occupant.grant.is_placeholder())
        });
        let version = Marks { entries: 0, is_handed_over, is_unclaimed };
        self.write(key, Some(Record { occupant, revision: self.revision + 1, version }))
    }

    /// Deletes a record, with `expected` only at that revision, and says whether it is gone.
    pub(super) fn delete(&mut self, key: &Key, expected: Option<u64>) -> bool {
        let Some(present) = self.latest(key) else { return true };
        let is_meant = expected.is_none_or(|expected| expected == present.revision);
        if is_meant {
            self.write(key, None);
        }
        is_meant
    }

    fn write(&mut self, key: &Key, record: Option<Record>) -> Option<Record> {
        self.revision += 1;
        self.records.entry(key.clone()).or_default().push((self.revision, record));
        let oldest = self.revision.saturating_sub(MAX_LAG);
        let is_needed =
            |(revision, record): &(u64, Option<_>)| record.is_some() || *revision > oldest;
        self.records.retain(|_, history| history.last().is_some_and(is_needed));
        let written = self.get(key, self.revision);
        self.news.push((key.clone(), written.clone()));
        written
    }

    fn latest(&self, key: &Key) -> Option<&Record> {
        version(self.records.get(key)?, self.revision)
    }

    /// Returns the grant that is in the way of a contender who comes now, and whether its owner
    /// wrote it. One that was handed over may be for a waiter who has long gone.
    pub(super) fn occupant(&self, name: &LeaseName) -> Option<(GrantId, bool)> {
        match self.latest(&Key::Lease(name.clone())) {
            Some(record) => {
                record.occupant.as_ref().map(|it| (it.grant, !record.version.is_unclaimed))
            }
            None => Some((self.native.lookup(name).now_or_never()?.unwrap()?.grant, true)),
        }
    }

    /// Returns the length of a lease's queue.
    pub(super) fn count_waiters(&self, name: &LeaseName) -> usize {
        let native = self.native.waiters(name).now_or_never().unwrap().unwrap();
        native.len() + self.queue(name, self.revision).len()
    }
}

fn version(history: &History, as_of: u64) -> Option<&Record> {
    history.iter().rfind(|(revision, _)| *revision <= as_of)?.1.as_ref()
}
