//! Taking a lease, at once or in turn.
//!
//! A waiter that finds the lease free must know whether others are ahead, and a client with no rival
//! must not pay a request for that. Some stores show the number of entries with the record. On the
//! others, a waiter that comes first in the queue rewrites the record unchanged. So a client that has
//! found no queue, and has been the record's only writer since, knows that there still is none.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join;
use parking_lot::Mutex;

use super::holders::Holders;
use super::own_session::OwnSession;
use super::queue::{Queues, Standing};
use super::queue_roles::Role;
use super::records::{MAX_ROUNDS, Record, Records, Seen};
use super::session_id::SessionLink;
use super::store::RecordStore;
use super::versioned::Versioned;
use crate::backend::claim::{Claim, Claimed, Queued};
use crate::backend::format::Occupant;
use crate::types::clock::Moment;
use crate::types::error::{Error, Result};
use crate::types::grant::{FencingToken, GrantId};
use crate::types::holder::Holder;
use crate::types::names::LeaseName;
use crate::types::settings::HeartbeatTimeout;

/// How long after a record was seen a claim relies on it without a read.
const FRESH: Duration = Duration::from_secs(10);

/// The wait after a conflict, or after a lost record unless the engine knows of a holder to wait for.
const MOMENTARY: Duration = Duration::from_millis(1);

/// How often a waiter swaps and conflicts before it joins the queue.
const ROUNDS_BEFORE_JOINING: usize = 3;

/// After this many releases a client lists the queue again. It may be writing so often that no
/// waiter's rewrite can get in between.
const RELEASES_PER_LISTING: u32 = 32;

pub(super) struct Claims<S: RecordStore> {
    records: Arc<Records<S>>,
    queues: Arc<Queues<S>>,
    holders: Arc<Holders<S>>,
    session: Option<Arc<OwnSession<S::Version>>>,
    /// Claims with a swap unanswered, and the revision that each expects.
    in_doubt: Mutex<HashMap<GrantId, Option<u64>>>,
}

impl<S: RecordStore> Claims<S> {
    pub(super) fn new(
        records: Arc<Records<S>>,
        queues: Arc<Queues<S>>,
        holders: Arc<Holders<S>>,
        session: Option<Arc<OwnSession<S::Version>>>,
    ) -> Self {
        Self { records, queues, holders, session, in_doubt: Mutex::default() }
    }

    /// Takes the lease if it is free, whoever waits for it.
    pub(super) async fn at_once(&self, claim: &Claim) -> Result<Claimed> {
        let name = &claim.name;
        let mut known = self.seen_free(claim);
        for _ in 0..MAX_ROUNDS {
            let asked = self.records.clock.now();
            // Each round judges afresh: after a conflict, a record that was free may not be.
            let seen = match known.take() {
                Some(seen) => Some(seen),
                None => self.records.read(name).await?,
            };
            if let Some(holder) = self.rival(claim, seen.as_ref(), asked).await? {
                return Ok(Claimed::Taken(Box::new(holder)));
            }
            if let Some(granted) = self.take(claim, seen.as_ref()).await? {
                return Ok(granted);
            }
        }
        Err(self.records.contended(name))
    }

    /// Takes the lease if it is this waiter's turn, and otherwise keeps its entry in the queue.
    pub(super) async fn in_turn(&self, claim: &Claim) -> Result<Claimed> {
        if let Some(handed_over) = self.accept(claim, self.records.last(&claim.name).as_ref()) {
            return Ok(handed_over);
        }
        if let Some(granted) = self.take_if_seen_free(claim).await? {
            return Ok(granted);
        }
        for _ in 0..MAX_ROUNDS {
            if !self.queues.keep_entry(claim).await? {
                if let Some(granted) = self.take_unless_contended(claim).await? {
                    return Ok(granted);
                }
                if !self.queues.join(claim).await? {
                    self.records.read(&claim.name).await?;
                    continue;
                }
            }
            if let Some(claimed) = self.look_from_the_queue(claim).await? {
                return Ok(claimed);
            }
        }
        Err(self.records.contended(&claim.name))
    }

