//! Claims that share a name, take a permit, or find the name held in such a mode.
//!
//! All modes wait in the lease's one queue. A waiter joins a marker only if that keeps nobody ahead of it
//! waiting, so those who share do not starve one who wants the name alone.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select, try_join};

use super::MAX_ROUNDS;
use super::entries::{Entries, is_large};
use super::marker::{EntryKey, Epoch, Marker};
use super::markers::{Markers, NewId, Purpose};
use super::own_entries::OwnEntries;
use crate::backend::claim::{Claim, Claimed, Queued};
use crate::backend::store::LeaseStore;
use crate::types::error::{Error, Result};
use crate::types::grant::FencingToken;
use crate::types::holder::Holder;
use crate::types::mode::Mode;

/// A newcomer looks at no more waiters than this. Behind a longer queue, it takes its place.
const MOST_PASSED: usize = 256;

/// What has come of a try under a marker.
enum Tried {
    Granted(Claimed),
    /// By this holder, whose going would be the one to let the claim in.
    Refused(Holder),
    /// The marker is gone, or the claim has lost a race.
    Again,
}

pub(super) struct Claims {
    store: Arc<dyn LeaseStore>,
    entries: Arc<Entries>,
    markers: Arc<Markers>,
    own: Arc<OwnEntries>,
    new_id: NewId,
}

/// Returns the marker that has refused a claim, if one has.
pub(super) fn refusing_marker(claimed: &Claimed) -> Option<Marker> {
    match claimed {
        Claimed::Taken(holder) => Marker::of(holder),
        Claimed::Queued(queued) => Marker::of(queued.holder.as_ref()?),
        Claimed::Granted { .. } | Claimed::HandedOver { .. } => None,
    }
}

fn is_behind_a_waiter(refusal: &Claimed) -> bool {
    matches!(refusal, Claimed::Queued(queued) if queued.behind.is_some())
}

fn has_another_limit(claim: &Claim, marker: &Marker) -> bool {
    claim.mode.limit().zip(marker.mode.limit()).is_some_and(|(ours, theirs)| ours != theirs)
}

/// Puts `holder` in a refusal, in place of the marker.
fn refused_by(refusal: Claimed, holder: Holder) -> Claimed {
    match refusal {
        Claimed::Queued(queued) => Queued { holder: Some(holder), ..*queued }.into(),
        _ => Claimed::Taken(Box::new(holder)),
    }
}

/// Makes a refusal ask a waiter in the queue to claim again, without waiting for a hint.
fn retrying_at_once(refusal: Claimed) -> Claimed {
    match refusal {
        Claimed::Queued(queued) => queued.retrying_in(Some(Duration::ZERO)).into(),
        refusal => refusal,
    }
}

/// Orders holders by how soon they may turn out to be dead. The order stays the same from look to look.
fn liveness(holder: &&Holder) -> (bool, Duration, FencingToken) {
    (!holder.looks_abandoned, holder.timeout.finite().unwrap_or(Duration::MAX), holder.token)
}

/// Returns a refusal by `holder`, which asks for another look when any of `holders` may expire.
///
/// It has the marker's token. The entry of a joiner that comes too late may be above the next grant's.
fn refused_under(marker: &Marker, holder: &Holder, holders: &[Holder]) -> Tried {
    let expires_in = holders.iter().filter_map(|holder| holder.expires_in).min();
    Tried::Refused(Holder {
        mode: marker.mode,
        token: marker.token,
        timeout: marker.timeout,
        expires_in,
        ..holder.clone()
    })
}

impl Claims {
    pub(super) fn new(
        store: Arc<dyn LeaseStore>,
        entries: Arc<Entries>,
        markers: Arc<Markers>,
        own: Arc<OwnEntries>,
        new_id: NewId,
    ) -> Self {
        Self { store, entries, markers, own, new_id }
    }

    /// Looks behind the marker that has refused an exclusive claim. Its holders may all be dead, long
    /// before it expires.
    pub(super) async fn review(
        &self,
        claim: &Claim,
        marker: &Marker,
        refusal: Claimed,
    ) -> Result<Claimed> {
        if is_behind_a_waiter(&refusal) || claim.replaces.is_some() {
            return Ok(refusal);
        }
        match (self.wait_for_all(claim, marker).await, refusal) {
            (Ok(Tried::Refused(holder)), refusal) => Ok(refused_by(refusal, holder)),
            (Ok(_), queued @ Claimed::Queued(_)) => Ok(retrying_at_once(queued)),
            (Ok(_), _) => self.store.claim(claim).await,
            // An exclusive claim needs no right to side records. It can wait for the marker's end.
            (Err(_), refusal) => Ok(refusal),
        }
    }

