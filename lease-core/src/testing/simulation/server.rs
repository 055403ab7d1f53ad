//! The store at the far end of the client.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::FutureExt;

use crate::backend::format::Occupant;
use crate::backend::record::versioned::Versioned;
use crate::backend::store::LeaseStore;
use crate::testing::memory::MemoryStore;
use crate::types::clock::Clock;
use crate::types::grant::GrantId;
use crate::types::names::LeaseName;

pub(super) type Record = Versioned<()>;

pub(super) struct Server {
    pub(super) native: MemoryStore,
    /// Every version of each record, for reads that lag.
    records: BTreeMap<LeaseName, Vec<Record>>,
    pub(super) revision: u64,
    /// Writes that the watches have not been told of.
    pub(super) news: Vec<(LeaseName, Record)>,
    pub(super) lag: f64,
    rng: Rng,
}

impl Server {
    pub(super) fn new(lag: f64, rng: Rng) -> Self {
        let native = MemoryStore::on(Clock::simulated());
        Self { native, records: BTreeMap::new(), revision: 0, news: Vec::new(), lag, rng }
    }

    /// Returns the record as it was at some revision from `floor` on.
    pub(super) fn get(&mut self, name: &LeaseName, floor: u64) -> Option<Record> {
        let lag = if self.rng.f64() < self.lag { self.rng.u64(..8) } else { 0 };
        let as_of = self.revision.saturating_sub(lag).max(floor);
        self.records.get(name)?.iter().rfind(|record| record.revision <= as_of).cloned()
    }

    pub(super) fn swap(
        &mut self,
        name: &LeaseName,
        expected: Option<u64>,
        occupant: Option<Occupant>,
    ) -> Option<Record> {
        let versions = self.records.entry(name.clone()).or_default();
        if versions.last().map(|record| record.revision) != expected {
            return None;
        }
        self.revision += 1;
        let record = Record { occupant, revision: self.revision, version: () };
        versions.push(record.clone());
        self.news.push((name.clone(), record.clone()));
        Some(record)
    }

    /// Returns the grant that is in the way of a contender who comes now.
    pub(super) fn occupant(&self, name: &LeaseName) -> Option<GrantId> {
        match self.records.get(name) {
            Some(versions) => Some(versions.last()?.occupant.as_ref()?.grant),
            None => Some(self.native.lookup(name).now_or_never()?.unwrap()?.grant),
        }
    }
}
