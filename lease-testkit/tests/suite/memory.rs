//! The `LeaseStore` level.

use std::time::Duration;

use lease_core::backend::{Backend, Block, Claim, Claimed, Grant, LeaseStore, Pace, Renewal};
use lease_core::{Clock, GrantId, Holder, LeaseName, MemoryStore, Moment, Result, async_trait};
use lease_testkit::{Access, Fixture, Link, conformance};

#[derive(Default)]
pub(crate) struct Memory(pub(crate) MemoryStore);

#[async_trait]
impl Fixture for Memory {
    async fn access(&self, link: &Link) -> Access {
        Access::new(link.wrap(self.0.clone()))
    }

    fn expiry_lag(&self) -> Duration {
        Duration::from_millis(5)
    }

    fn follows_paused_clock(&self) -> bool {
        true
    }

    async fn wipe(&self) {
        assert!(self.0.lose("job"));
    }

    async fn delete_record(&self, name: &str) {
        assert!(self.0.lose(name));
    }
}

conformance!(suite, Memory::default(), has: [Queue, SideRecords], lacks: [
    Restart = "the store lives in the test's own process",
    Damage = "its records are never serialized",
]);

/// A store that has only the required methods, so that the others' defaults are tested.
#[derive(Clone, Default)]
struct Minimal(MemoryStore);

#[async_trait]
impl LeaseStore for Minimal {
    fn describe(&self) -> String {
        self.0.describe()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        self.0.claim(claim).await
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        self.0.renew(grants, sent_at).await
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        self.0.release(grant).await
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.0.abandon(name, id).await
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        self.0.lookup(name).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        self.0.list(prefix).await
    }

    fn clock(&self) -> Clock {
        self.0.clock()
    }

    fn pace(&self) -> Pace {
        Pace { poll: Duration::from_millis(50), ..Pace::default() }
    }
}

#[async_trait]
impl Fixture for Minimal {
    async fn access(&self, link: &Link) -> Access {
        let store = self.clone();
        Access::new(link.wrap(move |_: &Block| Ok(Backend::store(store.clone()))))
    }

    fn follows_paused_clock(&self) -> bool {
        true
    }

    async fn delete_record(&self, name: &str) {
        assert!(self.0.lose(name));
    }
}

conformance!(minimal, Minimal::default(), lacks: [
    Hints = "it does not implement `watch`",
    Restart = "the store lives in the test's own process",
    Wipe = "the store lives in the test's own process",
    Damage = "its records are never serialized",
]);
