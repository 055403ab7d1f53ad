//! Reading, extending and removing markers.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join};
use parking_lot::Mutex;

use super::MAX_ROUNDS;
use super::busy::BusyMarkers;
use super::entries::Entries;
use super::marker::{Epoch, Marker};
use crate::backend::store::LeaseStore;
use crate::types::clock::Moment;
use crate::types::error::{Error, Result};
use crate::types::grant::{Grant, GrantId};
use crate::types::name_cache::NameCache;
use crate::types::names::LeaseName;
use crate::types::settings::{HeartbeatTimeout, TimeoutSettings};

/// Gives random ids.
pub(super) type NewId = Arc<dyn Fn() -> GrantId + Send + Sync>;

/// Why a holder needs the marker to last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Its entry is new, so a remover may have missed it.
    Joining,
    Heartbeat,
}

pub(super) struct Markers {
    store: Arc<dyn LeaseStore>,
    entries: Arc<Entries>,
    new_id: NewId,
    timeout: HeartbeatTimeout,
    /// For how long one write of a marker serves all of this client's holders under it.
    shared_for: Duration,
    /// When each marker's timeout was last known to start again.
    extended: Mutex<NameCache<(Epoch, Moment)>>,
    pub(super) busy: BusyMarkers,
}

impl Markers {
    pub(super) fn new(
        store: Arc<dyn LeaseStore>,
        entries: Arc<Entries>,
        new_id: NewId,
        timeouts: TimeoutSettings,
    ) -> Self {
        Self {
            store,
            entries,
            new_id,
            timeout: timeouts.heartbeat_timeout(),
            shared_for: timeouts.heartbeat_interval().min(timeouts.heartbeat_window()) / 2,
            extended: Mutex::new(NameCache::new()),
            busy: BusyMarkers::new(),
        }
    }

    /// Returns the lease's marker, if it has one.
    pub(super) async fn read(&self, name: &LeaseName) -> Result<Option<Marker>> {
        Ok(self.store.lookup(name).await?.as_ref().and_then(Marker::of))
    }

    /// Returns the present version of a marker, unless its epoch is over.
    async fn read_again(&self, marker: &Marker) -> Result<Option<Marker>> {
        Ok(self.read(&marker.name).await?.filter(|present| present.epoch == marker.epoch))
    }

    /// Writes `marker` in place of the grant that has its version. If that was there, it returns the
    /// new version.
    pub(super) async fn write(&self, marker: Marker) -> Result<Option<Marker>> {
        let successor = marker.to_occupant((self.new_id)());
        let side = self.store.side()?;
        let is_written = side.replace_grant(&marker.name, marker.version, &successor).await?;
        Ok(is_written.then_some(Marker { version: successor.grant, ..marker }))
    }

    /// Returns a flagged version of a marker, unless this one had to be written and was outdated.
    pub(super) async fn flag(&self, marker: Marker) -> Result<Option<Marker>> {
        match marker.is_flagged {
            true => Ok(Some(marker)),
            false => self.write(Marker { is_flagged: true, ..marker }).await,
        }
    }

    /// Makes a marker last for this client's timeout from about `sent_at`, and returns the exact
    /// moment. It returns `None` if the epoch is over.
    ///
    /// The caller must have written its entry since `sent_at`, so that no read here is older.
    pub(super) async fn extend(
        &self,
        known: &Marker,
        purpose: Purpose,
        sent_at: Moment,
    ) -> Result<Option<Moment>> {
        let mut versions = HashSet::new();
        for _ in 0..MAX_ROUNDS {
            let Some(present) = self.read_again(known).await? else { return Ok(None) };
            versions.insert(present.version);
            let is_flagged = present.is_flagged && purpose == Purpose::Heartbeat;
            let timeout = present.timeout.max(self.timeout);
            let is_as_needed = present.is_flagged == is_flagged && present.timeout == timeout;
            if let Some(moment) = self.recently_extended(known, sent_at).filter(|_| is_as_needed) {
                return Ok(Some(moment));
            }
            // The second version was written after the first was read, and the write of the third
            // began after that. It is as good as our own, so a crowd costs nobody over two conflicts.
            let is_extended = is_as_needed && versions.len() >= 3;
            let next = Marker { is_flagged, timeout, ..present };
            if is_extended || self.write(next).await?.is_some() {
                self.extended.lock().insert(&known.name, (known.epoch, sent_at), timeout, sent_at);
                return Ok(Some(sent_at));
            }
        }
        Err(self.contended(&known.name))
    }

