//! Dapr's gRPC API for actors: the seven actor calls of `dapr.proto.runtime.v1.Dapr`, and `GetMetadata`.

mod calls;
mod messages;
mod service;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

pub use lease_core::backend::Secret;
use lease_core::{Config, Result};
use serde::Deserialize;

use crate::client::ActorClient;
use crate::http::access::token_for;
use crate::http::connections::{Limits, Protocol};
use crate::http::gateway::SharedGateway;
use crate::http::server::Server;

/// Where the API listens, and for whom. Each field is also a key of the same name, with hyphens.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
#[non_exhaustive]
pub struct GrpcSettings {
    /// The address: 127.0.0.1:50001 by default. Any IP address but loopback needs a `token`.
    pub listen: SocketAddr,
    /// What callers must send in the metadata `dapr-api-token`.
    pub token: Option<Secret>,
    /// A connection is closed if no whole call comes for this long; 30s by default.
    pub idle_timeout: Duration,
    /// How many connections may be open, as for [HTTP](crate::http::HttpSettings::max_connections).
    pub max_connections: usize,
}

impl Default for GrpcSettings {
    fn default() -> Self {
        let Limits { idle_timeout, max_connections } = Limits::default();
        let listen = (Ipv4Addr::LOCALHOST, 50001).into();
        Self { listen, token: None, idle_timeout, max_connections }
    }
}

impl GrpcSettings {
    /// Reads the block at `path`.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if the block has an unknown key or a bad value.
    pub fn from_config(config: &Config, path: &str) -> Result<Self> {
        config.read(path)
    }
}

/// The API, being served. Dropping it stops taking calls.
///
/// ```
/// use lease_actors::Actors;
/// use lease_actors::grpc::{GrpcServer, GrpcSettings};
///
/// async fn serve(actors: &Actors) -> lease_core::Result<()> {
///     let server = GrpcServer::start(actors.client(), GrpcSettings::default()).await?;
///     println!("listening on {}", server.address());
///     actors.ended().await
/// }
/// ```
#[derive(Debug)]
#[must_use = "dropping the server stops it"]
pub struct GrpcServer(Server);

impl GrpcServer {
    /// Serves every actor that `client` can reach.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if the port cannot be opened, a limit is zero, the token
    /// is empty, or there is no token for an address that is not loopback.
    pub async fn start(client: &ActorClient, settings: GrpcSettings) -> Result<Self> {
        Self::serve(Arc::new(client.clone()), settings).await
    }

    pub(crate) async fn serve(gateway: SharedGateway, settings: GrpcSettings) -> Result<Self> {
        let GrpcSettings { listen, token, idle_timeout, max_connections } = settings;
        let routes = service::routes(gateway, token_for(listen, token.as_ref())?);
        let limits = Limits { idle_timeout, max_connections };
        Server::start(Protocol::Grpc, listen, limits, routes).await.map(Self)
    }

    /// Returns where it listens.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Takes no more calls, and waits for those under way, for up to 30s.
    pub async fn stop(self) {
        self.0.stop().await;
    }
}
