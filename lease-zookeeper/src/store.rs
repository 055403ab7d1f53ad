//! ZooKeeper as a [`RecordStore`].

use std::num::NonZeroUsize;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use lease_core::backend::{
    AuxiliaryStore, Changes, Listing, Occupant, Pace, RecordStore, Versioned, from_unix_millis,
};
use lease_core::{EndpointHealth, Error, LeaseName, Result, async_trait};
use zookeeper_async::{Acl, Permission};

use crate::record::Version;
use crate::requests::Requests;
use crate::watch;

/// How many reads a listing has on the wire at once. A server takes 1,000 by default.
const PIPELINE: usize = 512;

pub(crate) struct ZooKeeperStore(pub(crate) Requests);

impl ZooKeeperStore {
    async fn read_listed(
        &self,
        name: LeaseName,
    ) -> Result<Option<(LeaseName, Versioned<Version>)>> {
        let node = self.0.read_lease(&name).await?;
        Ok(node.map(|(data, stat)| (name, self.0.nodes.decode_any(&data, &stat))))
    }
}

#[async_trait]
impl RecordStore for ZooKeeperStore {
    type Version = Version;

    fn describe(&self) -> String {
        self.0.ensemble().name()
    }

    async fn get(&self, name: &LeaseName) -> Result<Option<Versioned<Version>>> {
        let node = self.0.read_lease(name).await?;
        node.map(|(data, stat)| self.0.nodes.decode(name, &data, &stat)).transpose()
    }

    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Versioned<Version>>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Versioned<Version>>> {
        self.0.swap(&self.0.nodes.path(name), expected, occupant).await
    }

    async fn list(&self, prefix: &str) -> Result<Listing<Version>> {
        let nodes = &self.0.nodes;
        let children = self.0.children(&nodes.folder, self.0.is_watching()).await?;
        let names = children.iter().filter_map(|it| nodes.name(&format!("{}/{it}", nodes.folder)));
        let names: Vec<_> = names.filter(|name| name.as_str().starts_with(prefix)).collect();
        let reads = stream::iter(names).map(|name| self.read_listed(name));
        let records: Result<Vec<_>> = reads.buffered(PIPELINE).try_collect().await;
        Ok(records?.into_iter().flatten().collect())
    }

    async fn list_removable(&self, prefix: &str) -> Result<Listing<Version>> {
        self.list(prefix).await
    }

    fn written_at(&self, record: &Versioned<Version>) -> Option<SystemTime> {
        from_unix_millis(record.version.written_unix_ms)
    }

    async fn delete(&self, name: &LeaseName, expected: &Versioned<Version>) -> Result<()> {
        if expected.version.matches_any() {
            return Ok(());
        }
        self.0.delete_lease(name, &expected.version).await
    }

    fn auxiliary(&self) -> Option<&dyn AuxiliaryStore<Version>> {
        Some(&self.0)
    }

    /// Checks the endpoints and the folder's ACL. The health check's lease has just made the
    /// folder, if it was not there.
    async fn audit(&self) -> Result<()> {
        self.0.connection.dialer().audit().await?;
        let folder = &self.0.nodes.folder;
        let acl =
            self.0.call(folder, |session| async move { session.client().get_acl(folder).await });
        let is_open = |acl: &Acl| {
            acl.scheme == "world"
                && (acl.perms.can(Permission::DELETE) || acl.perms.can(Permission::ADMIN))
        };
        if self.0.ensemble().login.is_some() && acl.await?.iter().any(is_open) {
            let problem = format!(
                "anyone may delete the leases in {folder}; give that node an ACL for `user`"
            );
            return Err(Error::Unsafe(format!("{}: {problem}", self.describe()).into()));
        }
        Ok(())
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        self.0.connection.dialer().check_endpoints(limit).await
    }

    async fn watch(&self, changes: Changes<Version>) -> Result<()> {
        watch::forward(&self.0, &changes).await
    }

    fn unanswered(&self, waited: Duration) {
        self.0.connection.unanswered(waited);
    }

    /// Allows many requests at once, in place of batches. The server syncs those that it has together.
    fn pace(&self) -> Pace {
        let requests = const { NonZeroUsize::new(256).unwrap() };
        Pace { batch: NonZeroUsize::MIN, requests, ..Pace::default() }
    }
}
