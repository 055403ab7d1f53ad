//! HTTP to the application.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::http::uri::{Authority, Scheme};
use axum::http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::open_requests::{ActorKey, OpenRequest, OpenRequests};
use super::settings::AppSettings;
use crate::error::ActorError;
use crate::http::headers::TOKEN;
use crate::http::options::MAX_BODY;
use crate::turn::Turn;

/// A call that is sent just as the server closes its connection is in doubt. So a connection is given
/// up sooner than servers do: Gunicorn after 2s, Uvicorn and Node.js after 5s.
const IDLE_CONNECTION: Duration = Duration::from_secs(1);

/// After this long in silence, TCP asks whether the application's host is still there.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// How many instances that were discarded are deactivated at once.
const MAX_BACKGROUND_REQUESTS: usize = 16;

/// After this long, one of them no longer counts.
const LONGEST_PERMIT: Duration = Duration::from_secs(2);

pub(super) type AppRequest = Request<Full<Bytes>>;

/// Why there is no answer to pass on.
#[derive(Debug, thiserror::Error)]
pub(super) enum SendError {
    #[error("cannot connect to the application: {0}")]
    NotSent(String),
    #[error("the application did not answer: {0}")]
    Unanswered(String),
    #[error("the application's answer is over 4 MiB")]
    TooLarge,
}

pub(super) struct Application {
    client: Client<HttpConnector, Full<Bytes>>,
    address: Authority,
    token: Option<HeaderValue>,
    turn_timeout: Duration,
    runtime: Handle,
    background_permits: Semaphore,
    /// The requests in the background that have a permit, or wait for one.
    pub(super) background: TaskTracker,
    pub(super) open_requests: Arc<OpenRequests>,
    /// Is notified when a request for an actor has failed without an answer.
    pub(super) request_failed: Notify,
}

impl Application {
    pub(super) fn new(settings: &AppSettings) -> Arc<Self> {
        let open_requests = Arc::new(OpenRequests::default());
        if settings.follows_a_crash {
            open_requests.expect_orphans(settings.turn_timeout);
        }
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_keepalive(Some(KEEPALIVE));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_CONNECTION)
            .build(connector);
        let background = TaskTracker::new();
        // A closed tracker still counts, and can be waited for whenever it is empty.
        background.close();
        Arc::new(Self {
            client,
            address: settings.address.clone(),
            token: settings.token.clone(),
            turn_timeout: settings.turn_timeout,
            runtime: Handle::current(),
            background_permits: Semaphore::new(MAX_BACKGROUND_REQUESTS),
            background,
            open_requests,
            request_failed: Notify::new(),
        })
    }

    pub(super) fn address(&self) -> &Authority {
        &self.address
    }

    /// Builds a request. Its `target` is a path with an optional query, and is encoded already.
    pub(super) fn request(
        &self,
        method: Method,
        target: String,
        mut headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<AppRequest, ActorError> {
        let uri = Uri::builder().scheme(Scheme::HTTP).authority(self.address.clone());
        let uri = uri.path_and_query(target).build();
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        if let Some(token) = &self.token {
            headers.insert(TOKEN, token.clone());
        }
        let mut request = Request::new(Full::from(body));
        *request.method_mut() = method;
        *request.uri_mut() = uri.map_err(|error| ActorError::Invalid(error.to_string()))?;
        *request.headers_mut() = headers;
        Ok(request)
    }

    /// Sends a request for `turn`. It stays open, with its connection, if this future is dropped:
    /// closing that would not stop the application's code, only hide when it has ended.
    pub(super) async fn send(
        self: &Arc<Self>,
        actor: &ActorKey,
        turn: Turn,
        request: AppRequest,
    ) -> Result<Response<Bytes>, SendError> {
        let open = self.open_requests.add(actor, Some(turn));
        let application = Arc::clone(self);
        let task = tokio::spawn(async move { application.exchange_for(open, request).await });
        task.await.unwrap_or_else(|error| Err(SendError::Unanswered(error.to_string())))
    }

    /// Sends a request that belongs to no turn, and whose answer is of no interest.
    pub(super) fn send_in_background(self: &Arc<Self>, actor: &ActorKey, request: AppRequest) {
        let open = self.open_requests.add(actor, None);
        let application = Arc::clone(self);
        let tracked = self.background.token();
        self.runtime.spawn(async move {
            let permit = application.background_permits.acquire().await;
            let mut answer = pin!(application.exchange_for(open, request));
            // A request that hangs must not hold up those of other actors, or a handover.
            if timeout(LONGEST_PERMIT, &mut answer).await.is_err() {
                drop(permit);
                drop(tracked);
                let _ = answer.await;
            }
        });
    }

    async fn exchange_for(
        &self,
        _open: OpenRequest,
        request: AppRequest,
    ) -> Result<Response<Bytes>, SendError> {
        let answer = self.exchange(request).await;
        match answer {
            Err(SendError::Unanswered(_)) => self.open_requests.expect_orphans(self.turn_timeout),
            Err(SendError::NotSent(_)) => {}
            Ok(_) | Err(SendError::TooLarge) => return answer,
        }
        self.request_failed.notify_one();
        answer
    }

    /// Sends a request, and reads all of its answer.
    pub(super) async fn exchange(&self, request: AppRequest) -> Result<Response<Bytes>, SendError> {
        let response = self.client.request(request).await.map_err(|error| {
            let why = root_cause(&error);
            if error.is_connect() { SendError::NotSent(why) } else { SendError::Unanswered(why) }
        })?;
        let (head, body) = response.into_parts();
        match Limited::new(body, MAX_BODY).collect().await {
            Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(SendError::TooLarge),
            Err(error) => Err(SendError::Unanswered(root_cause(&*error))),
        }
    }
}

fn root_cause(error: &dyn Error) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.last().unwrap_or(error).to_string()
}
