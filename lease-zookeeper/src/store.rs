//! Reading and replacing lease nodes.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use lease_core::backend::{Changes, Failover, Occupant, OneStore, RecordStore, Versioned};
use lease_core::{EndpointHealth, Error, LeaseName, Result, async_trait};
use parking_lot::Mutex;
use zookeeper_async::{Acl, Permission, Stat, ZkError, ZkResult};

use crate::client::CreateMode;
use crate::connection::Ensemble;
use crate::error::{convert, refusal, unless};
use crate::login::Login;
use crate::record::{self, Nodes, Version};
use crate::session::Session;

/// How many reads a listing has on the wire at once. A server takes 1,000 by default.
const PIPELINE: usize = 512;

pub(crate) struct ZooKeeperStore {
    pub(crate) connection: Failover<OneStore<Ensemble>>,
    pub(crate) nodes: Nodes,
    /// Set while the engine watches.
    pub(crate) changes: Mutex<Option<Changes<Version>>>,
}

impl ZooKeeperStore {
    pub(crate) fn new(ensemble: Ensemble, nodes: Nodes, timeout: Duration) -> Self {
        let connection = Failover::new(OneStore::new(ensemble, timeout));
        Self { connection, nodes, changes: Mutex::default() }
    }

    fn ensemble(&self) -> &Ensemble {
        self.connection.dialer().inner()
    }

    fn login(&self) -> Option<&Login> {
        self.ensemble().login.as_ref()
    }

    /// Reads a lease's node, and sets a watch on it if somebody waits.
    ///
    /// A follower may lag. But a new session is a write, and a session's reads follow its writes.
    async fn read(&self, name: &LeaseName) -> Result<Option<(Vec<u8>, Stat)>> {
        let path = &self.nodes.path(name);
        let watch = self.changes.lock().as_ref().is_some_and(|changes| changes.is_wanted(name));
        let read = self.connection.call(|session| async move {
            let client = session.client();
            let read = async {
                loop {
                    let node = unless(ZkError::NoNode, client.get_data(path, watch).await)?;
                    // Only `exists` sets a watch on a node that is not there.
                    if node.is_some() || !watch || client.exists(path, true).await?.is_none() {
                        return Ok(node);
                    }
                }
            };
            self.ask(&session, path, read).await
        });
        read.await
    }

    /// Reads a lease's record for a listing, which no damage fails.
    async fn read_listed(
        &self,
        name: LeaseName,
    ) -> Result<Option<(LeaseName, Versioned<Version>)>> {
        let Some((data, stat)) = self.read(&name).await? else { return Ok(None) };
        let damaged = |_| record::versioned(Some(Occupant::of_damaged_record()), &data, &stat);
        let record = self.nodes.decode(&name, &data, &stat).unwrap_or_else(damaged);
        Ok(Some((name, record)))
    }

    async fn ask<T>(
        &self,
        session: &Session,
        path: &str,
        request: impl Future<Output = ZkResult<T>>,
    ) -> Result<T> {
        match session.ask(request).await {
            Err(ZkError::NoAuth) => {
                let folder = session.ask(session.client().get_acl(&self.nodes.folder)).await;
                Err(refusal(&self.describe(), path, self.login(), &folder.unwrap_or_default()))
            }
            result => result.map_err(|error| convert(&self.describe(), error)),
        }
    }
}

/// Writes the node that was created at `czxid`, if it has this version number.
async fn set(
    session: &Session,
    path: &str,
    data: &[u8],
    number: i32,
    czxid: i64,
) -> ZkResult<Option<Stat>> {
    match session.client().set_data(path, data, number).await {
        Err(ZkError::BadVersion | ZkError::NoNode) => Ok(None),
        // On another node it is no success. Readers can tell: see `Nodes::decode`.
        result => result.map(|stat| (stat.czxid == czxid).then_some(stat)),
    }
}

