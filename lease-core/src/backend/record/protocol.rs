//! The lease protocol over compare-and-swap.
//!
//! A holder's heartbeat is a swap, and its deadline counts from before that swap was sent. A
//! contender takes an occupied record only by swapping a revision that it has itself seen unchanged
//! for the holder's whole timeout. It first saw that revision after it was written, so the timeout
//! has passed on its clock since the holder's last heartbeat; and if there has been another, the
//! swap fails. No timestamp in the record takes part in that.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::changes::Changes;
use super::claiming::Claims;
use super::holders::Holders;
use super::holding::Holdings;
use super::own_session::OwnSession;
use super::queue::Queues;
use super::records::{Records, Rewrite};
use super::session_id::ttl_of;
use super::side::SideRecords;
use super::store::RecordStore;
use super::sweeping::Sweeper;
use crate::backend::claim::{Claim, Claimed, Renewal};
use crate::backend::format::Occupant;
use crate::backend::hints::Hints;
use crate::backend::queue::QueueSupport;
use crate::backend::revocation::Revocation;
use crate::backend::side::SideStore;
use crate::backend::store::{LeaseStore, Pace};
use crate::backend::sweep::{Sweep, Unused};
use crate::config::block::Block;
use crate::types::clock::{Clock, Moment};
use crate::types::endpoint::EndpointHealth;
use crate::types::error::{Error, Result};
use crate::types::grant::{Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::names::LeaseName;
use crate::types::settings::TimeoutSettings;
use crate::types::waiter::Waiter;

/// For how long a client waits outside the queues, once it has been denied a right that they need.
const WITHOUT_QUEUES: Duration = Duration::from_secs(300);

/// The [`LeaseStore`] of a [`RecordStore`].
pub struct CompareAndSwap<S: RecordStore> {
    records: Arc<Records<S>>,
    queues: Arc<Queues<S>>,
    holders: Arc<Holders<S>>,
    session: Option<Arc<OwnSession<S::Version>>>,
    claims: Claims<S>,
    holdings: Arc<Holdings<S>>,
    side: SideRecords<S>,
    sweeper: Sweeper<S>,
    queue_denied_at: Mutex<Option<Moment>>,
}

fn lacks_a_right(error: &Error) -> bool {
    matches!(error, Error::NotPermitted(_) | Error::Unauthenticated(_))
}

impl<S: RecordStore> CompareAndSwap<S> {
    /// Runs the protocol on `store`.
    pub fn new(store: S) -> Self {
        Self::with_session(store, None)
    }

    /// Does the same for a store that keeps [sessions](RecordStore::auxiliary), and has the key
    /// `shared-heartbeat`. If `block` turns that on, one heartbeat serves all of the client's leases.
    pub fn for_block(store: S, block: &Block) -> Result<Self> {
        let timeouts = block.timeouts()?;
        let is_shared = block.parse("shared-heartbeat")?.unwrap_or(false);
        Ok(Self::with_session(store, is_shared.then_some(timeouts)))
    }

    pub(crate) fn with_session(store: S, timeouts: Option<TimeoutSettings>) -> Self {
        let is_possible = |timeouts: &TimeoutSettings| {
            store.auxiliary().is_some() && timeouts.heartbeat_timeout().finite().is_some()
        };
        let session = timeouts.filter(is_possible).map(OwnSession::new).map(Arc::new);
        let records = Arc::new(Records::new(store));
        let queues = Arc::new(Queues::new(records.clone()));
        let holders = Arc::new(Holders::new(records.clone(), queues.clone()));
        let holdings = Arc::new(Holdings::new(records.clone(), queues.clone(), session.clone()));
        Self {
            claims: Claims::new(records.clone(), queues.clone(), holders.clone(), session.clone()),
            side: SideRecords::new(records.clone(), holdings.clone()),
            sweeper: Sweeper::new(records.clone(), holders.clone()),
            queue_denied_at: Mutex::default(),
            records,
            queues,
            holders,
            holdings,
            session,
        }
    }

    /// Makes a waiter's claim. If the client lacks a right that only the queue needs, the claim goes
    /// without it.
    async fn claim_as_waiter(&self, claim: &Claim) -> Result<Claimed> {
        let error = match self.claims.in_turn(claim).await {
            Err(error) if !error.is_in_doubt() => error,
            result => return result,
        };
        // The error promises that nothing is left.
        let _ = self.queues.remove_entry(&claim.name, claim.id).await;
        self.queues.forget(&claim.name, claim.id);
        if !lacks_a_right(&error) {
            return Err(error);
        }
        let claimed = self.claims.at_once(claim).await?;
        if self.queue_denied_at.lock().replace(self.records.clock.now()).is_none() {
            tracing::info!("waiters are served in no order, because {error}");
        }
        Ok(claimed)
    }
}

#[async_trait]
impl<S: RecordStore> LeaseStore for CompareAndSwap<S> {
    fn describe(&self) -> String {
        self.records.store.describe()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let was_in_doubt = self.claims.is_in_doubt(claim.id);
        let result = match claim.entry_timeout {
            Some(_) => self.claim_as_waiter(claim).await,
            None => self.claims.at_once(claim).await,
        };
        match &result {
            // The engine goes on with this id, or abandons it.
            Ok(Claimed::Queued(_)) => {}
            Err(error) if error.is_in_doubt() => {}
            Ok(Claimed::Taken(_)) | Err(_) if was_in_doubt => {}
            Ok(Claimed::Taken(_)) | Err(_) => self.claims.forget(claim.id),
            Ok(_) => self.claims.settle(claim.id),
        }
        result
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        self.holdings.renew(grants, sent_at).await
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        self.holdings.release(&grant.name, grant.id).await
    }

    async fn evict(&self, grant: &Grant) -> Result<bool> {
        self.holdings.free(&grant.name, grant.id).await
    }

    async fn revoke(&self, Revocation { grant, placeholder }: &Revocation) -> Result<bool> {
        // A provisional grant may have got its whole timeout since it was looked up.
        let replace =
            |old: &Occupant| Some(Occupant { timeout: ttl_of(old), ..placeholder.clone() });
        let rewrite = self.records.rewrite(&grant.name, grant.id, replace).await?;
        Ok(matches!(rewrite, Rewrite::Written { .. }))
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.claims.abandon(name, id).await?;
        self.leave(name, id).await
    }

    async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        if self.queues.has_waiter(id) {
            // The waiter is forgotten with its entry, so that goes last.
            match self.holdings.free(name, id).await {
                Ok(_) | Err(Error::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.leave_as_holder(name, id).await
    }

    async fn leave_as_holder(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.queues.remove_entry(name, id).await?;
        self.queues.roles.remove(name, id);
        self.claims.forget(id);
        Ok(())
    }

    fn queue_support(&self) -> QueueSupport {
        let denied_at = *self.queue_denied_at.lock();
        let is_denied = denied_at.is_some_and(|at| self.records.clock.now() - at < WITHOUT_QUEUES);
        match self.records.store.auxiliary().filter(|_| !is_denied) {
            None => QueueSupport::None,
            Some(store) if store.hands_over() => QueueSupport::Handover,
            Some(_) => QueueSupport::Ordered,
        }
    }

    async fn waiters(&self, name: &LeaseName) -> Result<Vec<Waiter>> {
        if self.records.store.auxiliary().is_none() {
            return Ok(Vec::new());
        }
        let holder = self.records.read(name).await?.and_then(|seen| seen.record.occupant);
        self.queues.waiters(name, holder.map(|holder| holder.grant)).await
    }

    fn side_store(&self) -> Option<&dyn SideStore> {
        self.records.store.auxiliary().and(Some(&self.side))
    }

    fn grant_id(&self, random: GrantId) -> GrantId {
        self.session.as_ref().map_or(random, |session| session.grant_id(random))
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let asked = self.records.clock.now();
        match self.records.read(name).await? {
            Some(seen) => self.holders.of(name, &seen, asked).await,
            None => self.verify_location().await.map(|()| None),
        }
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let asked = self.records.clock.now();
        let records = self.records.read_all(prefix).await?;
        if records.is_empty() {
            self.verify_location().await?;
        }
        let mut holders = Vec::new();
        for (name, seen) in &records {
            holders.extend(self.holders.of(name, seen, asked).await?);
        }
        Ok(holders)
    }

    async fn list_again(&self, prefix: &str) -> Result<Vec<Holder>> {
        let asked = self.records.clock.now();
        let Some(records) = self.records.store.list_again(prefix).await? else {
            return self.list(prefix).await;
        };
        if self.records.store.lists_all_again() {
            self.records.saw_no_others(prefix, &records, asked);
        }
        let mut holders = Vec::new();
        for (name, record) in records {
            let listed = record.revision;
            let seen = self.records.saw_unless_outdated(&name, record);
            // Only a read can tell whether the listing is behind, or the store has lost data.
            let is_outdated = listed < seen.record.revision;
            // A watch that has gone silent must not make a live holder look dead.
            let looks_dead = seen.record.occupant.is_some()
                && self.records.holder(&name, &seen, asked).is_none_or(|it| it.looks_abandoned);
            holders.extend(match is_outdated || looks_dead {
                true => self.lookup(&name).await?,
                false => self.holders.of(&name, &seen, asked).await?,
            });
        }
        Ok(holders)
    }

    async fn find_unused(&self, sweep: &Sweep) -> Result<Unused> {
        self.sweeper.find(sweep).await
    }

    async fn remove_unused(&self, sweep: &Sweep, names: &[LeaseName]) -> Result<usize> {
        self.sweeper.remove(sweep, names).await
    }

    async fn watch(&self, hints: &Hints) -> Result<()> {
        let changes = Changes {
            hints: hints.clone(),
            observed: Arc::clone(&self.records.observed),
            sessions: self.holders.sessions.clone(),
            roles: self.queues.roles.clone(),
            clock: self.records.clock,
        };
        self.records.store.watch(changes).await
    }

    fn is_watched(&self, name: &LeaseName) -> bool {
        self.records.store.is_watched(self.records.last(name).as_ref().map(|seen| &seen.record))
    }

    async fn audit(&self) -> Result<()> {
        self.records.store.audit().await
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        self.records.store.check_endpoints(limit).await
    }

    async fn verify_location(&self) -> Result<()> {
        self.records.store.verify_location().await
    }

    fn heartbeat_interval(&self, name: &LeaseName) -> Option<Duration> {
        self.records.store.heartbeat_interval(&self.records.last(name)?.record)
    }

    fn data_loss(&self, name: &LeaseName) -> Option<Moment> {
        self.records.observed.lock().lost_at(name)
    }

    fn unanswered(&self, waited: Duration) {
        self.records.store.unanswered(waited);
    }

    async fn close(&self) -> Result<()> {
        let Some(session) = &self.session else { return Ok(()) };
        session.close(self.records.auxiliary()?).await
    }

    fn clock(&self) -> Clock {
        self.records.clock
    }

    fn pace(&self) -> Pace {
        let pace = self.records.store.pace();
        if self.session.is_some() { Pace { batch: NonZeroUsize::MAX, ..pace } } else { pace }
    }
}
