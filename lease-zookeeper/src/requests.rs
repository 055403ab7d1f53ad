//! Reading and writing nodes, through whichever server answers.

use std::sync::Arc;
use std::time::Duration;

use lease_core::backend::{Changes, Failover, Occupant, OneStore, Versioned};
use lease_core::{LeaseName, Result};
use parking_lot::Mutex;
use zookeeper_async::{Stat, ZkError, ZkResult};

use crate::cache::WatchCache;
use crate::client::CreateMode;
use crate::dial::Ensemble;
use crate::error::{convert, refusal, unless};
use crate::record::{self, Nodes, Record, Version};
use crate::session::Session;

pub(crate) struct Requests {
    pub(crate) failover: Failover<OneStore<Ensemble>>,
    pub(crate) nodes: Nodes,
    /// Set while the engine watches.
    pub(crate) watch: Mutex<Option<Arc<Watch>>>,
}

/// The engine's watch, on one connection.
pub(crate) struct Watch {
    pub(crate) changes: Changes<Version>,
    pub(crate) cache: WatchCache,
}

impl Requests {
    pub(crate) fn new(ensemble: Ensemble, nodes: Nodes, timeout: Duration) -> Self {
        let failover = Failover::new(OneStore::new(ensemble, timeout));
        Self { failover, nodes, watch: Mutex::default() }
    }

    pub(crate) fn ensemble(&self) -> &Ensemble {
        self.failover.dialer().inner()
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.watch.lock().is_some()
    }

    /// Returns the engine's watch, if somebody waits on this lease or follows it.
    pub(crate) fn watch_on(&self, name: &LeaseName) -> Option<Arc<Watch>> {
        self.watch.lock().clone().filter(|watch| watch.changes.is_wanted(name))
    }

    /// Makes requests about `path` on one session.
    pub(crate) async fn call<T, F>(
        &self,
        path: &str,
        request: impl FnOnce(Arc<Session>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = ZkResult<T>>,
    {
        let answer = self.failover.call(|session| async move {
            match session.ask(request(Arc::clone(&session))).await {
                Err(ZkError::NoAuth) => {
                    let ensemble = self.ensemble();
                    let folder = session.ask(session.client().get_acl(&self.nodes.folder)).await;
                    Err(refusal(
                        &ensemble.name(),
                        path,
                        ensemble.login.as_ref(),
                        &folder.unwrap_or_default(),
                    ))
                }
                result => result.map_err(|error| convert(&self.ensemble().name(), error)),
            }
        });
        answer.await
    }

    /// Reads a lease's node, and sets a watch on it if somebody waits.
    pub(crate) async fn read_lease(&self, name: &LeaseName) -> Result<Option<(Vec<u8>, Stat)>> {
        self.read_node(&self.nodes.path(name), self.watch_on(name).is_some()).await
    }

    /// Reads a node, and with `watch` sets a watch on it, even if it is not there.
    ///
    /// A follower may lag. But a new session is a write, and a session's reads follow its writes. So
    /// no later read is older, provided that this one is answered before the next session starts.
    pub(crate) async fn read_node(
        &self,
        path: &str,
        watch: bool,
    ) -> Result<Option<(Vec<u8>, Stat)>> {
        loop {
            let is_replaced = self.failover.is_replaced();
            let node = self.read_node_once(path, watch).await?;
            if !is_replaced() {
                return Ok(node);
            }
        }
    }

    async fn read_node_once(&self, path: &str, watch: bool) -> Result<Option<(Vec<u8>, Stat)>> {
        let read = self.call(path, |session| async move {
            let client = session.client();
            loop {
                let node = unless(ZkError::NoNode, client.get_data(path, watch).await)?;
                // Only `exists` sets a watch on a node that is not there.
                if node.is_some() || !watch || client.exists(path, true).await?.is_none() {
                    return Ok(node);
                }
            }
        });
        read.await
    }

    /// Returns the names of a node's children. One that is not there has none.
    pub(crate) async fn children(&self, path: &str, watch: bool) -> Result<Vec<String>> {
        let list = self.call(path, |session| async move {
            unless(ZkError::NoNode, session.client().get_children(path, watch).await)
        });
        Ok(list.await?.unwrap_or_default())
    }

    /// Does [`swap`](lease_core::backend::RecordStore::swap) on any node.
    pub(crate) async fn swap(
        &self,
        path: &str,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record>> {
        let data = &record::encode(occupant, expected.map(|record| &record.version));
        let stat = match expected {
            None => {
                let create = self.call(path, |session| async move {
                    self.ensemble().create(&session, path, data, CreateMode::Persistent).await
                });
                create.await?
            }
            Some(Versioned { version, occupant: before, .. }) if version.matches_any() => {
                // No write can be conditional here. So the first one only blocks the lease, which is
                // safe whatever it overwrites. If it makes version 0, it overwrote what was expected.
                let blind = record::encode_blind(before.as_ref(), occupant);
                match self.set(path, &blind, version).await? {
                    Some(stat) if stat.version == 0 => {
                        self.set(path, data, &Version { number: 0, ..version.clone() }).await?
                    }
                    _ => None,
                }
            }
            Some(expected) => self.set(path, data, &expected.version).await?,
        };
        // They are kept only for the grant that they belong to.
        let unknown = expected.map(|record| record.version.unknown.clone()).unwrap_or_default();
        Ok(stat.map(|stat| record::written(occupant.cloned(), unknown, &stat)))
    }

    /// Writes a node, if it has this version.
    pub(crate) async fn set(
        &self,
        path: &str,
        data: &[u8],
        version: &Version,
    ) -> Result<Option<Stat>> {
        let write = self.call(path, |session| async move {
            match session.client().set_data(path, data, version.number).await {
                Err(ZkError::BadVersion | ZkError::NoNode) => Ok(None),
                // On another node it is no success. Readers can tell: see `Nodes::decode`.
                result => result.map(|stat| (stat.czxid == version.czxid).then_some(stat)),
            }
        });
        write.await
    }
}
