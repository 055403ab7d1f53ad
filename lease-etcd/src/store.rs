use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use etcd_client::{
    Compare, CompareOp, GetOptions, GetResponse, KeyValue, PutOptions, Txn, TxnOp, TxnOpResponse,
    TxnResponse,
};
use lease_core::backend::{
    Claim, Claimed, Grant, Hints, LeaseStore, Occupant, Renewal, Revocation,
};
use lease_core::{
    EndpointHealth, Error, GrantId, Holder, LeaseName, Moment, Result, TimeoutSettings, async_trait,
};
use parking_lot::Mutex;

use crate::connection::Connection;
use crate::data_loss::DataLoss;
use crate::pool::{Placement, Pool};
use crate::record::{self, Keys};
use crate::session::{Session, revision, unless_expired};

/// How often a claim starts over because its session or its fence changed under it.
const MAX_ROUNDS: usize = 8;

pub(crate) struct EtcdStore {
    pub(crate) connection: Connection,
    pub(crate) keys: Keys,
    pub(crate) timeouts: TimeoutSettings,
    pub(crate) session: Mutex<Option<Session>>,
    /// The present session's. It is locked after `session`.
    pub(crate) pool: Mutex<Pool>,
    pub(crate) refreshing: tokio::sync::Mutex<()>,
    pub(crate) data_loss: DataLoss,
    has_sent_a_claim: AtomicBool,
}

/// The key that each read of a transaction found.
pub(crate) fn found(response: &TxnResponse) -> impl Iterator<Item = Option<KeyValue>> + use<> {
    response.op_responses().into_iter().map(|response| match response {
        TxnOpResponse::Get(mut get) => get.take_kvs().pop(),
        _ => None,
    })
}

impl EtcdStore {
    pub(crate) fn new(connection: Connection, keys: Keys, timeouts: TimeoutSettings) -> Self {
        Self {
            connection,
            keys,
            timeouts,
            session: Mutex::default(),
            pool: Mutex::default(),
            refreshing: tokio::sync::Mutex::default(),
            data_loss: DataLoss::default(),
            has_sent_a_claim: AtomicBool::default(),
        }
    }

    pub(crate) async fn txn(&self, txn: Txn) -> Result<TxnResponse> {
        self.txn_on_session(txn).await?.ok_or_else(|| self.unsettled())
    }

    /// `None` if it would put a key on a session that has expired.
    pub(crate) async fn txn_on_session(&self, txn: Txn) -> Result<Option<TxnResponse>> {
        let least = self.data_loss.least_revision();
        let response = self.connection.call(|client| {
            let mut kv = client.kv_client();
            async move { unless_expired(kv.txn(txn).await) }
        });
        Ok(response.await?.inspect(|response| self.data_loss.check(response.header(), least)))
    }

    pub(crate) async fn get(&self, key: String, options: GetOptions) -> Result<GetResponse> {
        let least = self.data_loss.least_revision();
        let response = self.connection.call(|client| {
            // The default of 4 MB is passed at some 20,000 leases.
            let mut kv = client.kv_client().max_decoding_message_size(usize::MAX);
            async move { kv.get(key, Some(options)).await }
        });
        response.await.inspect(|response| self.data_loss.check(response.header(), least))
    }

    async fn delete(&self, name: &LeaseName, id: GrantId) -> Result<bool> {
        let key = self.keys.lease(name.as_str());
        let txn = Txn::new().when(record::is_grant(&key, id)).and_then([TxnOp::delete(key, None)]);
        let response = self.txn(txn).await?;
        self.pool.lock().remove_grant(id);
        Ok(response.succeeded())
    }

