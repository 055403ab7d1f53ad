//! What each request passes on its way to the server: `Retry-After`, and the credential plugin.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use kube::client::Body;
use kube::{Client, Config};
use lease_core::{Error, Result};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::plugin::{Credential, Plugin};
use crate::retry_after::RetryAfter;

/// The way to the server for one connection.
pub(crate) struct Transport {
    upstream: Upstream,
    retry_after: Arc<RetryAfter>,
    /// The longest that a request waits before it is sent.
    longest_wait: Duration,
}

/// The kube client that sends the requests.
pub(crate) enum Upstream {
    Fixed(Client),
    /// A certificate is part of a client, so each of the plugin's credentials gets a new one.
    PerCredential {
        config: Box<Config>,
        plugin: Arc<Plugin>,
        current: Mutex<Option<(Arc<Credential>, Client)>>,
    },
}

impl Transport {
    pub(crate) fn new(
        upstream: Upstream,
        retry_after: Arc<RetryAfter>,
        operation_timeout: Duration,
    ) -> Self {
        // A wait must end before its call does, or the error would blame the server.
        Self { upstream, retry_after, longest_wait: operation_timeout * 4 / 5 }
    }

    pub(crate) fn into_client(self, namespace: &str) -> Client {
        let transport = Arc::new(self);
        Client::new(
            tower::service_fn(move |request| Arc::clone(&transport).send(request)),
            namespace,
        )
    }

    async fn send(self: Arc<Self>, request: Request<Body>) -> kube::Result<Response<Body>> {
        let limit = Instant::now() + self.longest_wait;
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        loop {
            self.retry_after.wait(&head.method, limit).await?;
            let request = Request::from_parts(head.clone(), Body::from(body.clone()));
            let response = self.upstream.send(request, limit).await?;
            let asks_for_pause = self.retry_after.note(&response);
            // Only a 429 says that the request was not carried out. The engine decides about the rest.
            if !asks_for_pause || response.status() != StatusCode::TOO_MANY_REQUESTS {
                return Ok(response);
            }
        }
    }
}

impl Upstream {
    pub(crate) async fn new(config: Config, plugin: Option<Arc<Plugin>>) -> Result<Self> {
        Ok(match plugin {
            Some(plugin) => {
                Self::PerCredential { config: Box::new(config), plugin, current: Mutex::default() }
            }
            None => Self::Fixed(build_client(config).await?),
        })
    }

    async fn send(&self, request: Request<Body>, limit: Instant) -> kube::Result<Response<Body>> {
        let (config, plugin, current) = match self {
            Self::Fixed(client) => return client.send(request).await,
            Self::PerCredential { config, plugin, current } => (config, plugin, current),
        };
        let credential = plugin.credential(limit).await.map_err(wrap_for_kube)?;
        let client = client_for(&credential, config, current).await.map_err(wrap_for_kube)?;
        let response = client.send(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            credential.mark_refused();
        }
        Ok(response)
    }
}

async fn client_for(
    credential: &Arc<Credential>,
    config: &Config,
    current: &Mutex<Option<(Arc<Credential>, Client)>>,
) -> Result<Client> {
    let mut current = current.lock().await;
    if let Some((used, client)) = &*current
        && Arc::ptr_eq(used, credential)
    {
        return Ok(client.clone());
    }
    let mut config = config.clone();
    credential.apply_to(&mut config.auth_info);
    let client = build_client(config).await?;
    *current = Some((Arc::clone(credential), client.clone()));
    Ok(client)
}

async fn build_client(config: Config) -> Result<Client> {
    // It may read the system's certificates.
    let client = tokio::task::spawn_blocking(move || crate::https::client(&config)).await;
    client.map_err(|error| Error::transport("Kubernetes", error))?
}

/// Wraps an error of ours for its way through kube. [`crate::error`] takes it out again.
fn wrap_for_kube(error: Error) -> kube::Error {
    kube::Error::Service(Box::new(error))
}