#[async_trait]
impl RecordStore for ZooKeeperStore {
    type Version = Version;

    fn describe(&self) -> String {
        self.ensemble().name()
    }

    async fn get(&self, name: &LeaseName) -> Result<Option<Versioned<Version>>> {
        let node = self.read(name).await?;
        node.map(|(data, stat)| self.nodes.decode(name, &data, &stat)).transpose()
    }

    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Versioned<Version>>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Versioned<Version>>> {
        let path = &self.nodes.path(name);
        let data = &record::encode(occupant, expected.map(|record| &record.version));
        let written = self.connection.call(|session| async move {
            let write = async {
                let Some(Versioned { version, occupant: before, .. }) = expected else {
                    return self
                        .ensemble()
                        .create(&session, path, data, CreateMode::Persistent)
                        .await;
                };
                if !version.matches_any() {
                    return set(&session, path, data, version.number, version.czxid).await;
                }
                // No write can be conditional here. So the first one only blocks the lease, which is
                // safe whatever it overwrites. If it makes version 0, it overwrote what was expected.
                let blind = record::encode_blind(before.as_ref(), occupant);
                match set(&session, path, &blind, -1, version.czxid).await? {
                    Some(stat) if stat.version == 0 => {
                        set(&session, path, data, 0, version.czxid).await
                    }
                    _ => Ok(None),
                }
            };
            self.ask(&session, path, write).await
        });
        Ok(written.await?.map(|stat| record::versioned(occupant.cloned(), data, &stat)))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(LeaseName, Versioned<Version>)>> {
        let folder = &self.nodes.folder;
        let watch = self.changes.lock().is_some();
        let children = self.connection.call(|session| async move {
            let list = async {
                unless(ZkError::NoNode, session.client().get_children(folder, watch).await)
            };
            self.ask(&session, folder, list).await
        });
        let children = children.await?.unwrap_or_default();
        let names =
            children.iter().filter_map(|child| self.nodes.name(&format!("{folder}/{child}")));
        let names: Vec<_> = names.filter(|name| name.as_str().starts_with(prefix)).collect();
        let reads = stream::iter(names).map(|name| self.read_listed(name));
        let records: Result<Vec<_>> = reads.buffered(PIPELINE).try_collect().await;
        Ok(records?.into_iter().flatten().collect())
    }

    async fn delete(&self, name: &LeaseName, expected: &Versioned<Version>) -> Result<()> {
        if expected.version.matches_any() {
            return Ok(());
        }
        let path = &self.nodes.path(name);
        let deleted = self.connection.call(|session| async move {
            let delete = async {
                match session.client().delete(path, expected.version.number).await {
                    Err(ZkError::BadVersion | ZkError::NoNode) => Ok(()),
                    result => result,
                }
            };
            self.ask(&session, path, delete).await
        });
        deleted.await
    }

    /// Checks the endpoints and the folder's ACL. The health check's lease has just made the
    /// folder, if it was not there.
    async fn audit(&self) -> Result<()> {
        self.connection.dialer().audit().await?;
        let folder = &self.nodes.folder;
        let acl = self.connection.call(|session| async move {
            self.ask(&session, folder, session.client().get_acl(folder)).await
        });
        let is_open = |acl: &Acl| {
            acl.scheme == "world"
                && (acl.perms.can(Permission::DELETE) || acl.perms.can(Permission::ADMIN))
        };
        if self.login().is_some() && acl.await?.iter().any(is_open) {
            let problem = format!(
                "anyone may delete the leases in {folder}; give that node an ACL for `user`"
            );
            return Err(Error::Unsafe(format!("{}: {problem}", self.describe()).into()));
        }
        Ok(())
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        self.connection.dialer().check_endpoints(limit).await
    }

    async fn watch(&self, changes: Changes<Version>) -> Result<()> {
        self.forward(changes).await
    }

    fn unanswered(&self, waited: Duration) {
        self.connection.unanswered(waited);
    }
}
