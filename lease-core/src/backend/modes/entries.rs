//! Reading the entries of a lease's holders, and removing those of the dead.
//!
//! On every store an entry is dead once this client has seen one version of it for its timeout. The
//! removal names that version, so it fails if there has been a heartbeat since.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::counts::{Count, LastCounts};
use super::marker::{EntryKey, Marker};
use crate::backend::format::Occupant;
use crate::backend::record::observed::Observed;
use crate::backend::record::versioned::Versioned;
use crate::backend::store::LeaseStore;
use crate::types::clock::{Clock, Moment};
use crate::types::error::{Error, Result};
use crate::types::grant::{FencingToken, GrantId};
use crate::types::holder::Holder;
use crate::types::mode::Mode;
use crate::types::name_cache::NameCache;
use crate::types::names::LeaseName;

/// How many entries are read at once.
const PIPELINE: usize = 16;

/// Up to this many entries, a listing costs hardly more than a count.
const MOST_LISTED: usize = 32;

/// Says whether a mode has so many permits that its entries are counted before they are listed.
pub(super) fn is_large(mode: Mode) -> bool {
    mode.limit().is_some_and(|limit| limit > MOST_LISTED)
}

/// An entry as this client has seen it. Its occupant has the entry's id for a grant id.
type Seen = Observed<GrantId>;

pub(super) struct Entries {
    store: Arc<dyn LeaseStore>,
    clock: Clock,
    /// For how long an entry that was seen alive is counted without another read.
    fresh_for: Duration,
    observed: Mutex<NameCache<HashMap<EntryKey, Seen>>>,
    counts: LastCounts,
}

impl Entries {
    pub(super) fn new(store: Arc<dyn LeaseStore>, fresh_for: Duration) -> Self {
        let clock = store.clock();
        let counts = LastCounts::new(fresh_for);
        Self { clock, store, fresh_for, observed: Mutex::new(NameCache::new()), counts }
    }

    /// Returns the keys of a lease's entries, of any epoch.
    pub(super) async fn list(&self, name: &LeaseName) -> Result<Vec<EntryKey>> {
        let keys = self.store.side()?.list(Some(name)).await?;
        let keys: Vec<_> = keys.iter().filter_map(EntryKey::of).collect();
        self.forget_all_but(name, &keys);
        Ok(keys)
    }

    /// Forgets the entries of a lease that a listing has shown to be gone.
    pub(super) fn forget_all_but(&self, name: &LeaseName, listed: &[EntryKey]) {
        if let Some(known) = self.observed.lock().get_mut(name) {
            let listed: HashSet<_> = listed.iter().collect();
            known.retain(|key, _| listed.contains(key));
        }
    }

    /// Returns the keys of the entries in a marker's epoch.
    pub(super) async fn under(&self, marker: &Marker) -> Result<Vec<EntryKey>> {
        let mut keys = self.list(&marker.name).await?;
        keys.retain(|key| key.epoch == marker.epoch);
        Ok(keys)
    }

    /// Says whether a large semaphore is likely to have fewer entries than `limit`.
    pub(super) async fn seem_fewer_than(&self, marker: &Marker, limit: usize) -> Result<bool> {
        if self.counts.get(marker, self.clock.now()).is_some_and(|last| last.entries < limit) {
            return Ok(true);
        }
        Ok(self.store.side()?.count(&marker.name, limit).await? < limit)
    }

    /// Says whether a count proves that the new entry with `token` is among the first `limit`. It
    /// includes the records that are no entries of this epoch, so only a yes settles the question.
    pub(super) async fn is_within(
        &self,
        marker: &Marker,
        limit: usize,
        token: FencingToken,
    ) -> Result<bool> {
        let asked_at = self.clock.now();
        let most = self.counts.get(marker, asked_at).and_then(|last| last.most_up_to(token));
        if most.is_some_and(|most| most <= limit) {
            return Ok(true);
        }
        let side = self.store.side()?;
        let entries = side.count(&marker.name, limit + 1).await?;
        // Above the limit the count may have stopped. And a forgotten entry can come back with its token.
        if entries > limit || side.may_forget() {
            self.counts.remove(marker);
        } else {
            self.counts.insert(marker, Count { epoch: marker.epoch, token, entries, asked_at });
        }
        Ok(entries <= limit)
    }