    async fn take_unless_contended(&self, claim: &Claim) -> Result<Option<Claimed>> {
        let has_entries = |seen: &Seen<S>| self.records.shows_entries(&seen.record);
        let mut known =
            self.fresh(claim).filter(|seen| seen.record.occupant.is_none() || has_entries(seen));
        for _ in 0..ROUNDS_BEFORE_JOINING {
            let asked = self.records.clock.now();
            let seen = match known.take() {
                Some(seen) => Some(seen),
                None => self.records.read(&claim.name).await?,
            };
            if let Some(seen) = &seen
                && (has_entries(seen)
                    || self.rival(claim, Some(seen), asked).await?.is_some()
                    || self.has_uncounted_entries(&claim.name, &seen.record).await?)
            {
                return Ok(None);
            }
            if let Some(granted) = self.take(claim, seen.as_ref()).await? {
                return Ok(Some(granted));
            }
        }
        Ok(None)
    }

    async fn has_uncounted_entries(&self, name: &LeaseName, record: &Record<S>) -> Result<bool> {
        let releases = self.records.releases_with_no_queue(name, record);
        if self.records.count_entries(record).is_some()
            || releases.is_some_and(|it| it < RELEASES_PER_LISTING)
        {
            return Ok(false);
        }
        let is_empty = self.queues.list(name).await?.is_empty();
        if is_empty {
            self.records.saw_no_queue(name, record);
        }
        Ok(!is_empty)
    }

    /// Answers the claim of a waiter that has an entry. `None` asks for another round.
    async fn look_from_the_queue(&self, claim: &Claim) -> Result<Option<Claimed>> {
        let name = &claim.name;
        let asked = self.records.clock.now();
        let was_first = self.queues.is_first(claim);
        let (listed, seen) =
            try_join(self.queues.list_if_needed(claim), self.records.read(name)).await?;
        if let Some(handed_over) = self.accept(claim, seen.as_ref()) {
            return Ok(Some(handed_over));
        }
        if seen.as_ref().is_some_and(|seen| seen.record.has_grant(claim.id)) {
            return self.take_from_the_queue(claim, seen.as_ref()).await;
        }
        match self.queues.standing(claim, listed).await? {
            Standing::Lost => Ok(None),
            Standing::Behind { ahead, expires_in } => {
                let holder = match &seen {
                    Some(seen) => self.holders.as_recorded(name, seen, asked).await?,
                    None => None,
                };
                Ok(self.refuse(claim, seen.as_ref(), holder, Some(ahead.id), expires_in))
            }
            Standing::First => {
                self.queues.roles.set(name, claim.id, Role::First);
                let holder = self.rival(claim, seen.as_ref(), asked).await?;
                let Some((holder, seen)) = holder.zip(seen.as_ref()) else {
                    return self.take_from_the_queue(claim, seen.as_ref()).await;
                };
                // The watch reports on the record only from now on, so the waiter must look again. One
                // that may join the holders tries that first.
                let may_join = claim.id.wants_a_marker() && holder.grant.is_marker();
                let is_ready_to_sleep = match was_first {
                    true => self.make_known(claim, seen, &holder).await?,
                    false if may_join => false,
                    false => return Ok(None),
                };
                let retry_in = (!is_ready_to_sleep).then_some(MOMENTARY);
                Ok(self.refuse(claim, Some(seen), Some(holder), None, retry_in))
            }
        }
    }

    /// Makes sure that the holder will list the queue before it claims again. It says whether that
    /// is done, or not needed.
    async fn make_known(&self, claim: &Claim, seen: &Seen<S>, holder: &Holder) -> Result<bool> {
        // For other contenders a rewrite starts the TTL again, so a dead holder's record gets none.
        let is_needless = self.records.count_entries(&seen.record).is_some()
            || self.queues.has_touched_the_record(claim.id)
            || holder.looks_abandoned
            || holder.has_newer_format()
            || holder.grant.is_placeholder();
        if is_needless {
            return Ok(true);
        }
        let is_touched = self.records.touch(&claim.name, seen).await?;
        if is_touched {
            self.queues.touched_the_record(claim.id);
        }
        Ok(is_touched)
    }

