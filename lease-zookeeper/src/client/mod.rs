//! What the store needs of a client library.
//!
//! zookeeper-async is the usual one. It has no TLS and no SASL, so connections with those use
//! zookeeper-client. Both speak here in the first one's types.

pub(crate) mod plain;
#[cfg(feature = "tls")]
pub(crate) mod secure;

use std::sync::Arc;
use std::time::Duration;

use lease_core::async_trait;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use zookeeper_async::{Acl, Stat, ZkResult};

/// Only says how soon the server forgets a dead client's watches.
const SESSION_TIMEOUT: Duration = Duration::from_secs(20);

/// How long it may take to close a connection in good order.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// In a write or a deletion, the version that matches every version of a node.
pub(crate) const ANY_VERSION: i32 = -1;

/// How long a node lasts.
#[derive(Clone, Copy)]
pub(crate) enum CreateMode {
    Persistent,
    /// Until its session ends.
    Ephemeral,
    /// Persistent, with a number after its name that is above those of its siblings.
    Sequential,
}

/// ZooKeeper's requests, on one session. Each is sent at most once.
///
/// With `watch`, a read sets a watch, which reports its path to the client's [`Events`].
#[async_trait]
pub(crate) trait Client: Send + Sync {
    async fn exists(&self, path: &str, watch: bool) -> ZkResult<Option<Stat>>;

    async fn get_data(&self, path: &str, watch: bool) -> ZkResult<(Vec<u8>, Stat)>;

    async fn get_children(&self, path: &str, watch: bool) -> ZkResult<Vec<String>>;

    async fn get_acl(&self, path: &str) -> ZkResult<Vec<Acl>>;

    /// Makes a node, and returns its path.
    async fn create(
        &self,
        path: &str,
        data: &[u8],
        acl: Vec<Acl>,
        mode: CreateMode,
    ) -> ZkResult<(String, Stat)>;

    async fn set_data(&self, path: &str, data: &[u8], version: i32) -> ZkResult<Stat>;

    async fn delete(&self, path: &str, version: i32) -> ZkResult<()>;

    /// Ends the session, and waits for the server to confirm that.
    async fn close(&self);
}

/// What a client reports without being asked.
#[derive(Clone, Default)]
pub(crate) struct Events {
    /// Where the paths of fired watches go, while anybody listens.
    listener: Arc<Mutex<Option<mpsc::UnboundedSender<String>>>>,
    /// Cancelled at the first disconnection.
    pub(crate) broken: CancellationToken,
}

impl Events {
    /// Returns the paths of the watches that fire from now on.
    pub(crate) fn listen(&self) -> mpsc::UnboundedReceiver<String> {
        let (sender, paths) = mpsc::unbounded_channel();
        *self.listener.lock() = Some(sender);
        paths
    }

    fn fired(&self, path: String) {
        if let Some(listener) = &*self.listener.lock() {
            let _ = listener.send(path);
        }
    }
}
