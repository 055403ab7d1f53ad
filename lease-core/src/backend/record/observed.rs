//! What this client has seen of each record, and since when.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::versioned::Versioned;
use crate::types::clock::Moment;
use crate::types::grant::FencingToken;
use crate::types::holder::Holder;
use crate::types::name_cache::NameCache;
use crate::types::names::LeaseName;

/// Free records are remembered only to save a read before the next claim.
const MAX_FREE: usize = 1024;

/// For how long after a record was seen held its absence shows a loss of data. Later, a sweep may
/// have removed it.
const LOSS_HORIZON: Duration = Duration::from_secs(300);

/// One version of a record, and for how long this client has known it.
#[derive(Clone, Debug)]
pub struct Observed<V> {
    /// The record.
    pub record: Versioned<V>,
    /// The end of the first request that showed this revision, so no earlier than its write.
    pub(super) since: Moment,
    /// When the holder's timeout counts from. It is `since`, unless this revision is this client's
    /// own rewrite of an unchanged record.
    silent_since: Moment,
    /// The end of the last request that showed this revision.
    pub(crate) seen_at: Moment,
    /// Set if the lease's queue was found empty, and only this client has written the record since.
    /// It counts the releases among those writes.
    pub(super) releases_with_no_queue: Option<u32>,
    /// When the heartbeat before this one, of the same grant, was first seen, or else `NEVER`.
    written_after: Moment,
    /// A hint has told of this grant.
    is_announced: bool,
}

impl<V> Observed<V> {
    /// Notes a record that a request has just shown, and that was known as `old`.
    pub(crate) fn after(old: Option<Self>, record: Versioned<V>, now: Moment) -> Self {
        // The grant is compared too, because revisions start again in a store that was wiped.
        let grant = |record: &Versioned<V>| record.occupant.as_ref().map(|it| it.grant);
        let heartbeat = |record: &Versioned<V>| record.occupant.as_ref()?.last_heartbeat;
        let same_grant = old.filter(|old| grant(&old.record) == grant(&record));
        let is_announced = same_grant.as_ref().is_some_and(|old| old.is_announced);
        let has_same_heartbeat =
            |old: &Self| heartbeat(&record).is_some_and(|it| heartbeat(&old.record) == Some(it));
        let written_after = match same_grant {
            Some(old) if old.record.revision == record.revision => {
                return Self { record, seen_at: now, ..old };
            }
            // Somebody else has rewritten it, which is no sign of life.
            Some(old) if has_same_heartbeat(&old) => old.written_after,
            Some(old) => old.since,
            None => Moment::NEVER,
        };
        Self {
            record,
            since: now,
            silent_since: now,
            seen_at: now,
            releases_with_no_queue: None,
            written_after,
            is_announced,
        }
    }

    /// Notes that this client has written this version, as a copy of the one `before`. That swap
    /// shows that the holder has not written since.
    pub(super) fn touched(&mut self, before: &Self) {
        self.silent_since = before.silent_since;
        self.releases_with_no_queue = None;
    }

    /// Returns the holder, unless the record is free or had been seen unchanged for its timeout by
    /// `asked`, when the request was sent.
    ///
    /// `wall_clock` is the time that the record's last heartbeat is compared with. That only says
    /// whether the holder [looks abandoned](Holder::looks_abandoned).
    pub fn holder(
        &self,
        name: &LeaseName,
        asked: Moment,
        now: Moment,
        wall_clock: SystemTime,
    ) -> Option<Holder> {
        let token = FencingToken::new(self.record.revision);
        let mut holder = self.record.occupant.clone()?.into_holder(name, token);
        let expiry = holder.timeout.expiry(self.silent_since);
        if asked >= expiry {
            return None;
        }
        if let Some(timeout) = holder.timeout.finite() {
            holder.expires_in = Some(expiry - now);
            // A holder whose wall clock is wrong looks abandoned only until it is seen to write.
            let has_written =
                self.written_after != Moment::NEVER && asked - self.written_after < timeout;
            let is_recent = |heartbeat| is_recent(heartbeat, wall_clock, timeout);
            holder.looks_abandoned = !has_written && !holder.last_heartbeat.is_some_and(is_recent);
        }
        Some(holder)
    }
}

/// Says whether a heartbeat's timestamp suggests a live holder. One from the future does not,
/// beyond the small offset that any two clocks have.
fn is_recent(heartbeat: SystemTime, now: SystemTime, timeout: Duration) -> bool {
    match now.duration_since(heartbeat) {
        Ok(age) => age <= timeout,
        Err(ahead) => ahead.duration() <= timeout / 10,
    }
}