    fn refuse(
        &self,
        claim: &Claim,
        seen: Option<&Seen<S>>,
        holder: Option<Holder>,
        behind: Option<GrantId>,
        retry_in: Option<Duration>,
    ) -> Option<Claimed> {
        let renewed_at = self.queues.refused(claim.id, seen.map_or(0, |it| it.record.revision))?;
        Some(Queued::new(holder, behind, renewed_at).retrying_in(retry_in).into())
    }

    /// Returns the grant that a release has written for this waiter, if it can be used as it is.
    fn accept(&self, claim: &Claim, seen: Option<&Seen<S>>) -> Option<Claimed> {
        let record = &seen?.record;
        // A grant that is to live by a session must be written as such.
        if !record.has_grant(claim.id)
            || !self.holders.is_handed_over(record)
            || self.session.is_some()
        {
            return None;
        }
        let refusal = self.queues.last_refusal(claim.id)?;
        let handed_over = refusal.accept(claim, FencingToken::new(record.revision))?;
        self.queues.served(claim);
        Some(handed_over)
    }

    async fn take_from_the_queue(
        &self,
        claim: &Claim,
        seen: Option<&Seen<S>>,
    ) -> Result<Option<Claimed>> {
        let Some(granted) = self.take(claim, seen).await? else {
            let retry =
                |renewed_at| Queued::new(None, None, renewed_at).retrying_in(Some(MOMENTARY));
            return Ok(self.queues.renewed_at(claim.id).map(|it| retry(it).into()));
        };
        self.leave_the_queue(claim).await;
        Ok(Some(granted))
    }

    /// Takes the lease without a read, if the watch has shown its first waiter that it is free.
    async fn take_if_seen_free(&self, claim: &Claim) -> Result<Option<Claimed>> {
        // An entry that is due for its renewal may have been removed.
        let is_recent = |renewed_at| !claim.must_renew_entry(renewed_at);
        if !self.queues.renewed_at(claim.id).is_some_and(is_recent) || !self.queues.is_first(claim)
        {
            return Ok(None);
        }
        let Some(free) = self.seen_free(claim) else { return Ok(None) };
        let granted = self.take(claim, Some(&free)).await?;
        if granted.is_some() {
            self.leave_the_queue(claim).await;
        }
        Ok(granted)
    }

    async fn leave_the_queue(&self, claim: &Claim) {
        self.queues.served(claim);
        self.queues.tidy(&claim.name, claim.id).await;
    }

    /// Returns the holder that keeps this claim out.
    async fn rival(
        &self,
        claim: &Claim,
        seen: Option<&Seen<S>>,
        asked: Moment,
    ) -> Result<Option<Holder>> {
        let Some(seen) = seen.filter(|seen| !seen.record.has_grant(claim.id)) else {
            return Ok(None);
        };
        let holder = self.holders.of(&claim.name, seen, asked).await?;
        Ok(holder.filter(|holder| Some(holder.grant) != claim.replaces))
    }

    /// Swaps a record that has no rival in it for the claim's. It returns `None` after a conflict.
    ///
    /// The claim's own grant is swapped like any other. It can be there if the client repeats
    /// requests, or from a waiter's earlier claim, and its timeout must start again.
    async fn take(&self, claim: &Claim, seen: Option<&Seen<S>>) -> Result<Option<Claimed>> {
        let name = &claim.name;
        let expected = seen.map(|seen| &seen.record);
        let lost_at = || self.records.observed.lock().lost_at(name);
        match expected {
            // A write would cover the loss up for the other waiters.
            None if lost_at().is_some_and(|at| at >= claim.sent_at) => {
                let store = self.records.store.describe();
                let detail = format!("{store} has lost the record of {name:?}");
                return Err(Error::NotYet { detail: detail.into(), ready_in: MOMENTARY });
            }
            Some(record) if !self.may_swap(claim, record).await? => return Ok(None),
            _ => {}
        }
        let mut ours = Occupant::new(claim);
        ours.last_heartbeat = ours.since;
        let session_heartbeat = self.join_session(claim, expected).await?;
        if session_heartbeat.is_some() {
            ours.timeout = HeartbeatTimeout::Infinite;
        }
        self.in_doubt.lock().insert(claim.id, expected.map(|record| record.revision));
        let written = self.records.write(name, expected, Some(&ours)).await?;
        let counted_from = session_heartbeat.unwrap_or(claim.sent_at);
        Ok(written
            .map(|it| Claimed::Granted { token: FencingToken::new(it.revision), counted_from }))
    }

