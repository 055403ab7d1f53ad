//! PostgreSQL as a [`LeaseStore`].

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lease_core::backend::{
    Applied, Batch, Claim, Claimed, Grant, Hints, LeaseStore, Pace, QueueSupport, Renewal,
    Revocation, SideStore, Sweep, Unused,
};
use lease_core::{
    EndpointHealth, Error, GrantId, Holder, LeaseName, Moment, Result, Waiter, async_trait,
};

use crate::claim::{Claims, LastClaim, SuccessorTtl};
use crate::client::Connector;
use crate::database::Database;
use crate::record::Records;
use crate::side::SideRecords;
use crate::waiters::Waiters;
use crate::watch::Listener;
use crate::{audit, queue, renew, sweep};

/// The leases of one block.
pub(crate) struct PostgresStore {
    database: Arc<Database>,
    records: Arc<Records>,
    claims: Arc<Claims>,
    side: SideRecords,
    /// A block that uses the application's pool may have neither of these.
    connector: Option<Arc<Connector>>,
    listener: Option<Listener>,
}

impl PostgresStore {
    /// Makes a store that listens for notifications through `connector`, if there is one.
    pub(crate) fn new(
        database: Database,
        connector: Option<Arc<Connector>>,
        limit: Duration,
    ) -> Self {
        let database = Arc::new(database);
        let records = Arc::new(Records::new(database.clone()));
        let waiters = Arc::new(Waiters::default());
        let claims = Arc::new(Claims::new(database.clone(), records.clone(), waiters.clone()));
        let side = SideRecords::new(database.clone(), claims.clone());
        let listener =
            connector.clone().map(|it| Listener::new(database.clone(), it, waiters, limit));
        Self { database, records, claims, side, connector, listener }
    }
}

#[async_trait]
impl LeaseStore for PostgresStore {
    fn describe(&self) -> String {
        self.database.name.clone()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        self.claims.claim(claim).await
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        renew::renew(&self.database, grants, sent_at).await
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        self.claims.release(grant).await
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.claims.leave(name, id, LastClaim::Unanswered).await
    }

    async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.claims.leave(name, id, LastClaim::Answered).await
    }

    async fn revoke(&self, Revocation { grant, placeholder, .. }: &Revocation) -> Result<bool> {
        self.claims
            .replace(&grant.name, grant.id, placeholder, SuccessorTtl::StaysProvisional)
            .await
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        self.records.lookup(name).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        self.records.list(prefix).await
    }

    /// Keeps the rows of a batch locked for no more than some milliseconds.
    fn max_batch(&self) -> NonZeroUsize {
        const { NonZeroUsize::new(100).unwrap() }
    }

    async fn apply(&self, batch: &Batch<'_>) -> Result<Applied> {
        self.claims.apply(batch).await
    }

    fn queue_support(&self) -> QueueSupport {
        QueueSupport::Ordered
    }

    async fn waiters(&self, name: &LeaseName) -> Result<Vec<Waiter>> {
        queue::waiters(&self.database, name).await
    }

    fn side_store(&self) -> Option<&dyn SideStore> {
        Some(&self.side)
    }

    async fn find_unused(&self, sweep: &Sweep) -> Result<Unused> {
        sweep::find_unused(&self.database, &self.records, sweep).await
    }

    async fn remove_unused(&self, _: &Sweep, names: &[LeaseName]) -> Result<usize> {
        sweep::remove_unused(&self.database, &self.records, names).await
    }

    async fn audit(&self) -> Result<()> {
        audit::audit(&self.database).await
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        match &self.connector {
            Some(connector) => connector.check_servers(limit).await,
            None => Vec::new(),
        }
    }

    async fn verify_location(&self) -> Result<()> {
        audit::verify_location(&self.database).await
    }

    fn data_loss(&self, _: &LeaseName) -> Option<Moment> {
        self.records.lost_at()
    }

    async fn watch(&self, hints: &Hints) -> Result<()> {
        match &self.listener {
            Some(listener) => listener.forward(hints).await,
            None => Err(Error::Unsupported("the application's pool cannot listen".into())),
        }
    }

    fn unanswered(&self, waited: Duration) {
        self.database.pool.close_older(waited);
        if let Some(listener) = &self.listener {
            listener.unanswered(waited);
        }
    }

    async fn close(&self) -> Result<()> {
        self.database.pool.close_older(Duration::ZERO);
        Ok(())
    }

    fn pace(&self) -> Pace {
        let batch = const { NonZeroUsize::new(1000).unwrap() };
        Pace { batch, poll: Duration::from_millis(250), ..Pace::default() }
    }
}
