//! Writing a lease's key.
//!
//! A claim is one transaction. It writes the key only if that is absent or holds the grant that the
//! claim replaces, so of two rivals only one succeeds. Its revision is the token, which therefore
//! grows. It is also conditional on the [session's fence](crate::session), so a claim that was
//! abandoned cannot land later. A waiter's first claim also needs an empty queue, and otherwise joins it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use etcd_client::{Compare, CompareOp, PutOptions, ResponseHeader, Txn, TxnOp, TxnResponse};
use lease_core::backend::{Claim, Claimed, Grant, Occupant, Renewal};
use lease_core::{GrantId, LeaseName, Result};

use crate::connection::Connection;
use crate::pool::Placement;
use crate::queue::{EntryLease, Queues, Standing};
use crate::record::{self, Keys};
use crate::release::Releases;
use crate::renew::Heartbeats;
use crate::response::{found, nested, revision};
use crate::session::{Session, Sessions};

/// How often a claim starts over because its session, its fence or its entry changed under it.
const MAX_ROUNDS: usize = 8;

/// Makes a block's grants.
pub(crate) struct Claims {
    connection: Arc<Connection>,
    sessions: Arc<Sessions>,
    heartbeats: Heartbeats,
    queues: Arc<Queues>,
    releases: Arc<Releases>,
    keys: Keys,
    has_sent_a_claim: AtomicBool,
}

/// One try of a claim, with all that its transaction needs.
pub(crate) struct Attempt<'a> {
    claim: &'a Claim,
    next: NextTry,
    session: Session,
    placement: Placement,
    /// Set if a refusal is to make the claim's entry.
    entry_lease: Option<EntryLease>,
}

/// What a claim has learnt from its tries so far.
#[derive(Clone, Copy)]
pub(crate) struct NextTry {
    replaces: Option<GrantId>,
    was_refused: bool,
}

/// What came of one try.
pub(crate) enum Progress {
    Answered(Claimed),
    Again(NextTry),
}

impl NextTry {
    pub(crate) fn first(claim: &Claim) -> Self {
        Self { replaces: claim.replaces, was_refused: false }
    }
}

impl Claims {
    pub(crate) fn new(
        connection: Arc<Connection>,
        sessions: Arc<Sessions>,
        heartbeats: Heartbeats,
        queues: Arc<Queues>,
        releases: Arc<Releases>,
        keys: Keys,
    ) -> Self {
        let has_sent_a_claim = AtomicBool::default();
        Self { connection, sessions, heartbeats, queues, releases, keys, has_sent_a_claim }
    }

