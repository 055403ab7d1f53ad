//! Writing a lease's key, and deleting it.
//!
//! A claim is one transaction. It writes the key only if that is absent or holds the grant that the
//! claim replaces, so of two rivals only one succeeds. Its revision is the token, which therefore
//! grows. It is also conditional on the [session's fence](crate::session), so a claim that was
//! abandoned cannot land later.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp, TxnResponse};
use lease_core::backend::{Claim, Claimed, Grant, Occupant, Renewal};
use lease_core::{GrantId, LeaseName, Result};

use crate::connection::Connection;
use crate::pool::Placement;
use crate::record::{self, Keys};
use crate::renew::Heartbeats;
use crate::response::{found, revision};
use crate::session::{Session, Sessions};

/// How often a claim starts over because its session or its fence changed under it.
const MAX_ROUNDS: usize = 8;

/// Makes and ends a block's grants.
pub(crate) struct Claims {
    connection: Arc<Connection>,
    sessions: Arc<Sessions>,
    heartbeats: Heartbeats,
    keys: Keys,
    has_sent_a_claim: AtomicBool,
}

impl Claims {
    pub(crate) fn new(
        connection: Arc<Connection>,
        sessions: Arc<Sessions>,
        heartbeats: Heartbeats,
        keys: Keys,
    ) -> Self {
        Self { connection, sessions, heartbeats, keys, has_sent_a_claim: AtomicBool::default() }
    }

    /// Takes the lease, or returns its holder.
    pub(crate) async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let result = self.claim_key(claim).await;
        // Otherwise a release or an abandon follows.
        let may_have_key = match &result {
            Ok(claimed) => matches!(claimed, Claimed::Granted { .. }),
            Err(error) => error.is_transient(),
        };
        if !may_have_key {
            self.sessions.remove_grant(claim.id);
        }
        result
    }

    /// Makes sure that a claim has no key, and never gets one.
    pub(crate) async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        if !self.has_sent_a_claim.load(SeqCst) {
            return Ok(());
        }
        // The fence first. After it the claim has either landed or never will.
        if let Some(session) = self.sessions.current() {
            self.sessions.move_fence(session.id).await?;
        }
        self.delete(name, id).await?;
        Ok(())
    }

    /// Deletes the key if it holds this grant, and says whether it did.
    pub(crate) async fn delete(&self, name: &LeaseName, id: GrantId) -> Result<bool> {
        let key = self.keys.lease(name.as_str());
        let txn = Txn::new().when(record::is_grant(&key, id)).and_then([TxnOp::delete(key, None)]);
        let response = self.connection.txn(txn).await?;
        self.sessions.remove_grant(id);
        Ok(response.succeeded())
    }

    async fn claim_key(&self, claim: &Claim) -> Result<Claimed> {
        let mut replaces = claim.replaces;
        for _ in 0..MAX_ROUNDS {
            let session = self.sessions.fresh(claim.sent_at).await?;
            let placement = self.sessions.place_claim(&session, claim.id).await?;
            let Some(placement) = placement else { continue };
            let Some(response) = self.put_claim(claim, replaces, &session, placement).await? else {
                self.sessions.lease_gone(placement.lease);
                continue;
            };
            if response.succeeded() {
                return self.granted(claim, &session, placement, &response).await;
            }
            self.sessions.check_term(&session, response.header());
            let mut found = found(&response);
            let stored = found.next().flatten();
            let fence = found.next().flatten();
            match stored.map(|stored| record::decode(&claim.name, &stored)).transpose()? {
                Some(holder) if Some(holder.grant) != replaces => {
                    return Ok(Claimed::Taken(Box::new(holder)));
                }
                Some(_) => {}
                None => replaces = None,
            }
            match fence {
                Some(fence) => self.sessions.saw_fence(session.id, fence.mod_revision()),
                None if self.sessions.current().is_some_and(|it| it.id == session.id) => {
                    self.sessions.move_fence(session.id).await?;
                }
                None => {}
            }
        }
        Err(self.connection.changed_mid_request())
    }

    /// Writes the claim if the key is absent, or else holds `replaces`. Otherwise it reads the key
    /// and the fence. Returns `None` if the etcd lease has expired.
    async fn put_claim(
        &self,
        claim: &Claim,
        replaces: Option<GrantId>,
        session: &Session,
        placement: Placement,
    ) -> Result<Option<TxnResponse>> {
        let key = self.keys.lease(claim.name.as_str());
        let fence = self.keys.fence(session.id);
        let mut conditions = match replaces {
            Some(grant) => record::is_grant(&key, grant).to_vec(),
            None => vec![Compare::create_revision(&*key, CompareOp::Equal, 0)],
        };
        conditions.push(Compare::mod_revision(&*fence, CompareOp::Equal, session.fence));
        let options = claim.timeout.finite().map(|_| PutOptions::new().with_lease(placement.lease));
        let txn = Txn::new()
            .when(conditions)
            .and_then([TxnOp::put(&*key, Occupant::new(claim).to_json(), options)])
            .or_else([TxnOp::get(key, None), TxnOp::get(fence, None)]);
        self.has_sent_a_claim.store(true, SeqCst);
        self.connection.txn_on_session(txn).await
    }

    /// Returns the grant of a claim that has been written.
    async fn granted(
        &self,
        claim: &Claim,
        session: &Session,
        placement: Placement,
        response: &TxnResponse,
    ) -> Result<Claimed> {
        let token = record::token(revision(response.header())?);
        if self.sessions.check_term(session, response.header()) {
            return Ok(Claimed::Granted { token, counted_from: placement.counted_from });
        }
        // The leader has changed, so the key must first move to a new session.
        let grant = Grant { name: claim.name.clone(), id: claim.id, token };
        match self.heartbeats.renew(&[grant], claim.sent_at).await.as_deref() {
            Ok(&[Renewal::Renewed { counted_from }]) => {
                Ok(Claimed::Granted { token, counted_from })
            }
            _ => Err(self.connection.changed_mid_request()),
        }
    }
}