    async fn may_swap(&self, claim: &Claim, record: &Record<S>) -> Result<bool> {
        let is_meant =
            record.has_grant(claim.id) || claim.replaces.is_some_and(|id| record.has_grant(id));
        Ok(is_meant || self.holders.revoke_session(record).await?)
    }

    /// Puts the claim under this client's session, and returns when that had its last heartbeat. With
    /// `None`, the grant has heartbeats of its own.
    async fn join_session(
        &self,
        claim: &Claim,
        record: Option<&Record<S>>,
    ) -> Result<Option<Moment>> {
        let (Some(session), Some(link)) = (&self.session, SessionLink::in_id(claim.id)) else {
            return Ok(None);
        };
        session.remove_grant(claim.id);
        // Another program contends for it, which needs to see heartbeats.
        if record.is_some_and(|record| self.records.store.heartbeat_interval(record).is_some()) {
            return Ok(None);
        }
        match session.prepare(self.records.auxiliary()?, link, claim).await? {
            Some(heartbeat) => {
                session.add_grant(link, claim.id);
                Ok(Some(heartbeat))
            }
            // A new id would cost the waiter its place.
            None if self.queues.has_waiter(claim.id) => Ok(None),
            None => {
                let store = self.records.store.describe();
                Err(Error::Unavailable(
                    format!("this client's session in {store} has ended").into(),
                ))
            }
        }
    }

    /// Says whether a claim with this id has sent a swap, and has not been settled since.
    pub(super) fn is_in_doubt(&self, id: GrantId) -> bool {
        self.in_doubt.lock().contains_key(&id)
    }

    /// Notes that a claim has no swap on its way.
    pub(super) fn settle(&self, id: GrantId) {
        self.in_doubt.lock().remove(&id);
    }

    /// Forgets a claim that has no swap on its way, and no grant.
    pub(super) fn forget(&self, id: GrantId) {
        self.settle(id);
        if let Some(session) = &self.session {
            session.remove_grant(id);
        }
    }

    /// Makes sure that a claim's swap has left no grant, and never will.
    pub(super) async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        let Some(expected) = self.in_doubt.lock().get(&id).copied() else { return Ok(()) };
        for _ in 0..MAX_ROUNDS {
            let record = self.records.read(name).await?.map(|seen| seen.record);
            let present = record.as_ref().and_then(Versioned::full_occupant);
            let has_landed = present.as_ref().is_some_and(|occupant| occupant.grant == id);
            let has_moved_on = record.as_ref().map(|record| record.revision) > expected
                || present.as_ref().is_some_and(Occupant::has_newer_format);
            // Otherwise the swap could still succeed. Any write takes away the version it expects.
            let keep = present.filter(|_| !has_landed);
            if (has_moved_on && !has_landed)
                || self.records.write(name, record.as_ref(), keep.as_ref()).await?.is_some()
            {
                return Ok(());
            }
        }
        Err(self.records.contended(name))
    }

    fn fresh(&self, claim: &Claim) -> Option<Seen<S>> {
        self.records.last(&claim.name).filter(|seen| claim.sent_at - seen.since < FRESH)
    }

    /// Returns the lease's record, if it has lately been seen free.
    fn seen_free(&self, claim: &Claim) -> Option<Seen<S>> {
        self.fresh(claim).filter(|seen| seen.record.occupant.is_none())
    }
}