/// The records that a client has seen. They tell, with no clock but its own, when a holder is dead.
///
/// [`CompareAndSwap`](crate::backend::CompareAndSwap) keeps these. So can a
/// [`LeaseStore`](crate::backend::LeaseStore) whose own expiry cannot be trusted. Forgetting a record
/// is safe: it only starts that wait again.
pub struct ObservedRecords<V> {
    occupied: NameCache<Observed<V>>,
    free: HashMap<LeaseName, Observed<V>>,
    /// When an occupied record was found gone, or back at an earlier revision.
    lost: NameCache<Moment>,
}

impl<V> Default for ObservedRecords<V> {
    fn default() -> Self {
        Self { occupied: NameCache::new(), free: HashMap::new(), lost: NameCache::new() }
    }
}

impl<V: Clone> ObservedRecords<V> {
    /// Returns the version of a record that was seen last.
    pub fn last(&self, name: &LeaseName) -> Option<Observed<V>> {
        self.occupied.get(name).or_else(|| self.free.get(name)).cloned()
    }

    /// Notes a record that a request has just shown. Its revision must change with every write.
    pub fn saw(&mut self, name: &LeaseName, record: Versioned<V>, now: Moment) -> Observed<V> {
        let observed = Observed::after(self.forget(name), record, now);
        if let Some(occupant) = &observed.record.occupant {
            self.occupied.insert(name, observed.clone(), occupant.timeout, now);
        } else {
            if self.free.len() >= MAX_FREE {
                self.free.clear();
            }
            self.free.insert(name.clone(), observed.clone());
        }
        observed
    }

    /// Forgets a record that is gone, and gives what was known of it.
    pub fn forget(&mut self, name: &LeaseName) -> Option<Observed<V>> {
        self.occupied.remove(name).or_else(|| self.free.remove(name))
    }

    /// Returns what is known of a record, if that is its version with this revision.
    pub(super) fn at(&mut self, name: &LeaseName, revision: u64) -> Option<&mut Observed<V>> {
        let known = self.occupied.get_mut(name).or_else(|| self.free.get_mut(name));
        known.filter(|known| known.record.revision == revision)
    }

    /// Says whether the record's grant is news. After this call it is not.
    pub(super) fn announce(&mut self, name: &LeaseName) -> bool {
        self.occupied.get_mut(name).is_some_and(|it| !std::mem::replace(&mut it.is_announced, true))
    }

    /// Notes a loss if a request, sent at `asked`, found an earlier revision of an occupied record
    /// than was known by then, or none. A release would have left a later one.
    pub(super) fn check_for_loss(
        &mut self,
        name: &LeaseName,
        found: Option<&Versioned<V>>,
        asked: Moment,
        now: Moment,
    ) {
        if let Some(known) = self.occupied.get(name)
            && let Some(occupant) = &known.record.occupant
            && known.since < asked
            && match found {
                Some(found) => found.revision < known.record.revision,
                None => asked - known.seen_at < LOSS_HORIZON,
            }
        {
            self.lost.insert(name, now, occupant.timeout, now);
        }
    }

    pub(super) fn lost_at(&self, name: &LeaseName) -> Option<Moment> {
        self.lost.get(name).copied()
    }

    /// Forgets the records that a listing, asked for at `asked`, showed to be gone.
    pub(super) fn prune(
        &mut self,
        asked: Moment,
        now: Moment,
        is_gone: impl Fn(&LeaseName) -> bool,
    ) {
        let gone: Vec<_> = self.occupied.names().filter(|name| is_gone(name)).cloned().collect();
        for name in gone {
            if self.occupied.get(&name).is_some_and(|observed| observed.since < asked) {
                self.check_for_loss(&name, None, asked, now);
                self.forget(&name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::format::Occupant;

    #[test]
    fn read_that_a_touch_has_overtaken_shows_no_loss() {
        let name: LeaseName = "job".parse().unwrap();
        let occupant = Some(Occupant::of_damaged_record());
        let record = |revision| Versioned { occupant: occupant.clone(), revision, version: () };
        let at = Moment::from_nanos;
        let mut observed = ObservedRecords::default();
        let before = observed.saw(&name, record(1), at(10));
        observed.saw(&name, record(2), at(30));
        observed.at(&name, 2).unwrap().touched(&before);

        observed.check_for_loss(&name, Some(&record(1)), at(20), at(40));
        assert_eq!(observed.lost_at(&name), None);
        observed.check_for_loss(&name, Some(&record(1)), at(50), at(60));
        assert_eq!(observed.lost_at(&name), Some(at(60)));
    }
}
