//! A node's server and client, as one.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use hyper::Uri;
use lease_core::backend::Address;
use lease_core::{Error, OwnerName, Result};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::client::{Client, Peer};
use super::error::CallError;
use super::security::Security;
use super::server::Server;
use super::wire::{self, Message};
use crate::metadata::Encryption;
use crate::settings::TransportSettings;

/// Makes and takes the calls of one node.
pub(crate) struct Transport {
    advertised: String,
    server: Arc<Server>,
    client: Client,
    _close_on_drop: DropGuard,
}

/// Returns the route for the calls of the namespace with this prefix.
pub(crate) fn route(prefix: &str) -> Uri {
    format!("{}{prefix}", wire::ORIGIN).parse().expect("a prefix is percent-encoded")
}

/// Keeps a route served, until it is dropped.
pub(crate) struct Registration {
    server: Arc<Server>,
    path: String,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // The handler is dropped outside the lock.
        let _handler = self.server.routes.write().remove(&self.path);
    }
}

impl Transport {
    /// Opens the node's port.
    pub(crate) async fn start(
        settings: &TransportSettings,
        cluster: &str,
        node: &OwnerName,
    ) -> Result<Arc<Self>> {
        check_listen_address(settings)?;
        let own_settings = settings.clone();
        let cluster = cluster.to_owned();
        let security = tokio::task::spawn_blocking(move || Security::new(&own_settings, &cluster));
        let security = Arc::new(security.await.map_err(|_| Error::ShutDown)??);
        let listen = settings.listen;
        let failed = |error| Error::Config(format!("cannot listen on {listen}: {error}").into());
        let listener = TcpListener::bind(listen).await.map_err(failed)?;

        let bound = Address { host: listen.ip().to_canonical().to_string(), port: 0 };
        let mut advertised = settings.advertise.clone().unwrap_or(bound);
        if advertised.port == 0 {
            advertised.port = listener.local_addr().map_err(failed)?.port();
        }
        let size_limit = settings.max_message_size;
        let server = Server::start(listener, node, Arc::clone(&security), size_limit);
        Ok(Arc::new(Self {
            advertised: advertised.to_string(),
            client: Client::new(security, size_limit),
            _close_on_drop: server.closing.clone().drop_guard(),
            server,
        }))
    }

    /// Returns where the other nodes reach this one.
    pub(crate) fn address(&self) -> &str {
        &self.advertised
    }

    pub(crate) fn encryption(&self) -> Option<Encryption> {
        self.client.security.encryption()
    }

    /// Serves `route`. `start` starts a call, or says why it does not run.
    pub(crate) fn register<M: Message, R: Message, F>(
        &self,
        route: &Uri,
        start: impl Fn(M) -> Result<F, CallError> + Send + Sync + 'static,
    ) -> Result<Registration>
    where
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        let size_limit = self.server.max_message_size;
        let serve = move |body: Bytes| {
            let message = wire::decode(&body).map_err(|error| {
                CallError::Refused(format!("its host cannot read the message: {error}"))
            })?;
            Ok(start(message)?.map(move |reply| encode_reply(&reply?, size_limit)).boxed())
        };
        let path = route.path();
        let mut routes = self.server.routes.write();
        if routes.contains_key(path) {
            let problem = format!("{path} has already been started on this node");
            return Err(Error::Config(problem.into()));
        }
        routes.insert(path.to_owned(), Arc::new(serve));
        Ok(Registration { server: Arc::clone(&self.server), path: path.to_owned() })
    }

    pub(crate) fn encode(&self, message: &impl Serialize) -> Result<Bytes, CallError> {
        wire::encode(message, self.server.max_message_size)
    }

    /// Sends one call. After [`CallError::NoHost`] it has not run, and another try may find a host.
    ///
    /// It gives up at `deadline`, or when `moved` resolves.
    pub(crate) async fn send<R: Message>(
        &self,
        host: Peer<'_>,
        route: &Uri,
        body: Bytes,
        deadline: Instant,
        moved: impl Future<Output = ()>,
    ) -> Result<R, CallError> {
        let reply = self.client.send(host, route, body, deadline, moved).await?;
        wire::decode(&reply)
            .map_err(|error| CallError::InDoubt(format!("its reply cannot be read: {error}")))
    }

    /// Takes no more calls, and lets those under way finish.
    pub(crate) async fn close(&self) {
        self.server.closing.cancel();
        self.server.connections.close();
        self.server.connections.wait().await;
    }
}

fn check_listen_address(settings: &TransportSettings) -> Result<()> {
    let listen = settings.listen;
    let ip = listen.ip().to_canonical();
    let problem = if !ip.is_loopback() && settings.secret.is_none() {
        format!("`listen` is {listen}, which is not loopback, so `secret` must be set")
    } else if ip.is_unspecified() && settings.advertise.is_none() {
        format!("`listen` is {listen}, so `advertise` must say where other nodes reach this one")
    } else if let Some(advertise) = &settings.advertise
        && !advertise.is_loopback()
        && settings.secret.is_none()
        && settings.tls.is_none()
    {
        format!("`advertise` is {}, which is not loopback, so `secret` must be set", advertise.host)
    } else {
        return Ok(());
    };
    Err(Error::Config(problem.into()))
}

/// Encodes the reply of a call that has run, so that a failure here leaves the call in doubt.
fn encode_reply(reply: &impl Serialize, size_limit: usize) -> Result<Bytes, CallError> {
    wire::encode(reply, size_limit)
        .map_err(|error| CallError::InDoubt(format!("its reply was not sent: {}", error.reason())))
}
