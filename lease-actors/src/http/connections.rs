//! Accepts connections, and closes those that are of no use.
//!
//! A connection is *busy* from the last byte of any request until its answer is ready, and *idle* at
//! all other times. So one limit covers a client that is silent, that sends slowly, or that does not read.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::GracefulConnection;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

/// How long a connection may be idle while the server is full, or is stopping.
const SHORT_IDLE: Duration = Duration::from_secs(1);

/// Whether a connection is busy. Each of its requests has a clone, as an extension.
#[derive(Clone)]
pub(crate) struct Activity(Arc<Mutex<ActivityState>>);

struct ActivityState {
    open_requests: usize,
    last_answer: Instant,
}

/// Keeps a connection busy, until it is dropped.
pub(crate) struct Busy(Activity);

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.open_requests -= 1;
        state.last_answer = Instant::now();
    }
}

impl Activity {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(ActivityState { open_requests: 0, last_answer: Instant::now() })))
    }

    /// Notes that a whole request has come.
    pub(crate) fn start_request(self) -> Busy {
        self.0.lock().open_requests += 1;
        Busy(self)
    }

    fn restart_idleness(&self) {
        self.0.lock().last_answer = Instant::now();
    }

    fn idle_for(&self) -> Duration {
        let state = self.0.lock();
        if state.open_requests > 0 { Duration::ZERO } else { state.last_answer.elapsed() }
    }

    /// Resolves once the connection has been idle for as long as `limit` says at that time.
    async fn idle_for_too_long(&self, mut limit: watch::Receiver<Duration>) {
        loop {
            let idle_for = self.idle_for();
            let Some(time_left) = limit.borrow_and_update().checked_sub(idle_for) else { return };
            if let Ok(Err(_server_is_gone)) = timeout(time_left, limit.changed()).await {
                return;
            }
        }
    }
}

pub(crate) struct Limits {
    pub(crate) idle_timeout: Duration,
    pub(crate) max_connections: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_connections = (open_files / 2).min(16_384) as usize;
        Self { idle_timeout: Duration::from_secs(30), max_connections }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    Http,
    #[cfg(feature = "grpc")]
    Grpc,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http => "HTTP",
            #[cfg(feature = "grpc")]
            Self::Grpc => "gRPC",
        })
    }
}

/// Serves until `stop`, and then until the requests under way have been answered.
pub(super) async fn serve(
    listener: TcpListener,
    protocol: Protocol,
    routes: Router,
    limits: Limits,
    stop: CancellationToken,
) {
    let short_idle = SHORT_IDLE.min(limits.idle_timeout);
    let idle_limit = watch::Sender::new(limits.idle_timeout);
    let set_idle_limit =
        |new| idle_limit.send_if_modified(|limit| std::mem::replace(limit, new) != new);
    let mut connections = JoinSet::new();
    loop {
        let is_full = connections.len() >= limits.max_connections;
        if is_full {
            set_idle_limit(short_idle);
        } else if connections.len() <= limits.max_connections / 4 * 3 {
            set_idle_limit(limits.idle_timeout);
        }
        tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if !is_full => match accepted {
                Ok((socket, _)) => {
                    let limit = idle_limit.subscribe();
                    let routes = routes.clone();
                    connections.spawn(serve_one(socket, protocol, routes, limit, stop.clone()));
                }
                Err(error) => {
                    tracing::warn!("the {protocol} API cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    set_idle_limit(short_idle);
    while connections.join_next().await.is_some() {}
}

async fn serve_one(
    socket: TcpStream,
    protocol: Protocol,
    routes: Router,
    idle_limit: watch::Receiver<Duration>,
    stop: CancellationToken,
) {
    let _ = socket.set_nodelay(true);
    let activity = Activity::new();
    let for_requests = activity.clone();
    let service = service_fn(move |mut request: Request<Incoming>| {
        let activity = for_requests.clone();
        request.extensions_mut().insert(activity.clone());
        routes.clone().oneshot(request).inspect(move |_| activity.restart_idleness())
    });
    let socket = TokioIo::new(socket);
    match protocol {
        Protocol::Http => {
            let connection = http1::Builder::new().serve_connection(socket, service);
            serve_http(connection, activity.idle_for_too_long(idle_limit), stop).await;
        }
        #[cfg(feature = "grpc")]
        Protocol::Grpc => {
            let mut http2 =
                hyper::server::conn::http2::Builder::new(hyper_util::rt::TokioExecutor::new());
            // A call that waits for a stream may be the one that all open calls are waiting for.
            let connection = http2.max_concurrent_streams(None).serve_connection(socket, service);
            serve_grpc(connection, &activity, idle_limit, stop).await;
        }
    }
}

async fn serve_http(
    connection: impl GracefulConnection,
    too_idle: impl Future<Output = ()>,
    stop: CancellationToken,
) {
    let mut connection = pin!(connection);
    // It is in the connection's own task, so no request can start between its verdict and the close.
    let mut too_idle = pin!(too_idle);
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = &mut too_idle => return,
        () = stop.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        biased;
        _ = connection => {}
        () = too_idle => {}
    }
}

/// Announces a close before it is made, so that the client takes its next call to a new connection.
#[cfg(feature = "grpc")]
async fn serve_grpc(
    connection: impl GracefulConnection,
    activity: &Activity,
    idle_limit: watch::Receiver<Duration>,
    stop: CancellationToken,
) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = activity.idle_for_too_long(idle_limit.clone()) => {}
        () = stop.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    activity.restart_idleness();
    tokio::select! {
        biased;
        _ = connection => {}
        () = activity.idle_for_too_long(idle_limit) => {}
    }
}
