//! etcd as a [`LeaseStore`].

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{GetOptions, KeyValue};
use futures_util::future::try_join;
use lease_core::backend::{
    Applied, Batch, Claim, Claimed, Grant, Hints, LeaseStore, QueueSupport, Renewal, Revocation,
    SideStore,
};
use lease_core::{
    EndpointHealth, GrantId, Holder, LeaseName, Moment, Result, TimeoutSettings, Waiter,
    async_trait,
};

use crate::claim::Claims;
use crate::connection::Connection;
use crate::queue::Queues;
use crate::record::{self, Keys};
use crate::release::Releases;
use crate::renew::Heartbeats;
use crate::session::Sessions;
use crate::side::SideRecords;
use crate::watch::Watch;
use crate::{batch, revoke};

/// The leases of one block.
pub(crate) struct EtcdStore {
    connection: Arc<Connection>,
    keys: Keys,
    sessions: Arc<Sessions>,
    heartbeats: Heartbeats,
    queues: Arc<Queues>,
    releases: Arc<Releases>,
    claims: Claims,
    side: SideRecords,
}

impl EtcdStore {
    pub(crate) fn new(connection: Connection, keys: Keys, timeouts: TimeoutSettings) -> Self {
        let connection = Arc::new(connection);
        let ttl = timeouts.heartbeat_timeout();
        let interval = timeouts.heartbeat_interval();
        let sessions = Arc::new(Sessions::new(connection.clone(), keys.clone(), ttl, interval));
        let heartbeats = Heartbeats::new(connection.clone(), sessions.clone(), keys.clone());
        let queues = Arc::new(Queues::new(connection.clone(), keys.clone(), timeouts));
        let releases = Arc::new(Releases::new(connection.clone(), sessions.clone(), keys.clone()));
        let claims = Claims::new(
            connection.clone(),
            sessions.clone(),
            heartbeats.clone(),
            queues.clone(),
            releases.clone(),
            keys.clone(),
        );
        let side = SideRecords::new(connection.clone(), sessions.clone(), keys.clone());
        Self { connection, keys, sessions, heartbeats, queues, releases, claims, side }
    }
}

#[async_trait]
impl LeaseStore for EtcdStore {
    fn describe(&self) -> String {
        self.connection.describe()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        self.claims.claim(claim).await
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        self.heartbeats.renew(grants, sent_at).await
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        self.releases.release(grant).await
    }

    fn max_batch(&self) -> NonZeroUsize {
        batch::MAX_BATCH
    }

    async fn apply(&self, batch: &Batch<'_>) -> Result<Applied> {
        batch::apply(&self.connection, &self.claims, &self.releases, batch).await
    }

    fn queue_support(&self) -> QueueSupport {
        QueueSupport::Handover
    }

    async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.claims.leave(name, id).await
    }

    async fn waiters(&self, name: &LeaseName) -> Result<Vec<Waiter>> {
        self.queues.waiters(name).await
    }

    async fn revoke(&self, revocation: &Revocation) -> Result<bool> {
        revoke::write_placeholder(&self.connection, &self.keys, revocation).await
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.claims.abandon(name, id).await
    }

    fn side_store(&self) -> Option<&dyn SideStore> {
        Some(&self.side)
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let key = self.keys.lease(name.as_str());
        let response = self.connection.get(key, GetOptions::new()).await?;
        response.kvs().first().map(|stored| record::decode(name, stored)).transpose()
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let start = self.keys.lease(prefix);
        let response = self.connection.get(start, GetOptions::new().with_prefix()).await?;
        let decode = |stored: &KeyValue| {
            let name = self.keys.name(stored.key())?;
            Some(record::decode(&name, stored).unwrap_or_else(|_| Holder::of_damaged_record(&name)))
        };
        Ok(response.kvs().iter().filter_map(decode).collect())
    }

    async fn watch(&self, hints: &Hints) -> Result<()> {
        let watch =
            Watch { keys: &self.keys, hints, queues: &self.queues, releases: &self.releases };
        watch.forward(&self.connection).await
    }

    fn data_loss(&self, _: &LeaseName) -> Option<Moment> {
        self.connection.data_loss.noticed_at()
    }

    fn unanswered(&self, waited: Duration) {
        self.connection.failover.unanswered(waited);
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        self.connection.failover.dialer().check_endpoints(limit).await
    }

    async fn audit(&self) -> Result<()> {
        self.connection.failover.dialer().audit().await
    }

    async fn close(&self) -> Result<()> {
        try_join(self.sessions.close(), self.queues.close()).await.map(drop)
    }
}
