//! Calls to other nodes, over one connection for each.

use std::collections::HashMap;
use std::fmt::Display;
use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::Uri;
use lease_core::backend::{Address, Dial, Failover};
use lease_core::{Error, Result, async_trait, tls};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use super::connection::Connection;
use super::error::CallError;
use super::security::Security;
use crate::member::Member;
use crate::metadata::Encryption;

/// After this the caller looks again who the host is.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The node that a call goes to.
#[derive(Clone, Copy)]
pub(crate) struct Peer<'a> {
    pub(crate) id: &'a str,
    pub(crate) address: Option<&'a str>,
    pub(crate) encryption: Option<Encryption>,
}

impl<'a> Peer<'a> {
    pub(crate) fn of(member: &'a Member) -> Self {
        Self {
            id: member.id.as_str(),
            address: member.address.as_deref(),
            encryption: member.encryption,
        }
    }
}

/// The connection to one node, which is opened again when it has closed.
type Link = Failover<PeerDialer>;

pub(super) struct Client {
    pub(super) security: Arc<Security>,
    max_message_size: usize,
    /// By the node's id.
    links: Mutex<HashMap<String, Arc<Link>>>,
}

impl Client {
    pub(super) fn new(security: Arc<Security>, max_message_size: usize) -> Self {
        Self { security, max_message_size, links: Mutex::default() }
    }

    /// Sends one call to `host`, and returns the body of its reply. It gives up when `moved` resolves.
    pub(super) async fn send(
        &self,
        host: Peer<'_>,
        route: &Uri,
        body: Bytes,
        deadline: Instant,
        moved: impl Future<Output = ()>,
    ) -> Result<Bytes, CallError> {
        let link = self.link_to(host)?;
        let mut moved = pin!(moved);
        let silent = || CallError::NoHost(format!("{:?} does not answer", host.id));
        let mut connection = tokio::select! {
            biased;
            opened = timeout_at(deadline, open_connection(&link)) => {
                opened.map_err(|_| silent())?.map_err(not_sent)?
            }
            () = &mut moved => return Err(silent()),
        };
        tokio::select! {
            biased;
            reply = timeout_at(deadline, connection.call(route, body)) => {
                reply.unwrap_or(Err(CallError::Timeout))
            }
            () = moved => {
                Err(CallError::InDoubt("its host lost the lease before it replied".to_owned()))
            }
        }
    }

    fn link_to(&self, host: Peer<'_>) -> Result<Arc<Link>, CallError> {
        let mut links = self.links.lock();
        if let Some(link) = links.get(host.id) {
            return Ok(Arc::clone(link));
        }
        let Some(address) = host.address.and_then(|address| Address::parse(address, 0)) else {
            return Err(CallError::Refused(format!("{:?} does not listen", host.id)));
        };
        self.security.check_peer(host.encryption)?;
        // No id is used twice, so the nodes that have gone must be forgotten.
        links.retain(|_, link| Arc::strong_count(link) > 1 || !link.dialer().open.is_empty());
        let link = Arc::new(Failover::new(PeerDialer {
            node: host.id.to_owned(),
            address,
            security: Arc::clone(&self.security),
            max_message_size: self.max_message_size,
            open: TaskTracker::new(),
        }));
        links.insert(host.id.to_owned(), Arc::clone(&link));
        Ok(link)
    }
}

/// Returns the connection of `link`, or a new one if that has closed.
async fn open_connection(link: &Link) -> Result<Connection> {
    let mut was_closed = false;
    let unless_closed = |connection: Arc<Connection>| {
        was_closed = connection.is_closed();
        // Any error makes the failover drop the connection.
        let closed = || Err(Error::Unavailable("the connection has closed".into()));
        ready(if was_closed { closed() } else { Ok(Connection::clone(&connection)) })
    };
    let present = link.call(unless_closed).await;
    if !was_closed {
        return present;
    }
    Box::pin(link.call(|connection| ready(Ok(Connection::clone(&connection))))).await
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
    node: String,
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
        let mut connection = opened.await.map_err(|error| match error.downcast_ref() {
            Some(CallError::Refused(why)) => Error::NotPermitted(why.clone().into()),
            _ => self.unreachable(tls::rejection(&*error).unwrap_or_else(|| error.to_string())),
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
