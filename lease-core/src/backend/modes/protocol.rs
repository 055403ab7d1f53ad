//! The calls of a store, for grants of every mode.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::MAX_ROUNDS;
use super::entries::Entries;
use super::holding::Holdings;
use super::joining::{Claims, refusing_marker};
use super::marker::{EntryKey, Marker};
use super::markers::{Markers, NewId};
use super::own_entries::OwnEntries;
use crate::backend::claim::{Claim, Claimed, Renewal};
use crate::backend::format::Occupant;
use crate::backend::revocation::Revocation;
use crate::backend::side::SideKey;
use crate::backend::store::LeaseStore;
use crate::types::clock::Moment;
use crate::types::error::{Error, Result};
use crate::types::grant::{Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::mode::Mode;
use crate::types::names::LeaseName;
use crate::types::settings::TimeoutSettings;

/// A store, and the modes on top of it. Exclusive grants go straight to the store.
///
/// The branches for the other modes are boxed, so that they add nothing to the size of those futures.
pub(crate) struct Modes {
    pub(crate) store: Arc<dyn LeaseStore>,
    entries: Arc<Entries>,
    markers: Arc<Markers>,
    own: Arc<OwnEntries>,
    claims: Claims,
    holdings: Holdings,
}

/// What becomes of an evicted holder's entry.
#[derive(Clone, Copy)]
enum Eviction {
    /// Its placeholder replaces it.
    Graceful,
    /// It is removed.
    Forced,
}

impl Modes {
    pub(crate) fn new(
        store: Arc<dyn LeaseStore>,
        timeouts: TimeoutSettings,
        new_id: impl Fn() -> GrantId + Send + Sync + 'static,
    ) -> Self {
        let new_id: NewId = Arc::new(new_id);
        let entries = Arc::new(Entries::new(store.clone(), timeouts.heartbeat_interval()));
        let markers =
            Arc::new(Markers::new(store.clone(), entries.clone(), new_id.clone(), timeouts));
        let own = Arc::new(OwnEntries::new(store.clone(), markers.clone(), new_id.clone()));
        Self {
            claims: Claims::new(
                store.clone(),
                entries.clone(),
                markers.clone(),
                own.clone(),
                new_id,
            ),
            holdings: Holdings::new(markers.clone(), own.clone()),
            store,
            entries,
            markers,
            own,
        }
    }

    /// Does [`LeaseStore::claim`].
    pub(crate) async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        match claim.mode {
            Mode::Exclusive => self.review(claim, self.store.claim(claim).await).await,
            _ => Box::pin(self.claims.claim(claim)).await,
        }
    }

    /// Says whether the store's answer to an exclusive claim needs a [review](Self::review).
    pub(crate) fn needs_review(answer: &Result<Claimed>) -> bool {
        answer.as_ref().is_ok_and(|claimed| refusing_marker(claimed).is_some())
    }

    /// Returns the final answer to an exclusive claim, given the store's.
    pub(crate) async fn review(&self, claim: &Claim, answer: Result<Claimed>) -> Result<Claimed> {
        let claimed = answer?;
        match refusing_marker(&claimed) {
            Some(marker) => Box::pin(self.claims.review(claim, &marker, claimed)).await,
            None => Ok(claimed),
        }
    }

    /// Does [`LeaseStore::renew`]. A grant that is not exclusive comes alone.
    pub(crate) async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        match grants {
            [grant] if self.own.has(grant.id) => {
                Ok(vec![Box::pin(self.holdings.renew(grant.id, sent_at)).await?])
            }
            _ => self.store.renew(grants, sent_at).await,
        }
    }

    /// Does [`LeaseStore::release`], also for a grant that has been evicted.
    pub(crate) async fn release(&self, grant: &Grant) -> Result<bool> {
        if self.own.has(grant.id) {
            return Box::pin(self.own.remove(grant.id)).await.map(|()| true);
        }
        self.or_placeholder(grant, self.store.release(grant).await).await
    }

    /// Frees the placeholder of a grant that its release has not `found`: it may have been evicted
    /// since its last heartbeat. Once it has been found gone, no eviction can come any more.
    pub(crate) async fn or_placeholder(&self, grant: &Grant, found: Result<bool>) -> Result<bool> {
        Ok(found? || self.store.release(&grant.placeholder()).await?)
    }

    /// Does [`LeaseStore::abandon`].
    pub(crate) async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.store.abandon(name, id).await?;
        Box::pin(self.own.undo(id)).await?;
        self.tidy_after_waiter(name, id).await;
        Ok(())
    }

    /// Does [`LeaseStore::leave`].
    pub(crate) async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.store.leave(name, id).await?;
        self.tidy_after_waiter(name, id).await;
        Ok(())
    }

    async fn tidy_after_waiter(&self, name: &LeaseName, id: GrantId) {
        if id.wants_a_marker() {
            // A marker that stays expires, or the next claim removes it.
            let _ = Box::pin(self.markers.tidy_after_waiter(name)).await;
        }
    }

    /// Returns the holders that a lease's record stands for, the earliest first. A marker stands for
    /// itself if it has no live holder, or this client may not read them.
    pub(crate) async fn holders(&self, recorded: Holder) -> Result<Vec<Holder>> {
        let Some(marker) = Marker::of(&recorded) else { return Ok(vec![recorded]) };
        let read = async {
            let keys = self.entries.under(&marker).await?;
            self.entries.holders(&marker.name, &keys).await
        };
        let mut holders = match Box::pin(read).await {
            Err(Error::NotPermitted(_) | Error::Unsupported(_)) => Vec::new(),
            holders => holders?,
        };
        if holders.is_empty() {
            holders.push(recorded);
        }
        Ok(holders.into_iter().map(|holder| Holder { mode: marker.mode, ..holder }).collect())
    }

    /// Does [`LeaseStore::revoke`] for a holder that [`holders`](Self::holders) has shown.
    pub(crate) async fn revoke(&self, holder: &Holder) -> Result<bool> {
        if !has_entry(holder) {
            return self.store.revoke(&Revocation::of(holder)).await;
        }
        self.evict_entry(holder, Eviction::Graceful).await
    }

    /// Does [`LeaseStore::evict`] for such a holder, or for its placeholder.
    pub(crate) async fn evict(&self, holder: &Holder) -> Result<bool> {
        if !has_entry(holder) {
            let grant = holder.to_grant();
            return Ok(
                self.store.evict(&grant).await? || self.store.evict(&grant.placeholder()).await?
            );
        }
        if !self.evict_entry(holder, Eviction::Forced).await? {
            return Ok(false);
        }
        if let Some(marker) = self.markers.read(&holder.name).await? {
            self.markers.entry_removed(&marker).await?;
        }
        Ok(true)
    }

    /// Evicts the present version of a holder's entry, and says whether the entry was still there.
    async fn evict_entry(&self, holder: &Holder, eviction: Eviction) -> Result<bool> {
        let Some(key) = self.find_entry(holder).await? else { return Ok(false) };
        let key = key.in_store(&holder.name);
        let side = self.store.side()?;
        for _ in 0..MAX_ROUNDS {
            let Some(stored) = side.read(&key).await? else { return Ok(false) };
            let version = stored.grant;
            let is_evicted = match eviction {
                // Writing the placeholder again would only put its expiry off.
                Eviction::Graceful if version.is_placeholder() => true,
                Eviction::Graceful => {
                    let owner = stored.owner.placeholder();
                    let placeholder = Occupant { grant: version.placeholder(), owner, ..stored };
                    side.write(&key, Some(version), &placeholder).await?.is_some()
                }
                Eviction::Forced => side.remove(&key, Some(version)).await?,
            };
            if is_evicted {
                return Ok(true);
            }
        }
        Err(self.markers.contended(&holder.name))
    }

    async fn find_entry(&self, holder: &Holder) -> Result<Option<EntryKey>> {
        let keys = self.entries.list(&holder.name).await?;
        Ok(keys.into_iter().find(|key| key.id.placeholder() == holder.grant.placeholder()))
    }

    /// Removes those of these side records that are the entries of dead holders. If some only seem so,
    /// it returns how much longer they must be observed.
    pub(crate) async fn sweep(&self, keys: &[SideKey]) -> Result<Option<Duration>> {
        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for key in keys {
            by_name.entry(key.name()).or_default().extend(EntryKey::of(key));
        }
        let mut undecided_for = None;
        for (name, keys) in by_name {
            self.entries.forget_all_but(name, &keys);
            let holders = self.entries.remove_dead(name, &keys).await?;
            let doubtful = holders.iter().filter(|holder| holder.looks_abandoned);
            undecided_for = undecided_for.max(doubtful.filter_map(|it| it.expires_in).max());
        }
        Ok(undecided_for)
    }
}

/// Says whether a holder is in a side record, and not in its lease's own.
fn has_entry(holder: &Holder) -> bool {
    holder.mode != Mode::Exclusive && !holder.grant.is_marker()
}
