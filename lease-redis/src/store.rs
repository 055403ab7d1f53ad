//! Redis as a [`LeaseStore`].

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lease_core::backend::{
    Applied, Batch, Claim, Claimed, Grant, Hints, LeaseStore, Pace, QueueSupport, Renewal,
    Revocation, SideStore, Sweep, Unused,
};
use lease_core::{EndpointHealth, GrantId, Holder, LeaseName, Moment, Result, Waiter, async_trait};

use crate::claim::Claims;
use crate::connection::Connection;
use crate::expiry::Expiry;
use crate::listing::Listing;
use crate::quorum::PrimaryQuorum;
use crate::renew::Heartbeats;
use crate::runner::ScriptRunner;
use crate::settings::{Mode, Settings};
use crate::side::SideRecords;
use crate::{revoke, sweep, watch};

/// The leases of one block.
pub(crate) struct RedisStore {
    connection: Arc<Connection>,
    runner: Arc<ScriptRunner>,
    expiry: Arc<Expiry>,
    heartbeats: Arc<Heartbeats>,
    claims: Claims,
    listing: Listing,
    side: SideRecords,
}

impl RedisStore {
    pub(crate) fn new(settings: Settings, restart_wait: Duration) -> Self {
        let settings = Arc::new(settings);
        let connection = Arc::new(Connection::new(settings.clone(), restart_wait));
        let runner = Arc::new(ScriptRunner::new(connection.clone()));
        let expiry = Arc::new(Expiry::new(settings));
        let heartbeats = Arc::new(Heartbeats::new(connection.clone(), runner.clone()));
        let claims =
            Claims::new(connection.clone(), runner.clone(), expiry.clone(), heartbeats.clone());
        let listing = Listing::new(connection.clone(), runner.clone(), expiry.clone());
        let side = SideRecords::new(connection.clone(), runner.clone(), heartbeats.clone());
        Self { connection, runner, expiry, heartbeats, claims, listing, side }
    }
}

#[async_trait]
impl LeaseStore for RedisStore {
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
        self.claims.release(grant).await
    }

    async fn revoke(&self, revocation: &Revocation) -> Result<bool> {
        revoke::write_placeholder(&self.runner, revocation).await
    }

    async fn evict(&self, grant: &Grant) -> Result<bool> {
        self.claims.evict(grant).await
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.claims.abandon(name, id).await
    }

    fn side_store(&self) -> Option<&dyn SideStore> {
        Some(&self.side)
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let get = redis::Cmd::hget(&self.connection.settings.keys.leases, name.as_str());
        let (time, record): (_, Option<Vec<u8>>) = self.connection.read(get).await?;
        let Some(record) = record else { return Ok(None) };
        self.expiry.observe(name, &record, time)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        self.listing.holders(prefix).await
    }

    /// Allows batches of a size at which the server runs one while the client prepares the next.
    fn max_batch(&self) -> NonZeroUsize {
        const { NonZeroUsize::new(50).unwrap() }
    }

    async fn apply(&self, batch: &Batch<'_>) -> Result<Applied> {
        self.claims.apply(batch).await
    }

    fn queue_support(&self) -> QueueSupport {
        QueueSupport::Ordered
    }

    async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.claims.leave(name, id).await
    }

    async fn waiters(&self, name: &LeaseName) -> Result<Vec<Waiter>> {
        // A script may write the marker, which a look-up should not need to.
        if !self.side.has_waiters(name).await? {
            return Ok(Vec::new());
        }
        self.claims.waiters(name).await
    }

    async fn find_unused(&self, Sweep { prefix, .. }: &Sweep) -> Result<Unused> {
        sweep::sweep_queues(&self.connection, &self.runner, prefix).await?;
        sweep::find_unused(&self.connection, &self.expiry, prefix).await
    }

    async fn remove_unused(&self, _: &Sweep, names: &[LeaseName]) -> Result<usize> {
        sweep::remove_unused(&self.connection, &self.runner, &self.expiry, names).await
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        let settings = &self.connection.settings;
        if matches!(settings.mode, Mode::Standalone) {
            return Vec::new();
        }
        PrimaryQuorum::new(settings, settings.endpoints.clone()).check(limit).await
    }

    async fn audit(&self) -> Result<()> {
        watch::check(&self.connection).await
    }

    async fn watch(&self, hints: &Hints) -> Result<()> {
        watch::forward(&self.connection, hints).await
    }

    fn data_loss(&self, _: &LeaseName) -> Option<Moment> {
        self.connection.restart_wait.lost_at()
    }

    fn unanswered(&self, waited: Duration) {
        self.connection.failover.unanswered(waited);
    }

    /// Limits the grants of one heartbeat, since a script blocks the server.
    fn pace(&self) -> Pace {
        Pace { batch: const { NonZeroUsize::new(1000).unwrap() }, ..Pace::default() }
    }
}
