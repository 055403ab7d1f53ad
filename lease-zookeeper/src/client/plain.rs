//! Connections without TLS or SASL, made by zookeeper-async.

use std::net::SocketAddr;

use lease_core::{Result, async_trait};
use tokio::time::timeout;
use zookeeper_async::{Acl, Stat, WatchedEvent, ZkError, ZkResult, ZkState, ZooKeeper};

use super::{CLOSE_TIMEOUT, Client, CreateMode, Events, SESSION_TIMEOUT};
use crate::error::{convert, unless};
use crate::login::Credentials;

/// Connects and logs in. It must run on the session's own runtime.
pub(crate) async fn connect(
    store: String,
    peer: SocketAddr,
    credentials: Option<Credentials>,
    events: Events,
) -> Result<ZooKeeper> {
    let broken = events.broken.clone();
    let on_event = move |event: WatchedEvent| {
        if let Some(path) = event.path {
            events.fired(path);
        }
    };
    let peer = peer.to_string();
    let client =
        ZooKeeper::connect_with_retry_time(&peer, SESSION_TIMEOUT, on_event, CLOSE_TIMEOUT)
            .await
            .map_err(|error| convert(&store, error))?;
    // Its tasks have not run yet, since they share this thread. So no change is missed.
    let on_change = broken.clone();
    client.add_listener(move |state| {
        if state != ZkState::Connected {
            on_change.cancel();
        }
    });

    let answer = broken.run_until_cancelled(log_in_and_read(&client, credentials)).await;
    let error = match answer.unwrap_or(Err(ZkError::ConnectionLoss)) {
        Ok(()) => return Ok(client),
        // The library has this one name for all newer codes. Only the one that demands SASL is
        // followed by the end of the connection.
        Err(ZkError::Unimplemented) if timeout(CLOSE_TIMEOUT, broken.cancelled()).await.is_ok() => {
            ZkError::AuthFailed
        }
        Err(error) => error,
    };
    Err(convert(&store, error))
}

/// Logs in and reads. Connecting returns before the handshake, so only an answer shows that the
/// server serves.
async fn log_in_and_read(client: &ZooKeeper, credentials: Option<Credentials>) -> ZkResult<()> {
    if let Some(credentials) = credentials {
        client.add_auth("digest", credentials.digest()).await?;
    }
    unless(ZkError::NoAuth, client.exists("/", false).await)?;
    Ok(())
}

#[async_trait]
impl Client for ZooKeeper {
    async fn exists(&self, path: &str, watch: bool) -> ZkResult<Option<Stat>> {
        ZooKeeper::exists(self, path, watch).await
    }

    async fn get_data(&self, path: &str, watch: bool) -> ZkResult<(Vec<u8>, Stat)> {
        ZooKeeper::get_data(self, path, watch).await
    }

    async fn get_children(&self, path: &str, watch: bool) -> ZkResult<Vec<String>> {
        ZooKeeper::get_children(self, path, watch).await
    }

    async fn get_acl(&self, path: &str) -> ZkResult<Vec<Acl>> {
        let (acl, _stat) = ZooKeeper::get_acl(self, path).await?;
        Ok(acl)
    }

    async fn create(
        &self,
        path: &str,
        data: &[u8],
        acl: Vec<Acl>,
        mode: CreateMode,
    ) -> ZkResult<(String, Stat)> {
        let mode = match mode {
            CreateMode::Persistent => zookeeper_async::CreateMode::Persistent,
            CreateMode::Ephemeral => zookeeper_async::CreateMode::Ephemeral,
            CreateMode::Sequential => zookeeper_async::CreateMode::PersistentSequential,
        };
        self.create2(path, data.to_vec(), acl, mode).await
    }

    async fn set_data(&self, path: &str, data: &[u8], version: i32) -> ZkResult<Stat> {
        ZooKeeper::set_data(self, path, data.to_vec(), Some(version)).await
    }

    async fn delete(&self, path: &str, version: i32) -> ZkResult<()> {
        ZooKeeper::delete(self, path, Some(version)).await
    }

    async fn close(&self) {
        let _ = ZooKeeper::close(self).await;
    }
}
