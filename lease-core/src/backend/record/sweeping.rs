//! Removing the records that nobody uses: free leases, and the leases, entries and sessions of the
//! dead.
//!
//! Whether an owner is dead is found out as for a takeover, and each deletion is conditional. Wall
//! clocks only say whether a record is old enough to be worth it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::auxiliary::AuxiliaryKey;
use super::holders::Holders;
use super::observed::ObservedRecords;
use super::queue::PIPELINE;
use super::records::{Record, Records, Seen};
use super::store::RecordStore;
use crate::backend::sweep::{Sweep, Unused};
use crate::types::error::Result;
use crate::types::holder::Holder;
use crate::types::names::LeaseName;

pub(super) struct Sweeper<S: RecordStore> {
    records: Arc<Records<S>>,
    holders: Arc<Holders<S>>,
    /// Entries and sessions, by their ids.
    observed: Mutex<ObservedRecords<S::Version>>,
}

/// Returns how much longer a holder must be observed, if it seems to be dead.
fn undecided_for(holder: &Holder) -> Option<Duration> {
    holder.expires_in.filter(|_| holder.looks_abandoned)
}

impl<S: RecordStore> Sweeper<S> {
    pub(super) fn new(records: Arc<Records<S>>, holders: Arc<Holders<S>>) -> Self {
        Self { records, holders, observed: Mutex::default() }
    }

    pub(super) async fn find(&self, sweep: &Sweep) -> Result<Unused> {
        let asked = self.records.clock.now();
        let listed = self.list(sweep).await?;
        let mut unused = Unused::default();
        for (name, seen) in listed.iter().filter(|(_, seen)| self.is_due(sweep, &seen.record)) {
            match self.holders.of(name, seen, asked).await? {
                Some(holder) => unused.add_undecided(undecided_for(&holder)),
                None => unused.names.push(name.clone()),
            }
        }
        let keys = self.auxiliary_keys(sweep, &listed).await?;
        let removals: Vec<_> = keys.iter().map(|key| self.remove_if_dead(sweep, key)).collect();
        let waits: Vec<_> = stream::iter(removals).buffered(PIPELINE).try_collect().await?;
        unused.add_undecided(waits.into_iter().flatten().max());
        Ok(unused)
    }

    pub(super) async fn remove(&self, sweep: &Sweep, names: &[LeaseName]) -> Result<usize> {
        let removals: Vec<_> =
            names.iter().map(|name| self.remove_if_unused(sweep, name)).collect();
        let removed: Vec<_> = stream::iter(removals).buffered(PIPELINE).try_collect().await?;
        Ok(removed.into_iter().filter(|is_removed| *is_removed).count())
    }

    async fn list(&self, sweep: &Sweep) -> Result<Vec<(LeaseName, Seen<S>)>> {
        let store = &self.records.store;
        let partial = match sweep.unused_for.is_zero() {
            true => store.list_again(&sweep.prefix).await?,
            false => Some(store.list_removable(&sweep.prefix).await?),
        };
        let Some(mut records) = partial else { return self.records.read_all(&sweep.prefix).await };
        // The others need not be remembered.
        records
            .retain(|(_, record)| self.is_old(sweep, record) || self.records.shows_entries(record));
        let observe = |(name, record)| {
            let seen = self.records.saw_unless_outdated(&name, record);
            (name, seen)
        };
        Ok(records.into_iter().map(observe).collect())
    }

    fn is_due(&self, sweep: &Sweep, record: &Record<S>) -> bool {
        self.records.store.is_removable(record) && self.is_old(sweep, record)
    }

    fn is_old(&self, sweep: &Sweep, record: &Record<S>) -> bool {
        let age = |written: SystemTime| written.elapsed().unwrap_or_default();
        self.records.store.written_at(record).map_or(Duration::ZERO, age) >= sweep.unused_for
    }

    async fn remove_if_unused(&self, sweep: &Sweep, name: &LeaseName) -> Result<bool> {
        let asked = self.records.clock.now();
        let Some(seen) = self.records.read(name).await? else { return Ok(false) };
        let is_unused = self.is_due(sweep, &seen.record)
            && !self.records.shows_entries(&seen.record)
            && self.holders.of(name, &seen, asked).await?.is_none()
            && self.holders.revoke_session(&seen.record).await?;
        if !is_unused {
            return Ok(false);
        }
        // To a contender that is observing it, a held record that vanishes is lost data. So in the
        // background it is only freed, and goes in a later pass.
        if seen.record.occupant.is_some() && !sweep.unused_for.is_zero() {
            self.records.write(name, Some(&seen.record), None).await?;
            return Ok(false);
        }
        self.records.store.delete(name, &seen.record).await?;
        self.records.observed.lock().forget(name);
        Ok(true)
    }

    /// Returns the keys of the entries and sessions that the sweep covers.
    async fn auxiliary_keys(
        &self,
        sweep: &Sweep,
        listed: &[(LeaseName, Seen<S>)],
    ) -> Result<Vec<AuxiliaryKey>> {
        let Some(store) = self.records.store.auxiliary() else { return Ok(Vec::new()) };
        let mut keys = store.list_keys(&sweep.prefix).await?;
        keys.retain(|key| match key {
            AuxiliaryKey::Entry(name, _) => name.as_str().starts_with(&sweep.prefix),
            // Without its session, a lease that stays would have to be observed for another TTL.
            AuxiliaryKey::Session(_) => sweep.prefix.is_empty(),
            AuxiliaryKey::Side(_) => false,
        });
        for (name, seen) in listed {
            if !self.records.shows_entries(&seen.record) {
                continue;
            }
            let places = store.list_queue(name).await?;
            keys.extend(places.into_iter().map(|place| AuxiliaryKey::Entry(name.clone(), place)));
        }
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    /// Removes an entry or a session whose owner is dead. If it only seems so, this returns how much
    /// longer it must be observed.
    async fn remove_if_dead(&self, sweep: &Sweep, key: &AuxiliaryKey) -> Result<Option<Duration>> {
        let store = self.records.auxiliary()?;
        let asked = self.records.clock.now();
        let record = store.read(key).await?.filter(|record| self.is_old(sweep, record));
        let Some(record) = record else { return Ok(None) };
        let id = LeaseName::new(match key {
            AuxiliaryKey::Entry(_, place) => format!("{}-{}", place.id, place.number),
            AuxiliaryKey::Session(session) => session.to_string(),
            AuxiliaryKey::Side(_) => return Ok(None),
        })?;
        let seen = self.observed.lock().saw(&id, record, self.records.clock.now());
        if let Some(owner) = self.records.holder(&id, &seen, asked) {
            return Ok(undecided_for(&owner));
        }
        if let AuxiliaryKey::Session(session) = key {
            // Only a swap shows that no heartbeat has come since. The deletion may find it gone.
            let Some(revoked) = store.write(key, Some(&seen.record), None).await? else {
                return Ok(None);
            };
            self.holders.sessions.ended(*session);
            store.remove(key, Some(&revoked)).await?;
        } else {
            store.remove(key, Some(&seen.record)).await?;
        }
        self.observed.lock().forget(&id);
        Ok(None)
    }
}