    /// Shares the name or takes a permit, or says why not.
    pub(super) async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        self.store.side()?;
        let error = match self.keep_trying(claim).await {
            Err(error) if !error.is_in_doubt() => error,
            result => return result,
        };
        // The error promises that nothing is left. A client that lacks a right has written no entry.
        match self.own.undo(claim.id).await {
            Err(failure) if failure.is_in_doubt() => return Err(failure),
            _ => self.own.forget(claim.id),
        }
        if claim.entry_timeout.is_some() {
            self.store.leave(&claim.name, claim.id).await?;
            // A marker that stays expires, or the next claim removes it.
            let _ = self.markers.tidy_after_waiter(&claim.name).await;
        }
        Err(error)
    }

    async fn keep_trying(&self, claim: &Claim) -> Result<Claimed> {
        // A waiter's last claim may have broken off half-way.
        self.own.undo(claim.id).await?;
        if let Some(granted) = self.join_at_once(claim).await? {
            return Ok(granted);
        }
        for _ in 0..MAX_ROUNDS {
            let (claimed, listed) = self.claim_and_list(claim).await?;
            let answer = match claimed {
                Claimed::Granted { token, .. } | Claimed::HandedOver { token, .. } => {
                    self.begin_epoch(claim, token).await?
                }
                refusal => self.join_in_turn(claim, refusal, listed).await?,
            };
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
        Err(self.markers.contended(&claim.name))
    }

    /// Sends a claim. For a waiter whose turn for a permit may have come, it lists the entries meanwhile.
    async fn claim_and_list(&self, claim: &Claim) -> Result<(Claimed, Option<Vec<EntryKey>>)> {
        let claiming = self.store.claim(claim);
        if claim.mode.limit().is_none() || is_large(claim.mode) || !claim.is_repeated {
            return Ok((claiming.await?, None));
        }
        // After a failure they are listed again, if that turns out to be needed.
        let listing = pin!(async { self.entries.list(&claim.name).await.ok() });
        match select(claiming, listing).await {
            Either::Left((Ok(queued @ Claimed::Queued(_)), listing)) => Ok((queued, listing.await)),
            // A grant must wait for nothing. If this call were dropped now, nobody would undo it.
            Either::Left((answer, _)) => Ok((answer?, None)),
            Either::Right((listed, claiming)) => Ok((claiming.await?, listed)),
        }
    }

    /// Spares a new waiter the queue, if the name is held in its mode and nobody needs to go first.
    async fn join_at_once(&self, claim: &Claim) -> Result<Option<Claimed>> {
        if claim.entry_timeout.is_none() || claim.is_repeated {
            return Ok(None);
        }
        if let Some(granted) = self.share_if_busy(claim).await? {
            return Ok(Some(granted));
        }
        if let Some(marker) = self.markers.read(&claim.name).await?
            && marker.mode == claim.mode
            && let Some(passed) = self.waiters_to_pass(&marker).await?
            && let Tried::Granted(granted) = self.join(claim, &marker, passed, None).await?
        {
            // A wrong guess at a semaphore would take a waiter's permit for a moment.
            if marker.mode == Mode::Shared {
                self.markers.busy.joined(marker, claim.sent_at);
            }
            return Ok(Some(granted));
        }
        Ok(None)
    }

    /// Joins the marker of a busy name without a first read, and withdraws if somebody must go first.
    async fn share_if_busy(&self, claim: &Claim) -> Result<Option<Claimed>> {
        let busy = self.markers.busy.take(&claim.name);
        let Some(marker) = busy.filter(|marker| marker.mode == claim.mode) else { return Ok(None) };
        let Tried::Granted(granted) = self.join(claim, &marker, 0, None).await? else {
            return Ok(None);
        };
        // The join has looked the lease up, so this is no older than the claim.
        if self.waiters_to_pass(&marker).await?.is_none() {
            self.own.remove(claim.id).await?;
            return Ok(None);
        }
        self.markers.busy.joined(marker, claim.sent_at);
        Ok(Some(granted))
    }

    /// Returns how many waiters there are, if they all want to join the marker and could. They lose nothing
    /// by a newcomer who leaves them room. Without this, a queue on a busy name would never dissolve.
    async fn waiters_to_pass(&self, marker: &Marker) -> Result<Option<usize>> {
        let most = marker.mode.limit().map_or(MOST_PASSED, |limit| MOST_PASSED.min(limit - 1));
        let waiters = self.store.side()?.first_waiters(&marker.name, most + 1).await?;
        let may_pass = waiters.len() <= most && waiters.iter().all(|id| marker.suits(*id));
        Ok(may_pass.then_some(waiters.len()))
    }

    /// Turns the claim's exclusive grant into a marker. `None` asks for another round.
    async fn begin_epoch(&self, claim: &Claim, token: FencingToken) -> Result<Option<Claimed>> {
        let marker = Marker {
            name: claim.name.clone(),
            version: claim.id,
            mode: claim.mode,
            epoch: Epoch::new((self.new_id)()),
            // That saves a write, if nobody else joins.
            is_flagged: true,
            token,
            timeout: claim.timeout,
        };
        if let Some(token) = self.own.add(claim, &marker).await?
            && self.markers.write(marker).await?.is_some()
        {
            return Ok(Some(Claimed::Granted { token, counted_from: claim.sent_at }));
        }
        self.own.undo(claim.id).await?;
        Ok(None)
    }

    /// Answers a claim that the store has refused. `None` asks for another round.
    async fn join_in_turn(
        &self,
        claim: &Claim,
        refusal: Claimed,
        listed: Option<Vec<EntryKey>>,
    ) -> Result<Option<Claimed>> {
        let Some(marker) = refusing_marker(&refusal) else { return Ok(Some(refusal)) };
        if is_behind_a_waiter(&refusal) && !has_another_limit(claim, &marker) {
            return Ok(Some(refusal));
        }
        let tried = match marker.mode == claim.mode {
            true => self.join(claim, &marker, 0, listed).await?,
            false => self.wait_for_all(claim, &marker).await?,
        };
        let is_queued = matches!(refusal, Claimed::Queued(_));
        match tried {
            Tried::Granted(granted) => {
                if is_queued {
                    self.store.leave_as_holder(&claim.name, claim.id).await?;
                }
                Ok(Some(granted))
            }
            // Without the flag, no release would wake it.
            Tried::Refused(holder)
                if is_queued && marker.mode == claim.mode && !marker.is_flagged =>
            {
                if self.markers.flag(marker).await?.is_some() {
                    return Ok(None);
                }
                // Heartbeats may beat every round, and a claim that failed would cost it its place.
                Ok(Some(retrying_at_once(refused_by(refusal, holder))))
            }
            Tried::Refused(holder) => Ok(Some(refused_by(refusal, holder))),
            Tried::Again => Ok(None),
        }
    }

    /// Becomes a holder under a marker of the claim's own mode, if that leaves room for the waiters that it
    /// has `passed`. An earlier listing that shows room saves the first count. Only the second, after the
    /// entry's write, decides.
    async fn join(
        &self,
        claim: &Claim,
        marker: &Marker,
        passed: usize,
        listed: Option<Vec<EntryKey>>,
    ) -> Result<Tried> {
        let limit = marker.mode.limit().map(|limit| limit - passed);
        let had_room = listed.zip(limit).is_some_and(|(keys, limit)| keys.len() < limit);
        if !had_room {
            let holders = self.holders_if_full(marker, limit, None).await?;
            if let Some(holder) = holders.iter().min_by_key(liveness) {
                return Ok(refused_under(marker, holder, &holders));
            }
        }
        if let Some(token) = self.own.add(claim, marker).await? {
            let extend = self.markers.extend(marker, Purpose::Joining, claim.sent_at);
            let count = self.holders_if_full(marker, limit, Some(token));
            let (extended, earlier) = try_join(extend, count).await?;
            if let Some(counted_from) = extended.filter(|_| earlier.is_empty())
                && self.own.is_remembered(claim.id).await?
            {
                return Ok(Tried::Granted(Claimed::Granted { token, counted_from }));
            }
        }
        self.own.remove(claim.id).await?;
        Ok(Tried::Again)
    }

    /// Returns the holders of a semaphore if there are `limit` of them, and otherwise none. For a joiner
    /// that has written its entry, only those count that are before its `own` token.
    async fn holders_if_full(
        &self,
        marker: &Marker,
        limit: Option<usize>,
        own: Option<FencingToken>,
    ) -> Result<Vec<Holder>> {
        let Some(limit) = limit else { return Ok(Vec::new()) };
        let has_room = match own {
            _ if !is_large(marker.mode) => false,
            Some(own) => self.entries.is_within(marker, limit, own).await?,
            None => self.entries.seem_fewer_than(marker, limit).await?,
        };
        if has_room {
            return Ok(Vec::new());
        }
        let keys = self.entries.under(marker).await?;
        if keys.len() < limit + usize::from(own.is_some()) {
            return Ok(Vec::new());
        }
        let mut holders = self.entries.remove_dead(&marker.name, &keys).await?;
        holders.retain(|holder| own.is_none_or(|own| holder.token < own));
        Ok(if holders.len() < limit { Vec::new() } else { holders })
    }

    /// Refuses a claim of another mode than the marker's, or removes a marker with no live holder.
    async fn wait_for_all(&self, claim: &Claim, marker: &Marker) -> Result<Tried> {
        let keys = self.entries.under(marker).await?;
        let holders = self.entries.remove_dead(&marker.name, &keys).await?;
        let Some(holder) = holders.iter().max_by_key(liveness) else {
            self.markers.remove_if_empty(marker, Some(marker.clone())).await?;
            return Ok(Tried::Again);
        };
        if has_another_limit(claim, marker) && !holder.looks_abandoned {
            let problem = format!(
                "lease {:?} is held with {}, so it cannot be taken with {}; all holders must agree",
                claim.name, marker.mode, claim.mode
            );
            return Err(Error::InvalidInput(problem.into()));
        }
        Ok(refused_under(marker, holder, &holders))
    }
}
