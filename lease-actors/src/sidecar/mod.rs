//! Hosts the actors of an application in any language, as Dapr's sidecar does.
//!
//! It is the inside of the program `lease-sidecar`, and may change in any release.

mod app_config;
mod app_handler;
mod application;
mod callbacks;
mod hosting;
mod open_requests;
mod routing;
mod settings;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use lease_cluster::Cluster;
use lease_core::Result;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::application::Application;
use self::hosting::Host;
use self::open_requests::OpenRequests;
use self::routing::{SidecarGateway, Status};
pub use self::settings::{AppSettings, SidecarSettings};
use crate::client::ActorClient;
use crate::grpc::GrpcServer;
use crate::http::connections::{Limits, Protocol};
use crate::http::gateway::SharedGateway;
use crate::http::server::Server;
use crate::http::{HttpServer, health_routes};

/// How long a stop waits for the application to answer the requests that belong to no turn.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// A sidecar whose APIs are being served. It hosts nothing until it is [run](Self::run).
pub struct Sidecar {
    gateway: SharedGateway,
    http: HttpServer,
    grpc: GrpcServer,
    monitoring: Option<Server>,
    host: Option<Host>,
    open_requests: Arc<OpenRequests>,
    stop: CancellationToken,
}

/// How a sidecar has left its application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// The application runs no call.
    Cleanly,
    /// It may be running calls, and they may write.
    WithOpenCalls,
}

impl Sidecar {
    /// Opens the ports of the APIs. An application may wait for those before it opens its own.
    pub async fn start(cluster: &Cluster, settings: SidecarSettings) -> Result<Self> {
        let plain_client = ActorClient::new(cluster, settings.calls);
        let app = settings.app;
        let status = watch::Sender::new(Status {
            client: plain_client.clone(),
            problem: app.is_some().then(|| "the application has not answered yet".into()),
        });
        let stop = CancellationToken::new();
        let host = app.map(|settings| Host {
            application: Application::new(&settings),
            settings,
            plain_client,
            status: status.clone(),
            stop: stop.clone(),
        });
        let open_requests = host.as_ref().map(|host| Arc::clone(&host.application.open_requests));
        let open_requests = open_requests.unwrap_or_default();
        let gateway: SharedGateway = Arc::new(SidecarGateway {
            app_id: settings.app_id,
            status: status.subscribe(),
            open_requests: Arc::clone(&open_requests),
            call_timeout: settings.calls.call_timeout,
            call_permits: Semaphore::new(settings.http.max_connections / 4 * 3),
        });
        let http = HttpServer::serve(gateway.clone(), settings.http, settings.more_routes).await?;
        let grpc = GrpcServer::serve(gateway.clone(), settings.grpc).await?;
        Ok(Self { gateway, http, grpc, monitoring: None, host, open_requests, stop })
    }

    /// Serves `routes` and the health routes to anyone, and returns where.
    pub async fn serve_monitoring(
        &mut self,
        listen: SocketAddr,
        routes: Router,
    ) -> Result<SocketAddr> {
        let routes = routes.merge(health_routes(Arc::clone(&self.gateway), None));
        let server = Server::start(Protocol::Http, listen, Limits::default(), routes).await?;
        Ok(self.monitoring.insert(server).address)
    }

    /// Returns where the HTTP API listens.
    pub fn http_address(&self) -> SocketAddr {
        self.http.address()
    }

    /// Returns where the gRPC API listens.
    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc.address()
    }

    /// Hosts the application's types whenever it answers, until `stop`. It then hands them over, and
    /// only after that closes the APIs, which the application needs for its last writes.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<Ended> {
        let hosting = async {
            let _stop_at_the_end = self.stop.drop_guard_ref();
            match self.host {
                Some(host) => host.run().await,
                None => {
                    self.stop.cancelled().await;
                    Ok(())
                }
            }
        };
        let stopping = async {
            self.stop.run_until_cancelled(stop).await;
            self.stop.cancel();
        };
        let (result, ()) = tokio::join!(hosting, stopping);
        let all_answered = timeout(LAST_ANSWERS, self.open_requests.wait_for_all()).await.is_ok();
        tokio::join!(self.http.stop(), self.grpc.stop());
        let is_clean = all_answered && !self.open_requests.may_have_orphans();
        result.map(|()| if is_clean { Ended::Cleanly } else { Ended::WithOpenCalls })
    }
}
