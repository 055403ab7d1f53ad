//! The in-memory store, with faults that it does not have by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use lease_core::backend::{Backend, Block, Claim, Claimed, Grant, LeaseStore, Renewal};
use lease_core::{
    Clock, Config, Error, GrantId, Holder, LeaseName, LeaseProvider, MemoryStore, Moment, Result,
    async_trait,
};
use tokio::time::sleep;

#[derive(Clone, Default)]
pub(crate) struct OddStore {
    pub(crate) memory: MemoryStore,
    pub(crate) delay: Duration,
    pub(crate) sweep_time: Duration,
    pub(crate) forbids_release: bool,
    pub(crate) never_closes: bool,
    /// How often the engine has asked for a new connection.
    pub(crate) reconnections: Arc<AtomicU32>,
    pub(crate) listings: Arc<AtomicU32>,
}

impl OddStore {
    /// Makes a provider with the block `jobs`.
    pub(crate) fn provider(&self) -> LeaseProvider {
        let store = self.clone();
        let factory = move |_: &Block| Ok(Backend::store(store.clone()));
        LeaseProvider::new(Config::from_url("jobs", "odd:")).register("odd", factory)
    }

    async fn reach(&self) -> &MemoryStore {
        sleep(self.delay).await;
        &self.memory
    }
}

#[async_trait]
impl LeaseStore for OddStore {
    fn describe(&self) -> String {
        self.memory.describe()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        self.reach().await.claim(claim).await
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        self.reach().await.renew(grants, sent_at).await
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        if self.forbids_release {
            return Err(Error::NotPermitted("releases are forbidden".into()));
        }
        self.reach().await.release(grant).await
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.reach().await.abandon(name, id).await
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        self.reach().await.lookup(name).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        self.listings.fetch_add(1, SeqCst);
        self.reach().await.list(prefix).await
    }

    async fn sweep(&self, _: &str) -> Result<()> {
        sleep(self.sweep_time).await;
        Ok(())
    }

    fn unanswered(&self, _: Duration) {
        self.reconnections.fetch_add(1, SeqCst);
    }

    async fn close(&self) -> Result<()> {
        if self.never_closes {
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    fn clock(&self) -> Clock {
        self.memory.clock()
    }
}
