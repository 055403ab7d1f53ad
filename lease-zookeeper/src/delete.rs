//! Deleting nodes.
//!
//! The server checks only a version's number, which starts again on a node that is made anew. So a
//! request that is held up could hit the successor of the node that it was meant for. Where a path is
//! used again, an ephemeral node therefore admits one deleter at a time. That lasts as long as the
//! session, without which the request fails.

use std::sync::Arc;
use std::time::Duration;

use lease_core::{LeaseName, Result};
use tokio::time::timeout;
use zookeeper_async::{Acl, ZkError, ZkResult};

use crate::client::{ANY_VERSION, Client, CreateMode};
use crate::record::Version;
use crate::requests::Requests;
use crate::session::Session;

/// After this long a deletion no longer keeps a silent connection open.
const LONGEST_LOCK: Duration = Duration::from_secs(60);

/// What has come of a deletion.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deletion {
    Gone,
    /// The node has another version, or has children.
    Refused,
    /// Another client is deleting a node of the same lease.
    Locked,
}

impl Requests {
    /// Deletes a node whose path is never used again, with `expected` only in that version.
    pub(crate) async fn delete(&self, path: &str, expected: Option<&Version>) -> Result<Deletion> {
        self.call(path, |session| async move { delete(session.client(), path, expected).await })
            .await
    }

    /// Does the same for a node of the lease `name` that may be made anew.
    pub(crate) async fn delete_alone(
        &self,
        name: &LeaseName,
        path: &str,
        expected: Option<&Version>,
    ) -> Result<Deletion> {
        let lock = self.nodes.path_with_tag(".sweep-", name);
        let acl = self.ensemble().record_acl();
        let target = path.to_owned();
        let expected = expected.cloned();
        let in_a_task = |session: Arc<Session>| async move {
            // If it were dropped half-way, the lock would stay for as long as the connection.
            let task = tokio::spawn(timeout(LONGEST_LOCK, async move {
                let client = session.client();
                session.ask(delete_under_lock(client, &lock, acl, &target, expected.as_ref())).await
            }));
            match task.await {
                Ok(Ok(deletion)) => deletion,
                Ok(Err(_)) | Err(_) => Err(ZkError::ConnectionLoss),
            }
        };
        self.call(path, in_a_task).await
    }
}

async fn delete_under_lock(
    client: &dyn Client,
    lock: &str,
    acl: Vec<Acl>,
    path: &str,
    expected: Option<&Version>,
) -> ZkResult<Deletion> {
    match client.create(lock, &[], acl, CreateMode::Ephemeral).await {
        Ok(_) => {}
        Err(ZkError::NodeExists) => return Ok(Deletion::Locked),
        // There is not even the folder of leases.
        Err(ZkError::NoNode) => return Ok(Deletion::Gone),
        Err(error) => return Err(error),
    }
    let deletion = delete_unless_made_anew(client, path, expected).await;
    client.delete(lock, ANY_VERSION).await?;
    deletion
}

async fn delete_unless_made_anew(
    client: &dyn Client,
    path: &str,
    expected: Option<&Version>,
) -> ZkResult<Deletion> {
    if let Some(expected) = expected {
        match client.exists(path, false).await? {
            None => return Ok(Deletion::Gone),
            Some(stat) if stat.czxid != expected.czxid => return Ok(Deletion::Refused),
            Some(_) => {}
        }
    }
    delete(client, path, expected).await
}

async fn delete(client: &dyn Client, path: &str, expected: Option<&Version>) -> ZkResult<Deletion> {
    match client.delete(path, expected.map_or(ANY_VERSION, |version| version.number)).await {
        Ok(()) | Err(ZkError::NoNode) => Ok(Deletion::Gone),
        Err(ZkError::BadVersion | ZkError::NotEmpty) => Ok(Deletion::Refused),
        Err(error) => Err(error),
    }
}
