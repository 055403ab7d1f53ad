//! Dapr's HTTP API for actors, under `/v1.0/actors/{type}/{id}`.

pub(crate) mod access;
mod bodies;
pub(crate) mod connections;
mod failure;
pub(crate) mod gateway;
pub(crate) mod go_json;
pub(crate) mod headers;
pub(crate) mod options;
mod routes;
pub(crate) mod server;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
pub use lease_core::backend::Secret;
use lease_core::{Config, Result};
use serde::Deserialize;

use self::connections::{Limits, Protocol};
use self::failure::Failure;
use self::gateway::SharedGateway;
use self::server::Server;
use crate::client::ActorClient;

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
        let Limits { idle_timeout, max_connections } = Limits::default();
        Self {
            listen: (Ipv4Addr::LOCALHOST, 3500).into(),
            token: None,
            idle_timeout,
            max_connections,
        }
    }
}

impl HttpSettings {
    /// Reads the block at `path`.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if the block has an unknown key or a bad value.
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
/// [`Config`](lease_core::Error::Config) if the token is empty.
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
pub(crate) fn health_routes(gateway: SharedGateway, token: Option<Arc<str>>) -> Router {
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
pub struct HttpServer(Server);

impl HttpServer {
    /// Serves every actor that `client` can reach.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if the port cannot be opened, a limit is zero, the token
    /// is empty, or there is no token for an address that is not loopback.
    pub async fn start(client: &ActorClient, settings: HttpSettings) -> Result<Self> {
        Self::serve(Arc::new(client.clone()), settings, Router::new()).await
    }

    /// Serves the API, and `more` to the same callers.
    pub(crate) async fn serve(
        gateway: SharedGateway,
        settings: HttpSettings,
        more: Router,
    ) -> Result<Self> {
        let HttpSettings { listen, token, idle_timeout, max_connections } = settings;
        let token = access::token_for(listen, token.as_ref())?;
        let no_route = async || {
            let why = "there is no such route; of Dapr's APIs, only that for actors is served";
            Failure::new(StatusCode::NOT_FOUND, "ERR_NOT_FOUND", why)
        };
        let routes = routes::all(Arc::clone(&gateway))
            .merge(more)
            .fallback(no_route)
            .layer(from_fn_with_state(token.clone(), access::admit))
            .merge(health_routes(gateway, token));
        let limits = Limits { idle_timeout, max_connections };
        Server::start(Protocol::Http, listen, limits, routes).await.map(Self)
    }

    /// Returns where it listens.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Takes no more requests, and waits for those under way, for up to 30s.
    pub async fn stop(self) {
        self.0.stop().await;
    }
}
