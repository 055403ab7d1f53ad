//! What this client has seen of each record, and since when.

use std::collections::HashMap;

use super::Versioned;
use crate::{LeaseName, Moment};

/// Free records are remembered only to save a read before the next claim.
const MAX_FREE: usize = 1024;

#[derive(Clone)]
pub(super) struct Sighting<V> {
    pub(super) record: Versioned<V>,
    /// The end of the first request that showed this revision, so no earlier than its write.
    pub(super) since: Moment,
    /// When the revision before this one, of the same grant, was first seen, or else `NEVER`.
    pub(super) written_after: Moment,
    /// A hint has told of this grant.
    is_announced: bool,
}

pub(super) struct Sightings<V> {
    /// Kept for as long as the record is occupied: a contender that asks once a day must still be
    /// able to tell that nothing has changed.
    occupied: HashMap<LeaseName, Box<Sighting<V>>>,
    free: HashMap<LeaseName, Box<Sighting<V>>>,
}

impl<V: Clone> Sightings<V> {
    pub(super) fn new() -> Self {
        Self { occupied: HashMap::new(), free: HashMap::new() }
    }

    pub(super) fn last(&self, name: &LeaseName) -> Option<Sighting<V>> {
        self.occupied.get(name).or_else(|| self.free.get(name)).map(|it| Sighting::clone(it))
    }

    pub(super) fn saw(
        &mut self,
        name: &LeaseName,
        record: Versioned<V>,
        now: Moment,
    ) -> Sighting<V> {
        // The grant is compared too, because revisions start again in a store that was wiped.
        let identity = |it: &Versioned<V>| (it.revision, it.occupant.as_ref().map(|it| it.grant));
        let is_same = |old: &Sighting<V>| identity(&old.record) == identity(&record);
        let old = self.forget(name).filter(|old| identity(&old.record).1 == identity(&record).1);
        let is_announced = old.as_ref().is_some_and(|old| old.is_announced);
        let (since, written_after) = match old {
            Some(old) if is_same(&old) => (old.since, old.written_after),
            old => (now, old.map_or(Moment::NEVER, |old| old.since)),
        };
        let sighting = Sighting { record, since, written_after, is_announced };
        if sighting.record.occupant.is_some() {
            self.occupied.insert(name.clone(), Box::new(sighting.clone()));
        } else {
            if self.free.len() >= MAX_FREE {
                self.free.clear();
            }
            self.free.insert(name.clone(), Box::new(sighting.clone()));
        }
        sighting
    }

    /// Whether the record's grant is news. After this call it is not.
    pub(super) fn announce(&mut self, name: &LeaseName) -> bool {
        self.occupied.get_mut(name).is_some_and(|it| !std::mem::replace(&mut it.is_announced, true))
    }

    pub(super) fn forget(&mut self, name: &LeaseName) -> Option<Sighting<V>> {
        self.occupied.remove(name).or_else(|| self.free.remove(name)).map(|it| *it)
    }

    /// Forgets the records that a listing, asked for at `asked`, showed to be gone.
    pub(super) fn prune(&mut self, asked: Moment, is_gone: impl Fn(&LeaseName) -> bool) {
        self.occupied.retain(|name, sighting| sighting.since >= asked || !is_gone(name));
    }
}
