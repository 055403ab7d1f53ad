//! The entries of this client's own holders: writing, renewing and removing them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::MAX_ROUNDS;
use super::marker::{EntryKey, Marker};
use super::markers::{Markers, NewId};
use crate::backend::claim::Claim;
use crate::backend::format::Occupant;
use crate::backend::side::SideKey;
use crate::backend::store::LeaseStore;
use crate::types::error::Result;
use crate::types::grant::{FencingToken, Grant, GrantId};
use crate::types::names::OwnerName;

/// An entry, from just before its first write until it is gone.
#[derive(Clone)]
struct OwnEntry {
    key: SideKey,
    /// As it was last written.
    occupant: Occupant,
    /// As it was before the entry.
    marker: Marker,
}

/// What a write of an entry has found.
pub(super) enum Found {
    Entry,
    /// With the owner name in that.
    Placeholder(OwnerName),
    Nothing,
}

/// The entries, by the id of their claims.
pub(super) struct OwnEntries {
    store: Arc<dyn LeaseStore>,
    markers: Arc<Markers>,
    new_id: NewId,
    entries: Mutex<HashMap<GrantId, OwnEntry>>,
}

impl OwnEntries {
    pub(super) fn new(store: Arc<dyn LeaseStore>, markers: Arc<Markers>, new_id: NewId) -> Self {
        Self { store, markers, new_id, entries: Mutex::default() }
    }

    /// Says whether the claim with this id has an entry, or may have.
    pub(super) fn has(&self, id: GrantId) -> bool {
        self.entries.lock().contains_key(&id)
    }

    /// Returns the marker under which that entry was made.
    pub(super) fn marker(&self, id: GrantId) -> Option<Marker> {
        self.entries.lock().get(&id).map(|entry| entry.marker.clone())
    }

    /// Makes the claim's entry, and returns its token. Whatever else comes of it,
    /// [`remove`](Self::remove) must follow.
    pub(super) async fn add(&self, claim: &Claim, marker: &Marker) -> Result<Option<FencingToken>> {
        let key = EntryKey { epoch: marker.epoch, id: (self.new_id)() }.in_store(&claim.name);
        let now = Some(self.store.clock().wall());
        let ours = Occupant {
            grant: (self.new_id)(),
            since: now,
            last_heartbeat: now,
            ..Occupant::new(claim)
        };
        // Nothing can stop this write from arriving after its claim was given up, so it must expire.
        let first =
            Occupant { timeout: Some(ours.timeout.finite_or_default()).into(), ..ours.clone() };
        let entry = OwnEntry { key: key.clone(), occupant: ours, marker: marker.clone() };
        self.entries.lock().insert(claim.id, entry);

        let Some(token) = self.store.side()?.write(&key, None, &first).await? else {
            return Ok(None);
        };
        self.update(claim.id, |occupant| occupant.token = Some(token));
        let has_its_timeout =
            first.timeout == claim.timeout || matches!(self.renew(claim.id).await?, Found::Entry);
        Ok(has_its_timeout.then_some(token))
    }

    /// Writes a new version of an entry, unless it is gone or evicted.
    pub(super) async fn renew(&self, id: GrantId) -> Result<Found> {
        let Some(OwnEntry { key, occupant, .. }) = self.get(id) else { return Ok(Found::Nothing) };
        let side = self.store.side()?;
        let last_heartbeat = Some(self.store.clock().wall());
        let mut version = occupant.grant;
        for _ in 0..MAX_ROUNDS {
            let next = Occupant { grant: (self.new_id)(), last_heartbeat, ..occupant.clone() };
            if side.write(&key, Some(version), &next).await?.is_some() {
                self.update(id, |occupant| occupant.grant = next.grant);
                return Ok(Found::Entry);
            }
            match side.read(&key).await? {
                Some(stored) if stored.grant.is_placeholder() => {
                    return Ok(Found::Placeholder(stored.owner));
                }
                // It is a write of our own, whose answer was lost.
                Some(stored) if stored.token == occupant.token => version = stored.grant,
                _ => return Ok(Found::Nothing),
            }
        }
        Err(self.markers.contended(key.name()))
    }

    /// Says whether the store still has a new entry. If it does, it has forgotten no earlier write, so
    /// what was read since the entry's write can be trusted.
    pub(super) async fn is_remembered(&self, id: GrantId) -> Result<bool> {
        let side = self.store.side()?;
        match self.get(id) {
            Some(entry) if side.may_forget() => Ok(side.read(&entry.key).await?.is_some()),
            entry => Ok(entry.is_some()),
        }
    }

    /// Asks a store that may have forgotten an entry or its marker to write them back, and says whether
    /// it has.
    pub(super) async fn restore(&self, id: GrantId) -> Result<bool> {
        let Some(OwnEntry { key, occupant, marker }) = self.get(id) else { return Ok(false) };
        let timeout = marker.timeout.max(occupant.timeout);
        let marker = Marker { timeout, is_flagged: false, ..marker }.to_occupant((self.new_id)());
        self.store.side()?.restore(&key, &occupant, &marker).await
    }

    /// Removes the entry of the claim with this id, if it may have one, and the marker with the last.
    pub(super) async fn remove(&self, id: GrantId) -> Result<()> {
        let Some(OwnEntry { key, marker, .. }) = self.get(id) else { return Ok(()) };
        self.store.side()?.remove(&key, None).await?;
        self.markers.entry_removed(&marker).await?;
        self.forget(id);
        Ok(())
    }

    /// Does the same for a claim that has failed. If that was to begin an epoch, it may still have its
    /// exclusive grant. That goes first, so that no marker can take its place later.
    pub(super) async fn undo(&self, id: GrantId) -> Result<()> {
        if let Some(marker) = self.marker(id).filter(|marker| marker.version == id) {
            let grant = Grant { name: marker.name, id, token: marker.token };
            if !self.store.release(&grant).await? {
                self.store.release(&grant.placeholder()).await?;
            }
        }
        self.remove(id).await
    }

    /// Forgets an entry, which is left to expire.
    pub(super) fn forget(&self, id: GrantId) {
        self.entries.lock().remove(&id);
    }

    fn get(&self, id: GrantId) -> Option<OwnEntry> {
        self.entries.lock().get(&id).cloned()
    }

    fn update(&self, id: GrantId, change: impl FnOnce(&mut Occupant)) {
        if let Some(entry) = self.entries.lock().get_mut(&id) {
            change(&mut entry.occupant);
        }
    }
}
