//! The node that shows whether two endpoints belong to one ensemble.
//!
//! It is ephemeral, so nothing piles up. Once it is gone, its folder's creation tells the ensemble.

use lease_core::backend::Probe;
use lease_core::{GrantId, Result, async_trait};
use zookeeper_async::ZkError;

use crate::client::CreateMode;
use crate::dial::Ensemble;
use crate::error::{convert, unless};
use crate::session::Session;

pub(crate) struct ProbeNode {
    path: String,
    /// The zxid and the time of the folder's creation.
    folder_created: Option<(i64, i64)>,
}

impl Ensemble {
    /// Returns the zxid and the time of a node's creation, if it is there.
    async fn created(&self, session: &Session, path: &str) -> Result<Option<(i64, i64)>> {
        let stat = session.ask(session.client().exists(path, false)).await;
        let stat = stat.map_err(|error| convert(&self.name(), error))?;
        Ok(stat.map(|stat| (stat.czxid, stat.ctime)))
    }
}

#[async_trait]
impl Probe for Ensemble {
    type Key = ProbeNode;

    fn describe(&self, endpoint: usize) -> String {
        format!("ZooKeeper at {}", self.endpoints[endpoint])
    }

    async fn write_key(&self, session: &Session) -> Result<Option<ProbeNode>> {
        // No lease's node starts with a dot.
        let path = format!("{}/.probe-{}", self.folder, GrantId::random());
        let created = session.ask(self.create(session, &path, &[], CreateMode::Ephemeral)).await;
        let created =
            unless(ZkError::NoAuth, created).map_err(|error| convert(&self.name(), error))?;
        if created.is_none() {
            return Ok(None);
        }
        Ok(Some(ProbeNode { path, folder_created: self.created(session, &self.folder).await? }))
    }

    /// Looks for the node. The session is newer than the write, and a session's reads follow its
    /// own creation.
    async fn has_key(&self, session: &Session, node: &ProbeNode) -> Result<bool> {
        Ok(self.created(session, &node.path).await?.is_some())
    }

    async fn had_key(&self, session: &Session, node: &ProbeNode) -> Result<bool> {
        Ok(self.created(session, &self.folder).await? == node.folder_created)
    }
}
