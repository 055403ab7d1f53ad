//! HTTP/2 between the nodes.
//!
//! A call is a POST of MessagePack to its route. The status says whether it ran: see [`wire`].

mod client;
mod security;
mod server;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use hyper::Uri;
use lease_core::backend::Address;
use lease_core::{Error, OwnerName, Result};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::net::TcpListener;
use tokio_util::sync::DropGuard;

use self::client::Line;
use self::security::Security;
use self::server::Server;
use crate::calls::{CallError, Message};
use crate::settings::TransportSettings;
use crate::venue::Venue;

/// A silent connection is pinged after this long, and closed after as long again.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// How long the other nodes get to finish their calls and hang up.
const GOODBYE: Duration = Duration::from_secs(5);

pub(crate) struct Transport {
    /// As advertised.
    pub(crate) address: String,
    server: Arc<Server>,
    lines: Mutex<HashMap<OwnerName, Arc<Line>>>,
    _close: DropGuard,
}

/// The route for the calls of a venue.
pub(crate) fn route(venue: &Venue) -> Uri {
    format!("{}{}", wire::ORIGIN, venue.prefix).parse().expect("a prefix is percent-encoded")
}

/// A route is served until this is dropped.
pub(crate) struct Registration(Arc<Server>, String);

impl Drop for Registration {
    fn drop(&mut self) {
        let route = self.0.routes.write().remove(&self.1);
        drop(route);
    }
}

impl Transport {
    pub(crate) async fn start(settings: &TransportSettings, node: &OwnerName) -> Result<Arc<Self>> {
        let refuse = |problem: String| Error::Config(problem.into());
        let (listen, ip) = (settings.listen, settings.listen.ip().to_canonical());
        if !ip.is_loopback() && settings.secret.is_none() {
            return Err(refuse(format!(
                "`listen` is {listen}, which is not loopback, so `secret` must be set"
            )));
        }
        if ip.is_unspecified() && settings.advertise.is_none() {
            return Err(refuse(format!(
                "`listen` is {listen}, so `advertise` must say where other nodes reach this one"
            )));
        }
        let security = Security::new(settings)?;
        let failed = |error| refuse(format!("cannot listen on {listen}: {error}"));
        let listener = TcpListener::bind(listen).await.map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?.port();
        let mut address =
            settings.advertise.clone().unwrap_or(Address { host: ip.to_string(), port: 0 });
        if address.port == 0 {
            address.port = bound;
        }
        let server = Server::start(listener, node, security, settings.max_message_size);
        let close = server.closing.clone().drop_guard();
        Ok(Arc::new(Self {
            address: address.to_string(),
            server,
            lines: Mutex::default(),
            _close: close,
        }))
    }

    /// `admit` starts a call, or says why it does not run.
    pub(crate) fn register<M: Message, R: Message, F>(
        &self,
        route: &Uri,
        admit: impl Fn(M) -> Result<F, CallError> + Send + Sync + 'static,
    ) -> Result<Registration>
    where
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        let limit = self.server.max_message_size;
        let serve = move |body: Bytes| {
            let unreadable =
                |error| CallError::Refused(format!("its host cannot read the message: {error}"));
            let reply = admit(wire::decode(&body).map_err(unreadable)?)?;
            let unsent = |error: CallError| {
                CallError::InDoubt(format!("its reply was not sent: {}", wire::reason(&error)))
            };
            Ok(reply.map(move |reply| wire::encode(&reply?, limit).map_err(unsent)).boxed())
        };
        let route = route.path();
        let mut routes = self.server.routes.write();
        if routes.contains_key(route) {
            return Err(Error::Config(
                format!("{route} has already been started on this node").into(),
            ));
        }
        routes.insert(route.to_owned(), Arc::new(serve));
        Ok(Registration(Arc::clone(&self.server), route.to_owned()))
    }

    pub(crate) fn encode(&self, message: &impl Serialize) -> Result<Bytes, CallError> {
        wire::encode(message, self.server.max_message_size)
    }

    /// Takes no more calls, and lets those under way finish.
    pub(crate) async fn close(&self) {
        self.server.closing.cancel();
        self.server.connections.close();
        self.server.connections.wait().await;
    }
}
