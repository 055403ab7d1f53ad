//! The nodes of queues, sessions and side records.
//!
//! The entries of a queue are the children of the lease's node. So each read and write of a lease
//! shows whether anybody waits, and a lease with waiters cannot be deleted. An entry's name has all
//! that a handover needs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use lease_core::backend::{AuxiliaryKey, AuxiliaryStore, Occupant, Place, SideKey, UnknownFields};
use lease_core::{Error, LeaseName, Result, async_trait};
use zookeeper_async::ZkError;

use crate::client::{ANY_VERSION, CreateMode};
use crate::delete::Deletion;
use crate::error::unless;
use crate::record::{self, Nodes, Record, Version};
use crate::requests::Requests;
use crate::session::Session;

/// For so many leases at once, so that heartbeats do not queue behind a listing of them all.
const LISTS_AT_ONCE: usize = 256;

/// No lease's node starts with a dot.
const SESSION: &str = ".session-";
const SIDE: &str = ".side-";

impl Nodes {
    fn auxiliary_path(&self, key: &AuxiliaryKey) -> String {
        match key {
            AuxiliaryKey::Entry(name, Place { number, id, timeout, .. }) => {
                format!("{}/{id}-{}-{number:010}", self.path(name), timeout.as_millis())
            }
            AuxiliaryKey::Session(id) => format!("{}/{SESSION}{id}", self.folder),
            AuxiliaryKey::Side(key) => format!("{}/{}", self.side_folder(key.name()), key.label()),
        }
    }

    /// Returns the parent of a lease's side records.
    fn side_folder(&self, name: &LeaseName) -> String {
        self.path_with_tag(SIDE, name)
    }

    /// Returns the entry or the session that has this path, if any has.
    pub(crate) fn auxiliary_key(&self, path: &str) -> Option<AuxiliaryKey> {
        let (parent, child) = path.rsplit_once('/')?;
        match child.strip_prefix(SESSION) {
            Some(id) => id.parse().ok().map(AuxiliaryKey::Session),
            None => Some(AuxiliaryKey::Entry(self.name(parent)?, place(child)?)),
        }
    }
}

fn place(child: &str) -> Option<Place> {
    let (id, rest) = child.split_once('-')?;
    let (millis, number) = rest.split_once('-')?;
    Some(Place::new(
        number.parse().ok()?,
        id.parse().ok()?,
        Duration::from_millis(millis.parse().ok()?),
    ))
}

impl Requests {
    async fn side_keys_of(&self, name: &LeaseName) -> Result<Vec<SideKey>> {
        let labels = self.children(&self.nodes.side_folder(name), false).await?;
        Ok(labels.iter().filter_map(|label| SideKey::new(name.clone(), label)).collect())
    }

    /// Does the same for a child of the folder. If that has no side record any more, it is deleted.
    async fn side_keys_in(&self, child: &str) -> Result<Vec<SideKey>> {
        let Some(name) = child.strip_prefix(SIDE).and_then(record::name_of) else {
            return Ok(Vec::new());
        };
        let keys = self.side_keys_of(&name).await?;
        if keys.is_empty() {
            let path = &self.nodes.side_folder(&name);
            // It fails if a record has been made meanwhile, or this client may only read.
            let delete = |session: Arc<Session>| async move {
                Ok(session.client().delete(path, ANY_VERSION).await)
            };
            let _ = self.call(path, delete).await?;
        }
        Ok(keys)
    }
}

#[async_trait]
impl AuxiliaryStore<Version> for Requests {
    async fn read(&self, key: &AuxiliaryKey) -> Result<Option<Record>> {
        let path = &self.nodes.auxiliary_path(key);
        let watch = self.is_watching() && !matches!(key, AuxiliaryKey::Side(_));
        let read = self.call(path, |session| async move {
            unless(ZkError::NoNode, session.client().get_data(path, watch).await)
        });
        Ok(read.await?.map(|(data, stat)| self.nodes.decode_any(&data, &stat)))
    }

