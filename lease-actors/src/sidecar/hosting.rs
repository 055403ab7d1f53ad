//! Hosts an application's types for as long as it answers.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, Method, StatusCode};
use lease_core::Result;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::app_config::{self, AppConfig};
use super::app_handler::AppHandler;
use super::application::{Application, SendError};
use super::routing::Status;
use super::settings::AppSettings;
use crate::actor_type::HostedType;
use crate::actors::{Actors, names_of};
use crate::client::ActorClient;

/// How often an application that answers is asked whether it still does.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// The least time between two probes, which is also that while the application's port is closed.
const SHORTEST_PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// The wait after an application has answered with a problem, or a store has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Why an application's types are not hosted.
#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("the application does not listen on {0}")]
    NotListening(String),
    #[error("the application's types have changed")]
    ConfigChanged,
    #[error("the sidecar is stopping")]
    Stopping,
    #[error("{0}")]
    Other(String),
}

pub(super) struct Host {
    pub(super) application: Arc<Application>,
    pub(super) settings: AppSettings,
    /// The client for the times when nothing is hosted.
    pub(super) plain_client: ActorClient,
    pub(super) status: watch::Sender<Status>,
    pub(super) stop: CancellationToken,
}

impl Host {
    /// Hosts until `stop`, or until the cluster refuses this node.
    pub(super) async fn run(self) -> Result<()> {
        while let Some(probe) = self.stop.run_until_cancelled(self.probe()).await {
            let problem = match probe {
                Ok(config) => self.host(&config).await?,
                Err(problem) => problem,
            };
            if matches!(problem, Problem::Stopping) {
                break;
            }
            let delay = self.report(&problem);
            self.stop.run_until_cancelled(sleep(delay)).await;
        }
        Ok(())
    }

    /// Makes a problem known, and returns how long to wait before the next probe.
    fn report(&self, problem: &Problem) -> Duration {
        self.set_problem(problem);
        match problem {
            Problem::NotListening(_) => {
                self.application.open_requests.forget_orphans();
                SHORTEST_PROBE_INTERVAL
            }
            Problem::ConfigChanged | Problem::Stopping => Duration::ZERO,
            Problem::Other(_) => RETRY_INTERVAL,
        }
    }

    fn set_problem(&self, problem: &Problem) {
        let is_expected = !matches!(problem, Problem::Other(_));
        let problem = problem.to_string().replace(char::is_control, " ");
        if self.status.borrow().problem.as_deref() != Some(&problem) {
            // It is no surprise while the application or the sidecar starts or stops.
            if is_expected {
                tracing::info!("hosting no actors: {problem}");
            } else {
                tracing::warn!("hosting no actors: {problem}");
            }
            self.status.send_modify(|status| status.problem = Some(problem.into()));
        }
    }

    /// Hosts the types in `config`, until there is a reason to hand them over.
    async fn host(&self, config: &AppConfig) -> Result<Problem> {
        let app_lost = CancellationToken::new();
        let end = match self.stop.run_until_cancelled(self.start(config, &app_lost)).await {
            None => Ok(Problem::Stopping),
            Some(Ok(actors)) => self.host_until_the_end(actors, config, &app_lost).await,
            Some(Err(error)) if error.is_transient() => Ok(Problem::Other(error.to_string())),
            Some(Err(error)) => Err(error),
        };
        self.status.send_modify(|status| status.client = self.plain_client.clone());
        end
    }