    /// Returns how many entries a marker has. Of many, it may count only some.
    ///
    /// A count of many includes those that an earlier epoch has left. A marker with none of its own then
    /// stays until it expires or the next claim removes it.
    pub(super) async fn count_under(&self, marker: &Marker) -> Result<usize> {
        if is_large(marker.mode) && marker.timeout.finite().is_some() {
            let count = self.store.side()?.count(&marker.name, MOST_LISTED + 1).await?;
            if count > MOST_LISTED {
                return Ok(count);
            }
        }
        Ok(self.under(marker).await?.len())
    }

    /// Returns the live holders of these entries, the earliest first. It writes nothing.
    pub(super) async fn holders(&self, name: &LeaseName, keys: &[EntryKey]) -> Result<Vec<Holder>> {
        let asked = self.clock.now();
        let holder = async |key| {
            Ok(self.read(name, key).await?.and_then(|it| self.holder(name, &it, asked)))
        };
        in_order(keys.iter().copied().map(holder).collect()).await
    }

    /// Removes those of these entries that are dead, and returns the holders of the rest, the earliest
    /// first.
    pub(super) async fn remove_dead(
        &self,
        name: &LeaseName,
        keys: &[EntryKey],
    ) -> Result<Vec<Holder>> {
        in_order(keys.iter().map(|key| self.remove_if_dead(name, *key)).collect()).await
    }

    async fn remove_if_dead(&self, name: &LeaseName, key: EntryKey) -> Result<Option<Holder>> {
        if let Some(holder) = self.seen_alive(name, key) {
            return Ok(Some(holder));
        }
        loop {
            let asked = self.clock.now();
            let Some(seen) = self.read(name, key).await? else { return Ok(None) };
            if let Some(holder) = self.holder(name, &seen, asked) {
                return Ok(Some(holder));
            }
            match self.store.side()?.remove(&key.in_store(name), Some(seen.record.version)).await {
                Ok(true) => return Ok(None),
                // There is a new version, which is alive.
                Ok(false) => {}
                Err(Error::NotYet { ready_in, .. }) => return Ok(kept_for(name, seen, ready_in)),
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns an entry's holder, if that has lately been seen alive.
    fn seen_alive(&self, name: &LeaseName, key: EntryKey) -> Option<Holder> {
        let now = self.clock.now();
        let observed = self.observed.lock();
        let seen = observed.get(name)?.get(&key).filter(|it| now - it.seen_at < self.fresh_for)?;
        self.holder(name, seen, now).filter(|holder| !holder.looks_abandoned)
    }

    async fn read(&self, name: &LeaseName, key: EntryKey) -> Result<Option<Seen>> {
        let Some(stored) = self.store.side()?.read(&key.in_store(name)).await? else {
            return Ok(None);
        };
        let version = stored.grant;
        let timeout = stored.timeout;
        let grant = match version {
            GrantId::NEWER_FORMAT => version,
            _ if version.is_placeholder() => key.id.placeholder(),
            _ => key.id,
        };
        let occupant = Some(Occupant { grant, ..stored });
        let record = Versioned { occupant, revision: u128::from(version) as u64, version };

        let now = self.clock.now();
        let mut observed = self.observed.lock();
        let mut known = observed.remove(name).unwrap_or_default();
        let seen = Observed::after(known.remove(&key), record, now);
        known.insert(key, seen.clone());
        observed.insert(name, known, timeout, now);
        Ok(Some(seen))
    }

    fn holder(&self, name: &LeaseName, seen: &Seen, asked: Moment) -> Option<Holder> {
        seen.holder(name, asked, self.clock.now(), self.clock.wall())
    }
}

/// Returns the holder of a dead entry that the store keeps for a while yet.
fn kept_for(name: &LeaseName, seen: Seen, time: Duration) -> Option<Holder> {
    let holder = seen.record.occupant?.into_holder(name, FencingToken::new(0));
    Some(Holder { expires_in: Some(time), looks_abandoned: true, ..holder })
}

/// Awaits look-ups, a few at a time, and sorts the holders that they find by token.
async fn in_order(
    lookups: Vec<impl Future<Output = Result<Option<Holder>>>>,
) -> Result<Vec<Holder>> {
    let found: Vec<_> = stream::iter(lookups).buffered(PIPELINE).try_collect().await?;
    let mut holders: Vec<_> = found.into_iter().flatten().collect();
    holders.sort_unstable_by_key(|holder| holder.token);
    Ok(holders)
}
