//! Dapr's HTTP API for actors, under `/v1.0/actors/{type}/{id}`.

mod access;
mod failure;
mod routes;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
pub use lease_core::backend::Secret;
use lease_core::{Config, Error, Result};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::client::ActorClient;

/// How long a stop waits for the requests under way.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Where the API listens, and for whom. Each field is also a key of the same name.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct HttpSettings {
    /// The address: 127.0.0.1:3500 by default. Any IP address but loopback needs a `token`.
    pub listen: SocketAddr,
    /// What callers must send in the header `dapr-api-token`.
    pub token: Option<Secret>,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 3500).into(), token: None }
    }
}

impl HttpSettings {
    /// Reads the block at `path`.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the block has an unknown key or a bad value.
    pub fn from_config(config: &Config, path: &str) -> Result<Self> {
        config.read(path)
    }
}

/// The API, being served. Dropping it stops taking requests.
///
/// ```
/// use lease_actors::Actors;
/// use lease_actors::http::{HttpServer, HttpSettings};
///
/// async fn serve(actors: &Actors) -> lease_core::Result<()> {
///     let server = HttpServer::start(actors.client(), HttpSettings::default()).await?;
///     println!("listening on http://{}", server.address());
///     actors.ended().await
/// }
/// ```
#[derive(Debug)]
#[must_use = "dropping the server stops it"]
pub struct HttpServer {
    address: SocketAddr,
    task: JoinHandle<std::io::Result<()>>,
    stop: DropGuard,
}

impl HttpServer {
    /// Serves every actor that `client` can reach.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the port cannot be opened, the token is empty, or there is no token for an
    /// address that is not loopback.
    pub async fn start(client: &ActorClient, settings: HttpSettings) -> Result<Self> {
        let listen = settings.listen;
        let token = settings.token.map(|token| token.reveal()).transpose()?;
        let token: Option<Arc<str>> = token.map(|token| token.trim().into());
        let refuse =
            |problem: String| Error::Config(format!("the HTTP API on {listen}: {problem}").into());
        if token.as_deref() == Some("") {
            return Err(refuse("`token` is empty".to_owned()));
        }
        if token.is_none() && !listen.ip().to_canonical().is_loopback() {
            return Err(refuse("that is not loopback, so `token` must be set".to_owned()));
        }
        let listener =
            TcpListener::bind(listen).await.map_err(|error| refuse(error.to_string()))?;
        let address = listener.local_addr().map_err(|error| refuse(error.to_string()))?;

        let healthy = get(async || StatusCode::NO_CONTENT);
        let routes = routes::all(client.clone())
            .layer(from_fn_with_state(token, access::admit))
            .route("/v1.0/healthz", healthy.clone())
            .route("/v1.0/healthz/outbound", healthy);
        let stop = CancellationToken::new();
        let server =
            axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned());
        Ok(Self { address, task: tokio::spawn(server.into_future()), stop: stop.drop_guard() })
    }

    /// Returns where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Takes no more requests, and waits for those under way, for up to 30s.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = tokio::time::timeout(STOP_TIMEOUT, self.task).await;
    }
}