    async fn start(&self, config: &AppConfig, app_lost: &CancellationToken) -> Result<Actors> {
        let mut sharding = self.settings.sharding.clone();
        let mut types = Vec::new();
        for (name, config) in config {
            let handler = AppHandler {
                application: Arc::clone(&self.application),
                actor_type: name.as_str().into(),
                drain_timeout: config.drain_timeout(),
                reset_timeout: sharding.calls.call_timeout.min(self.settings.turn_timeout / 10 * 9),
                app_lost: app_lost.clone(),
            };
            types.push(HostedType {
                name: Arc::clone(&handler.actor_type),
                settings: config.to_settings(self.settings.turn_timeout),
                handler: Box::new(handler),
                definition_error: None,
            });
        }
        // The deactivations come after the open calls have had their time.
        let longest_drain = config.values().map(|config| config.drain_timeout()).max();
        sharding.drain_timeout += longest_drain.unwrap_or_default();

        let cluster = &self.plain_client.directory.cluster;
        let client = ActorClient::hosting(cluster, sharding.calls, &names_of(&types));
        // A reminder may run, and its actor may write, before the last type has started.
        self.status.send_modify(|status| status.client = client.clone());
        Actors::start_for(client, sharding, Arc::clone(&self.settings.state), types).await
    }

    async fn host_until_the_end(
        &self,
        actors: Actors,
        config: &AppConfig,
        app_lost: &CancellationToken,
    ) -> Result<Problem> {
        if config.is_empty() {
            let address = self.application.address();
            tracing::warn!("hosting no actors: http://{address}/dapr/config gives no types");
        } else {
            tracing::info!("hosting the actor types {:?}", Vec::from_iter(config.keys()));
        }
        self.status.send_modify(|status| status.problem = None);
        let problem = tokio::select! {
            () = self.stop.cancelled() => Problem::Stopping,
            result = actors.ended() => return result.map(|()| Problem::Stopping),
            problem = self.watch(config) => problem,
        };
        self.set_problem(&problem);
        if matches!(problem, Problem::NotListening(_) | Problem::Other(_)) {
            app_lost.cancel();
        }
        actors.stop().await;
        Ok(problem)
    }

    /// Resolves when the application no longer answers with `config`.
    async fn watch(&self, config: &AppConfig) -> Problem {
        loop {
            let _ = timeout(PROBE_INTERVAL, self.application.request_failed.notified()).await;
            // One failure is not enough, since this process may have been paused during the probe.
            let probe = match self.probe().await {
                Err(Problem::Other(_)) => self.probe().await,
                probe => probe,
            };
            match probe {
                Ok(current) if current == *config => sleep(SHORTEST_PROBE_INTERVAL).await,
                Ok(_) => return Problem::ConfigChanged,
                Err(problem) => return problem,
            }
        }
    }

    /// Asks the application for its types, and whether it is healthy.
    async fn probe(&self) -> Result<AppConfig, Problem> {
        if let Some(path) = &self.settings.health_path {
            let (status, _) = self.get(path).await?;
            if !status.is_success() {
                return Err(Problem::Other(format!("the application's {path} answers {status}")));
            }
        }
        match self.get("/dapr/config").await? {
            (StatusCode::OK, body) => app_config::parse(&body).map_err(|error| {
                Problem::Other(format!("the application's /dapr/config is of no use: {error}"))
            }),
            (status, _) if status.is_server_error() => {
                Err(Problem::Other(format!("the application's /dapr/config answers {status}")))
            }
            // The application only calls actors.
            _ => Ok(AppConfig::new()),
        }
    }

    async fn get(&self, path: &str) -> Result<(StatusCode, Vec<u8>), Problem> {
        let application = &self.application;
        let request = application.request(Method::GET, path.into(), HeaderMap::new(), Vec::new());
        let request = request.map_err(|error| Problem::Other(format!("{path}: {error}")))?;
        let limit = self.settings.probe_timeout;
        match timeout(limit, application.exchange(request)).await {
            Ok(Ok(answer)) => Ok((answer.status(), answer.into_body().into())),
            Ok(Err(SendError::NotSent(_))) => {
                Err(Problem::NotListening(application.address().to_string()))
            }
            Ok(Err(error)) => Err(Problem::Other(error.to_string())),
            Err(_) => Err(Problem::Other(format!(
                "the application did not answer within {limit:?} (--probe-timeout)"
            ))),
        }
    }
}