    async fn claim_key(&self, claim: &Claim) -> Result<Claimed> {
        let mut replaces = claim.replaces;
        for _ in 0..MAX_ROUNDS {
            let session = self.fresh_session(claim.sent_at).await?;
            let Some(placement) = self.place_claim(&session, claim.id).await? else { continue };
            let Some(response) = self.put_claim(claim, replaces, &session, placement).await? else {
                self.lease_gone(placement.lease);
                continue;
            };
            if response.succeeded() {
                return self.granted(claim, &session, placement, &response).await;
            }
            self.is_same_term(&session, response.header());
            let mut found = found(&response);
            let (stored, fence) = (found.next().flatten(), found.next().flatten());
            match stored.map(|stored| record::decode(&claim.name, &stored)).transpose()? {
                Some(holder) if Some(holder.grant) != replaces => {
                    return Ok(Claimed::Taken(Box::new(holder)));
                }
                Some(_) => {}
                None => replaces = None,
            }
            match fence {
                Some(fence) => {
                    self.update_session(session.id, |it| it.fence = fence.mod_revision())
                }
                None if self.session().is_some_and(|present| present.id == session.id) => {
                    self.move_fence(session.id).await?;
                }
                None => {}
            }
        }
        Err(self.unsettled())
    }

    /// Writes the claim if the key is absent, or else holds `replaces`. Otherwise it reads the key
    /// and the fence. `None` if the etcd lease has expired.
    async fn put_claim(
        &self,
        claim: &Claim,
        replaces: Option<GrantId>,
        session: &Session,
        placement: Placement,
    ) -> Result<Option<TxnResponse>> {
        let (key, fence) = (self.keys.lease(claim.name.as_str()), self.keys.fence(session.id));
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
        self.txn_on_session(txn).await
    }

    async fn granted(
        &self,
        claim: &Claim,
        session: &Session,
        placement: Placement,
        response: &TxnResponse,
    ) -> Result<Claimed> {
        let token = record::token(revision(response.header())?);
        if self.is_same_term(session, response.header()) {
            return Ok(Claimed::Granted { token, counted_from: placement.counted_from });
        }
        // The leader has changed, so the key must first move to a new session.
        let grant = Grant { name: claim.name.clone(), id: claim.id, token };
        match self.heartbeat(&[grant], claim.sent_at).await.as_deref() {
            Ok(&[Renewal::Renewed { counted_from }]) => {
                Ok(Claimed::Granted { token, counted_from })
            }
            _ => Err(self.unsettled()),
        }
    }

    pub(crate) fn unsettled(&self) -> Error {
        Error::Unavailable(
            format!("{} changed its leader or its state mid-request", self.describe()).into(),
        )
    }
}

#[async_trait]
impl LeaseStore for EtcdStore {
    fn describe(&self) -> String {
        self.connection.describe()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let result = self.claim_key(claim).await;
        // Otherwise a release or an abandon follows.
        let may_have_key = match &result {
            Ok(claimed) => matches!(claimed, Claimed::Granted { .. }),
            Err(error) => error.is_transient(),
        };
        if !may_have_key {
            self.pool.lock().remove_grant(claim.id);
        }
        result
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        self.heartbeat(grants, sent_at).await
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        self.delete(&grant.name, grant.id).await
    }

    async fn revoke(&self, revocation: &Revocation) -> Result<bool> {
        self.write_placeholder(revocation).await
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        if !self.has_sent_a_claim.load(SeqCst) {
            return Ok(());
        }
        // The fence first. After it the claim has either landed or never will.
        if let Some(session) = self.session() {
            self.move_fence(session.id).await?;
        }
        self.delete(name, id).await.map(drop)
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let response = self.get(self.keys.lease(name.as_str()), GetOptions::new()).await?;
        response.kvs().first().map(|stored| record::decode(name, stored)).transpose()
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let response = self.get(self.keys.lease(prefix), GetOptions::new().with_prefix()).await?;
        let decode = |stored: &KeyValue| {
            let name = self.keys.name(stored.key())?;
            Some(record::decode(&name, stored).unwrap_or_else(|_| Holder::of_damaged_record(&name)))
        };
        Ok(response.kvs().iter().filter_map(decode).collect())
    }

    async fn watch(&self, hints: &Hints) -> Result<()> {
        crate::watch::forward(&self.connection, &self.keys, hints).await
    }

    fn data_loss(&self, _: &LeaseName) -> Option<Moment> {
        self.data_loss.noticed_at()
    }

    fn unanswered(&self, waited: Duration) {
        self.connection.0.unanswered(waited);
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        self.connection.0.dialer().check_endpoints(limit).await
    }

    async fn audit(&self) -> Result<()> {
        self.connection.0.dialer().audit().await
    }

    async fn close(&self) -> Result<()> {
        self.close_session().await
    }
}
