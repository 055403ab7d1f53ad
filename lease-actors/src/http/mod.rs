//! Dapr's HTTP API for actors, under `/v1.0/actors/{type}/{id}`.

mod access;
mod bodies;
mod connections;
mod failure;
mod gateway;
mod go_json;
mod headers;
mod options;
mod routes;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
pub use lease_core::backend::Secret;
use lease_core::{Config, Error, Result};
use rustix::process::{Resource, getrlimit};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::connections::Limits;
use self::failure::Failure;
use self::gateway::SharedGateway;
use crate::client::ActorClient;

/// How long a stop waits for the requests under way.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Where the API listens, and for whom. Each field is also a key of the same name, with hyphens.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
#[non_exhaustive]
pub struct HttpSettings {
    /// The address: 127.0.0.1:3500 by default. Any IP address but loopback needs a `token`.
    pub listen: SocketAddr,
    /// What callers must send in the header `dapr-api-token`.
    pub token: Option<Secret>,
    /// A connection is closed if no whole request comes for this long; 30s by default.
    pub idle_timeout: Duration,
    /// How many connections may be open: by default half of the process's limit on open files, up to
    /// 16,384. At that number, those that have been idle for a second are closed.
    pub max_connections: usize,
}

impl Default for HttpSettings {
    fn default() -> Self {
        let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            listen: (Ipv4Addr::LOCALHOST, 3500).into(),
            token: None,
            idle_timeout: Duration::from_secs(30),
            max_connections: (open_files / 2).min(16_384) as usize,
        }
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

/// Who may use a [`router`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Access {
    /// Callers who send this in the header `dapr-api-token`.
    Token(Secret),
    /// Whoever reaches it, because the application has checks of its own in front. They can read,
    /// change and delete the state of every actor.
    Anyone,
}

/// Returns the API's routes, to merge or nest in an axum server of your own. The connections, and
/// their time limits, are that server's.
///
/// ```
/// use lease_actors::Actors;
/// use lease_actors::http::{Access, Secret, router};
///
/// fn app(actors: &Actors, token: Secret) -> lease_core::Result<axum::Router> {
///     let own = axum::Router::new().route("/", axum::routing::get(async || "the shop"));
///     Ok(own.merge(router(actors.client(), Access::Token(token))?))
/// }
/// ```
///
/// # Errors
///
/// [`Error::Config`] if the token is empty.
pub fn router(client: &ActorClient, access: Access) -> Result<Router> {
    let gateway: SharedGateway = Arc::new(client.clone());
    let routes = routes::all(Arc::clone(&gateway));
    Ok(match access {
        Access::Token(token) => {
            let token = Some(access::read_token(&token)?);
            let admit = from_fn_with_state(token.clone(), access::admit);
            routes.route_layer(admit).merge(health_routes(gateway, token))
        }
        Access::Anyone => routes.merge(health_routes(gateway, None)),
    })
}

/// Returns the routes for probes. They need no token, but only a caller who has it is told the reasons.
fn health_routes(gateway: SharedGateway, token: Option<Arc<str>>) -> Router {
    let readiness = async move |request: Request| {
        let Some(why) = gateway.unreadiness() else { return Ok(StatusCode::NO_CONTENT) };
        let message = match access::refusal(token.as_deref(), &request) {
            None => format!("the node is not ready: {why}"),
            Some(_) => "the node is not ready".to_owned(),
        };
        Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "ERR_HEALTH_NOT_READY", message))
    };
    Router::new()
        .route("/v1.0/healthz", get(readiness))
        .route("/v1.0/healthz/outbound", get(async || StatusCode::NO_CONTENT))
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
    task: JoinHandle<()>,
    stop: DropGuard,
}

impl HttpServer {
    /// Serves every actor that `client` can reach.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the port cannot be opened, a limit is zero, the token is empty, or there is
    /// no token for an address that is not loopback.
    pub async fn start(client: &ActorClient, settings: HttpSettings) -> Result<Self> {
        let listen = settings.listen;
        let token = settings.token.as_ref().map(access::read_token).transpose()?;
        let limits = Limits {
            idle_timeout: settings.idle_timeout,
            max_connections: settings.max_connections,
        };
        let refuse =
            |problem: String| Error::Config(format!("the HTTP API on {listen}: {problem}").into());
        if limits.idle_timeout.is_zero() || limits.max_connections == 0 {
            return Err(refuse(
                "`idle-timeout` and `max-connections` must be above zero".to_owned(),
            ));
        }
        if token.is_none() && !listen.ip().to_canonical().is_loopback() {
            return Err(refuse("that is not loopback, so `token` must be set".to_owned()));
        }
        let listener =
            TcpListener::bind(listen).await.map_err(|error| refuse(error.to_string()))?;
        let address = listener.local_addr().map_err(|error| refuse(error.to_string()))?;

        let no_route =
            async || Failure::new(StatusCode::NOT_FOUND, "ERR_NOT_FOUND", "there is no such route");
        let gateway: SharedGateway = Arc::new(client.clone());
        let routes = routes::all(Arc::clone(&gateway))
            .fallback(no_route)
            .layer(from_fn_with_state(token.clone(), access::admit))
            .merge(health_routes(gateway, token));
        let stop = CancellationToken::new();
        let task = tokio::spawn(connections::serve(listener, routes, limits, stop.clone()));
        Ok(Self { address, task, stop: stop.drop_guard() })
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