    /// Takes the lease, or says why not.
    pub(crate) async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        self.finish(claim, Ok(Progress::Again(NextTry::first(claim)))).await
    }

    /// Goes on with a claim until it has its answer.
    pub(crate) async fn finish(
        &self,
        claim: &Claim,
        progress: Result<Progress>,
    ) -> Result<Claimed> {
        let result = match progress {
            Ok(Progress::Answered(claimed)) => Ok(claimed),
            Ok(Progress::Again(next)) => Box::pin(self.keep_trying(claim, next)).await,
            Err(error) => Err(error),
        };
        match &result {
            // An abandon, or another claim with this id, follows.
            Err(error) if error.is_transient() => {}
            Ok(Claimed::Queued(_)) => self.sessions.remove_grant(claim.id),
            Ok(Claimed::Granted { .. } | Claimed::HandedOver { .. }) => {
                self.queues.forget(claim.id)
            }
            Ok(_) | Err(_) => {
                // The error promises that nothing is left. If this fails the id may be used again, so
                // it must not be a request that could delete a later grant.
                if self.queues.has_entry(claim.id) {
                    let delete = self.queues.delete_entry(&claim.name, claim.id);
                    self.connection.txn(Txn::new().and_then([delete])).await?;
                }
                self.queues.forget(claim.id);
                self.sessions.remove_grant(claim.id);
            }
        }
        result
    }

    /// Makes sure that a claim has no key and no entry, and never gets one.
    pub(crate) async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        if !self.has_sent_a_claim.load(SeqCst) {
            return Ok(());
        }
        // The fence first. After it the claim has either landed or never will.
        if let Some(session) = self.sessions.current() {
            self.sessions.move_fence(session.id).await?;
        }
        self.leave(name, id).await
    }

    /// Deletes a waiter's entry, and its grant if it has one.
    pub(crate) async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.releases.delete(name, id, Some(self.queues.delete_entry(name, id))).await?;
        self.queues.forget(id);
        Ok(())
    }

    async fn keep_trying(&self, claim: &Claim, mut next: NextTry) -> Result<Claimed> {
        for _ in 0..MAX_ROUNDS {
            let progress = match self.queues.has_entry(claim.id) {
                true => self.try_from_the_queue(claim, next).await?,
                false => self.try_once(claim, next).await?,
            };
            match progress {
                Progress::Answered(claimed) => return Ok(claimed),
                Progress::Again(learnt) => next = learnt,
            }
        }
        Err(self.connection.changed_mid_request())
    }

    async fn try_once(&self, claim: &Claim, next: NextTry) -> Result<Progress> {
        let Some(attempt) = self.prepare(claim, next).await? else {
            return Ok(Progress::Again(next));
        };
        self.send(&attempt, self.txn(&attempt)).await
    }

    async fn try_from_the_queue(&self, claim: &Claim, next: NextTry) -> Result<Progress> {
        let mut conditions = match self.queues.look(claim).await? {
            Standing::Answered(claimed) => return Ok(Progress::Answered(claimed)),
            Standing::Changed => return Ok(Progress::Again(NextTry { was_refused: true, ..next })),
            Standing::Due(conditions) => conditions,
        };
        let Some(attempt) = self.place(claim, next).await? else {
            return Ok(Progress::Again(next));
        };
        conditions.push(self.is_fence_unmoved(&attempt));
        let txn = Txn::new()
            .when(conditions)
            .and_then([self.put(&attempt), self.queues.delete_entry(&claim.name, claim.id)])
            .or_else(self.read_key_and_fence(&attempt));
        self.send(&attempt, txn).await
    }

    /// Sends the transaction of one try, and reads its response.
    async fn send(&self, attempt: &Attempt<'_>, txn: Txn) -> Result<Progress> {
        match self.connection.txn_on_session(txn).await? {
            Some(response) => self.interpret(attempt, &response, response.header()).await,
            None => self.find_expired_lease(attempt).await,
        }
    }

    /// Gets the etcd leases for a try. It returns `None` if a session has just been replaced.
    pub(crate) async fn prepare<'a>(
        &self,
        claim: &'a Claim,
        next: NextTry,
    ) -> Result<Option<Attempt<'a>>> {
        let Some(mut attempt) = self.place(claim, next).await? else { return Ok(None) };
        // A client that never has to wait needs no session for entries.
        if claim.entry_timeout.is_some() && (next.was_refused || self.queues.has_session(claim)) {
            attempt.entry_lease = self.queues.lease_for(claim).await?;
        }
        Ok(Some(attempt))
    }

    async fn place<'a>(&self, claim: &'a Claim, next: NextTry) -> Result<Option<Attempt<'a>>> {
        let session = self.sessions.fresh(claim.sent_at).await?;
        let placement = self.sessions.place_claim(&session, claim.id).await?;
        self.has_sent_a_claim.store(true, SeqCst);
        Ok(placement.map(|placement| Attempt {
            claim,
            next,
            session,
            placement,
            entry_lease: None,
        }))
    }

    /// Returns the transaction of a claim that has no entry.
    pub(crate) fn txn(&self, attempt: &Attempt) -> Txn {
        let claim = attempt.claim;
        let key = self.keys.lease(claim.name.as_str());
        let mut conditions = match attempt.next.replaces {
            Some(grant) => record::is_grant(&key, grant).to_vec(),
            None => vec![Compare::create_revision(key, CompareOp::Equal, 0)],
        };
        conditions.push(self.is_fence_unmoved(attempt));
        conditions.extend(claim.entry_timeout.map(|_| self.queues.is_empty(&claim.name)));
        let mut otherwise = self.read_key_and_fence(attempt).to_vec();
        if let Some(lease) = attempt.entry_lease {
            let join = Txn::new()
                .when([self.is_fence_unmoved(attempt)])
                .and_then(self.queues.join(claim, lease));
            otherwise.push(TxnOp::txn(join));
        }
        Txn::new().when(conditions).and_then([self.put(attempt)]).or_else(otherwise)
    }

    fn is_fence_unmoved(&self, Attempt { session, .. }: &Attempt) -> Compare {
        Compare::mod_revision(self.keys.fence(session.id), CompareOp::Equal, session.fence)
    }

    fn put(&self, Attempt { claim, placement, .. }: &Attempt) -> TxnOp {
        let options = claim.timeout.finite().map(|_| PutOptions::new().with_lease(placement.lease));
        TxnOp::put(self.keys.lease(claim.name.as_str()), Occupant::new(claim).to_json(), options)
    }

    fn read_key_and_fence(&self, Attempt { claim, session, .. }: &Attempt) -> [TxnOp; 2] {
        [self.keys.lease(claim.name.as_str()), self.keys.fence(session.id)]
            .map(|key| TxnOp::get(key, None))
    }

    /// Takes the response to a try's transaction. `header` is that of the whole request.
    pub(crate) async fn interpret(
        &self,
        attempt: &Attempt<'_>,
        response: &TxnResponse,
        header: Option<&ResponseHeader>,
    ) -> Result<Progress> {
        let Attempt { claim, session, mut next, .. } = *attempt;
        if response.succeeded() {
            return self.granted(attempt, header).await.map(Progress::Answered);
        }
        self.sessions.check_term(&session, header);
        let mut found = found(response);
        let stored = found.next().flatten();
        let fence = found.next().flatten();
        let holder = stored.map(|stored| record::decode(&claim.name, &stored)).transpose();
        if let Some(lease) = attempt.entry_lease
            && let Some(join) = nested(response).find(TxnResponse::succeeded)
        {
            let readable = holder.clone().unwrap_or_default();
            let queued = self.queues.joined(claim, lease, &join, header, readable)?;
            holder?;
            return Ok(queued.map_or(Progress::Again(next), Progress::Answered));
        }
        match holder? {
            _ if claim.entry_timeout.is_some() => {}
            Some(holder) if Some(holder.grant) != next.replaces => {
                return Ok(Progress::Answered(Claimed::Taken(Box::new(holder))));
            }
            Some(_) => {}
            None => next.replaces = None,
        }
        match fence {
            Some(fence) if fence.mod_revision() == session.fence => next.was_refused = true,
            Some(fence) => self.sessions.saw_fence(session.id, fence.mod_revision()),
            None if self.sessions.current().is_some_and(|it| it.id == session.id) => {
                Box::pin(self.sessions.move_fence(session.id)).await?;
            }
            None => {}
        }
        Ok(Progress::Again(next))
    }

    /// Follows a try that would have put a key on an etcd lease that has expired.
    async fn find_expired_lease(&self, attempt: &Attempt<'_>) -> Result<Progress> {
        if attempt.entry_lease.is_some() {
            self.queues.check_session(attempt.claim).await?;
            self.sessions.renewed(attempt.claim.sent_at).await?;
        } else {
            self.sessions.lease_gone(attempt.placement.lease);
        }
        Ok(Progress::Again(attempt.next))
    }

    /// Returns the grant of a claim that has been written.
    async fn granted(
        &self,
        attempt: &Attempt<'_>,
        header: Option<&ResponseHeader>,
    ) -> Result<Claimed> {
        let Attempt { claim, session, placement, .. } = attempt;
        let token = record::token(revision(header)?);
        if self.sessions.check_term(session, header) {
            return Ok(Claimed::Granted { token, counted_from: placement.counted_from });
        }
        // The leader has changed, so the key must first move to a new session.
        let grants = [Grant { name: claim.name.clone(), id: claim.id, token }];
        match Box::pin(self.heartbeats.renew(&grants, claim.sent_at)).await.as_deref() {
            Ok(&[Renewal::Renewed { counted_from }]) => {
                Ok(Claimed::Granted { token, counted_from })
            }
            _ => Err(self.connection.changed_mid_request()),
        }
    }
}