    fn recently_extended(&self, marker: &Marker, sent_at: Moment) -> Option<Moment> {
        let (epoch, moment) = *self.extended.lock().get(&marker.name)?;
        (epoch == marker.epoch && sent_at - moment < self.shared_for).then_some(moment.min(sent_at))
    }

    /// Follows the removal of an entry. It frees the lease if nobody needs the marker any more, and
    /// otherwise tells the first waiter of a free permit.
    pub(super) async fn entry_removed(&self, marker: &Marker) -> Result<()> {
        let read_if_a_semaphore = async {
            match marker.mode.limit() {
                Some(_) => self.read_again(marker).await,
                None => Ok(None),
            }
        };
        let (entries, present) =
            try_join(self.entries.count_under(marker), read_if_a_semaphore).await?;
        self.busy.saw_entries(&marker.name, entries);
        if entries == 0 && !self.is_waited_for(marker).await? {
            return self.remove_if_empty(marker, present).await;
        }
        // A waiter who finds no permit flags the marker, and then looks again. So one who is not seen
        // here will find the permit by itself. Any write wakes it, even one that beats this one.
        if let Some(present) = present.filter(|present| present.is_flagged)
            && self.store.side()?.has_waiters(&marker.name).await?
        {
            self.write(present).await?;
        }
        Ok(())
    }

    /// Follows a waiter's leaving of the queue. A marker may have been kept for it.
    pub(super) async fn tidy_after_waiter(&self, name: &LeaseName) -> Result<()> {
        match self.read(name).await? {
            Some(marker) => self.entry_removed(&marker).await,
            None => Ok(()),
        }
    }

    /// Says whether the first waiter is about to join, so that a new epoch would be wasted work.
    async fn is_waited_for(&self, marker: &Marker) -> Result<bool> {
        // Kept for a waiter that has died, it would keep a writer of release 0.1.0 out for ever.
        if marker.timeout.finite().is_none() {
            return Ok(false);
        }
        let first = self.store.side()?.first_waiters(&marker.name, 1).await?;
        Ok(first.iter().any(|id| marker.suits(*id)))
    }

    /// Frees the lease, unless its epoch has an entry or is over. A version that was `just_read` saves
    /// the first read.
    pub(super) async fn remove_if_empty(
        &self,
        known: &Marker,
        mut just_read: Option<Marker>,
    ) -> Result<()> {
        let name = &known.name;
        for _ in 0..MAX_ROUNDS {
            let present = match just_read.take() {
                Some(present) => Some(present),
                None => self.read_again(known).await?,
            };
            let Some(present) = present else { return Ok(()) };
            let Some(present) = self.flag(present).await? else { continue };
            let keys = self.entries.list(name).await?;
            if keys.iter().any(|key| key.epoch == known.epoch) {
                return Ok(());
            }
            let grant = Grant { name: name.clone(), id: present.version, token: present.token };
            if self.store.release(&grant).await? {
                self.extended.lock().remove(name);
                // These were listed while the marker stood, so they are of earlier epochs. Any that
                // stays is left to a sweep.
                let side = self.store.side()?;
                let keys: Vec<_> = keys.iter().map(|key| key.in_store(name)).collect();
                join_all(keys.iter().map(|key| side.remove(key, None))).await;
                return Ok(());
            }
        }
        Err(self.contended(name))
    }

    pub(super) fn contended(&self, name: &LeaseName) -> Error {
        let store = self.store.describe();
        Error::Unavailable(format!("the holders of {name:?} in {store} keep changing").into())
    }
}
