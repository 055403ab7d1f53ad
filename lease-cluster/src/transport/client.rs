//! Calls to other nodes, over one connection for each.

use std::collections::HashMap;
use std::fmt::Display;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::Uri;
use lease_core::backend::{Address, Dial, Failover};
use lease_core::{Error, OwnerName, Result, async_trait, tls};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use super::connection::Connection;
use super::error::CallError;
use super::security::Security;
use crate::member::Member;

/// After this the caller looks again who the host is.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Another node, and the connection to it.
type Peer = Failover<PeerDialer>;

pub(super) struct Client {
    security: Arc<Security>,
    max_message_size: usize,
    peers: Mutex<HashMap<OwnerName, Arc<Peer>>>,
}

impl Client {
    pub(super) fn new(security: Arc<Security>, max_message_size: usize) -> Self {
        Self { security, max_message_size, peers: Mutex::default() }
    }

    /// Sends one call to `host`, and returns the body of its reply.
    pub(super) async fn send(
        &self,
        host: &Member,
        route: &Uri,
        body: Bytes,
        deadline: Instant,
    ) -> Result<Bytes, CallError> {
        let peer = self.peer(host)?;
        let mut connection = match timeout_at(deadline, open_connection(&peer)).await {
            Ok(connection) => connection.map_err(not_sent)?,
            Err(_) => return Err(CallError::NoHost(format!("{:?} does not answer", host.id))),
        };
        timeout_at(deadline, connection.call(route, body)).await.unwrap_or(Err(CallError::Timeout))
    }

    fn peer(&self, host: &Member) -> Result<Arc<Peer>, CallError> {
        let mut peers = self.peers.lock();
        if let Some(peer) = peers.get(&host.id) {
            return Ok(Arc::clone(peer));
        }
        let address = host.address.as_deref().and_then(|address| Address::parse(address, 0));
        let Some(address) = address else {
            return Err(CallError::Refused(format!("{:?} does not listen", host.id)));
        };
        // No id is used twice, so the nodes that have gone must be forgotten.
        peers.retain(|_, peer| Arc::strong_count(peer) > 1 || !peer.dialer().open.is_empty());
        let peer = Arc::new(Failover::new(PeerDialer {
            node: host.id.clone(),
            address,
            security: Arc::clone(&self.security),
            max_message_size: self.max_message_size,
            open: TaskTracker::new(),
        }));
        peers.insert(host.id.clone(), Arc::clone(&peer));
        Ok(peer)
    }
}

/// Returns the connection to `peer`, or a new one if that has closed.
async fn open_connection(peer: &Peer) -> Result<Connection> {
    let mut was_closed = false;
    let unless_closed = |connection: Arc<Connection>| {
        was_closed = connection.is_closed();
        // Any error makes the failover drop the connection.
        let closed = || Err(Error::Unavailable("the connection has closed".into()));
        ready(if was_closed { closed() } else { Ok(Connection::clone(&connection)) })
    };
    let present = peer.call(unless_closed).await;
    if !was_closed {
        return present;
    }
    Box::pin(peer.call(|connection| ready(Ok(Connection::clone(&connection))))).await
}

/// Converts the error of a [`PeerDialer`].
fn not_sent(error: Error) -> CallError {
    match error {
        Error::NotPermitted(why) => CallError::Refused(why.to_string()),
        Error::Unavailable(why) => CallError::NoHost(why.to_string()),
        other => CallError::NoHost(other.to_string()),
    }
}

struct PeerDialer {
    node: OwnerName,
    address: Address,
    security: Arc<Security>,
    max_message_size: usize,
    /// The tasks of its open connections.
    open: TaskTracker,
}

impl PeerDialer {
    /// Opens a connection, and completes its handshake. The kernel accepts connections for a node
    /// that is closing or stopped, and without the handshake a call on one would be in doubt.
    async fn connect(&self) -> Result<Connection> {
        let opened =
            Connection::open(&self.address, &self.security, self.max_message_size, &self.open);
        let mut connection = opened.await.map_err(|error| {
            self.unreachable(tls::rejection(&*error).unwrap_or_else(|| error.to_string()))
        })?;
        match connection.handshake(&self.security, &self.node).await {
            Ok(()) => Ok(connection),
            Err(CallError::Refused(why)) => Err(Error::NotPermitted(why.into())),
            Err(CallError::NoHost(why)) => Err(Error::Unavailable(why.into())),
            Err(CallError::InDoubt(why)) => Err(self.unreachable(why)),
            Err(other) => Err(self.unreachable(other)),
        }
    }

    fn unreachable(&self, why: impl Display) -> Error {
        Error::Unavailable(format!("cannot reach {}: {why}", self.address).into())
    }
}

#[async_trait]
impl Dial for PeerDialer {
    type Client = Connection;

    async fn dial(&self, _endpoint: usize) -> Result<Connection> {
        let connected = timeout(CONNECT_TIMEOUT, self.connect()).await;
        connected.unwrap_or_else(|_| Err(self.unreachable("it does not answer")))
    }
}