    async fn write(
        &self,
        key: &AuxiliaryKey,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record>> {
        let is_replaced = self.failover.is_replaced();
        let written = self.swap(&self.nodes.auxiliary_path(key), expected, occupant).await?;
        // The next read must not be older than this write, and a new connection's server may lag.
        if matches!(key, AuxiliaryKey::Side(_)) && is_replaced() {
            let problem =
                format!("the connection to {} changed mid-request", self.ensemble().name());
            return Err(Error::Unavailable(problem.into()));
        }
        Ok(written)
    }

    async fn remove(&self, key: &AuxiliaryKey, expected: Option<&Record>) -> Result<bool> {
        let path = &self.nodes.auxiliary_path(key);
        let expected = expected.map(|record| &record.version);
        let deletion = match key {
            // The other keys have a random id in them.
            AuxiliaryKey::Side(key) if !key.is_holder() => {
                self.delete_alone(key.name(), path, expected).await?
            }
            _ => self.delete(path, expected).await?,
        };
        Ok(deletion == Deletion::Gone)
    }

    async fn join_queue(
        &self,
        name: &LeaseName,
        waiter: &Occupant,
    ) -> Result<Option<(Place, Record)>> {
        let millis = waiter.timeout.to_millis().unwrap_or_default();
        let path = &format!("{}/{}-{millis}-", self.nodes.path(name), waiter.grant);
        let data = &record::encode(Some(waiter), None);
        let create = self.call(path, |session| async move {
            let acl = self.ensemble().record_acl();
            unless(
                ZkError::NoNode,
                session.client().create(path, data, acl, CreateMode::Sequential).await,
            )
        });
        let Some((path, stat)) = create.await? else { return Ok(None) };
        let record = record::written(Some(waiter.clone()), UnknownFields::default(), &stat);
        Ok(path.rsplit('/').next().and_then(place).map(|place| (place, record)))
    }

    async fn list_queue(&self, name: &LeaseName) -> Result<Vec<Place>> {
        let watch =
            self.watch.lock().as_ref().is_some_and(|watch| watch.changes.is_queue_wanted(name));
        let children = self.children(&self.nodes.path(name), watch).await?;
        Ok(children.iter().filter_map(|child| place(child)).collect())
    }

    async fn list_keys(&self, prefix: &str) -> Result<Vec<AuxiliaryKey>> {
        if !prefix.is_empty() {
            return Ok(Vec::new());
        }
        let children = self.children(&self.nodes.folder, false).await?;
        let ids = children.iter().filter_map(|child| child.strip_prefix(SESSION)?.parse().ok());
        Ok(ids.map(AuxiliaryKey::Session).collect())
    }

    async fn list_side_keys(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        if let Some(name) = name {
            return self.side_keys_of(name).await;
        }
        let mut children = self.children(&self.nodes.folder, false).await?;
        children.retain(|child| child.starts_with(SIDE));
        let mut keys = Vec::new();
        for children in children.chunks(LISTS_AT_ONCE) {
            let lists = children.iter().map(|child| self.side_keys_in(child));
            keys.extend(try_join_all(lists).await?.concat());
        }
        Ok(keys)
    }

    async fn count_side_keys(&self, name: &LeaseName, _enough: usize) -> Result<usize> {
        let path = &self.nodes.side_folder(name);
        let stat =
            self.call(path, |session| async move { session.client().exists(path, false).await });
        Ok(stat.await?.map_or(0, |stat| stat.num_children.unsigned_abs() as usize))
    }

    fn count_entries(&self, record: &Record) -> Option<usize> {
        Some(record.version.children)
    }

    fn hands_over(&self) -> bool {
        true
    }

    async fn hand_over(
        &self,
        name: &LeaseName,
        expected: &Record,
        waiter: &Occupant,
    ) -> Result<Option<Record>> {
        if expected.version.matches_any() {
            return Ok(None);
        }
        let data = record::encode_handover(waiter, &expected.version);
        let stat = self.set(&self.nodes.path(name), &data, &expected.version).await?;
        Ok(stat.map(|stat| {
            let mut record = record::written(Some(waiter.clone()), UnknownFields::default(), &stat);
            record.version.is_handed_over = true;
            record
        }))
    }

    fn is_handed_over(&self, record: &Record) -> bool {
        record.version.is_handed_over
    }
}

#[cfg(test)]
mod tests {
    use lease_core::HeartbeatTimeout;

    use super::*;

    #[test]
    fn auxiliary_records_have_the_same_paths_in_every_release() {
        let nodes = Nodes::new("/shop", HeartbeatTimeout::Infinite).unwrap();
        let place = Place::new(12, 7.into(), Duration::from_secs(15));
        for (key, path) in [
            (
                AuxiliaryKey::Entry("a/b".parse().unwrap(), place),
                "/shop/leases/a%2Fb/00000000000000000000000000000007-15000-0000000012",
            ),
            (
                AuxiliaryKey::Session("ff".parse().unwrap()),
                "/shop/leases/.session-00000000000000ff",
            ),
        ] {
            assert_eq!(nodes.auxiliary_path(&key), path);
            assert_eq!(nodes.auxiliary_key(path), Some(key));
            assert_eq!(nodes.name(path), None);
        }
        let tick = AuxiliaryKey::Side(SideKey::new("a/b".parse().unwrap(), "tick").unwrap());
        assert_eq!(nodes.auxiliary_path(&tick), "/shop/leases/.side-a%2Fb/tick");
    }
}
