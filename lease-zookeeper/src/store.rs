//! ZooKeeper as a [`RecordStore`].

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lease_core::backend::{
    AuxiliaryStore, Changes, Listing, Occupant, Pace, RecordStore, from_unix_millis,
};
use lease_core::{EndpointHealth, Error, LeaseName, Result, async_trait};
use zookeeper_async::{Acl, Permission};

use crate::listing::{Listings, Source};
use crate::record::{Record, Version};
use crate::requests::Requests;
use crate::watch;

pub(crate) struct ZooKeeperStore {
    requests: Arc<Requests>,
    listings: Arc<Listings>,
}

impl ZooKeeperStore {
    pub(crate) fn new(requests: Requests) -> Self {
        let requests = Arc::new(requests);
        Self { listings: Listings::new(Arc::clone(&requests)), requests }
    }
}

#[async_trait]
impl RecordStore for ZooKeeperStore {
    type Version = Version;

    fn describe(&self) -> String {
        self.requests.ensemble().name()
    }

    async fn get(&self, name: &LeaseName) -> Result<Option<Record>> {
        let node = self.requests.read_lease(name).await?;
        // No watch reports a new number of waiters, and an older one must not replace this read's.
        if let Some(watch) = self.requests.watch_on(name) {
            watch.cache.forget(name);
        }
        node.map(|(data, stat)| self.requests.nodes.decode(name, &data, &stat)).transpose()
    }

    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record>> {
        self.requests.swap(&self.requests.nodes.path(name), expected, occupant).await
    }

    async fn list(&self, prefix: &str) -> Result<Listing<Version>> {
        self.listings.list(prefix, Source::Server).await
    }

    async fn list_again(&self, prefix: &str) -> Result<Option<Listing<Version>>> {
        if !self.requests.is_watching() {
            return Ok(None);
        }
        self.listings.list(prefix, Source::Cache).await.map(Some)
    }

    fn lists_all_again(&self) -> bool {
        true
    }

    async fn list_removable(&self, prefix: &str) -> Result<Listing<Version>> {
        self.list(prefix).await
    }

    fn written_at(&self, record: &Record) -> Option<SystemTime> {
        from_unix_millis(record.version.written_unix_ms)
    }

    async fn delete(&self, name: &LeaseName, expected: &Record) -> Result<()> {
        if expected.version.matches_any() {
            return Ok(());
        }
        let path = self.requests.nodes.path(name);
        self.requests.delete_alone(name, &path, Some(&expected.version)).await?;
        Ok(())
    }

    fn auxiliary(&self) -> Option<&dyn AuxiliaryStore<Version>> {
        Some(&*self.requests)
    }

    /// Checks the endpoints and the folder's ACL. The health check's lease has just made the
    /// folder, if it was not there.
    async fn audit(&self) -> Result<()> {
        self.requests.failover.dialer().audit().await?;
        let folder = &self.requests.nodes.folder;
        let acl = self
            .requests
            .call(folder, |session| async move { session.client().get_acl(folder).await });
        let is_open = |acl: &Acl| {
            acl.scheme == "world"
                && (acl.perms.can(Permission::DELETE) || acl.perms.can(Permission::ADMIN))
        };
        if self.requests.ensemble().login.is_some() && acl.await?.iter().any(is_open) {
            let problem = format!(
                "anyone may delete the leases in {folder}; give that node an ACL for `user`"
            );
            return Err(Error::Unsafe(format!("{}: {problem}", self.describe()).into()));
        }
        Ok(())
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        self.requests.failover.dialer().check_endpoints(limit).await
    }

    async fn watch(&self, changes: Changes<Version>) -> Result<()> {
        watch::forward(&self.requests, &changes).await
    }

    fn unanswered(&self, waited: Duration) {
        self.requests.failover.unanswered(waited);
    }

    /// Allows many requests at once, in place of batches. The server syncs those that it has together.
    fn pace(&self) -> Pace {
        let requests = const { NonZeroUsize::new(256).unwrap() };
        Pace { batch: NonZeroUsize::MIN, requests, ..Pace::default() }
    }
}
