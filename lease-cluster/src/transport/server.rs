//! Takes the calls of other nodes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use lease_core::OwnerName;
use parking_lot::{Mutex, RwLock};
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::error::CallError;
use super::security::{Credentials, OTHER_SECRET, Security};
use super::wire::{self, KEEP_ALIVE};

/// How long the other nodes get to finish their calls and disconnect.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// The most connections that have yet to authenticate. Silent ones must not use up the descriptors.
const MAX_HANDSHAKES: usize = 128;

/// The most calls at once on one connection. The limits that matter are those of each route.
const MAX_STREAMS: u32 = 16_384;

/// The encoded reply of a call that has started.
type PendingReply = BoxFuture<'static, Result<Bytes, CallError>>;

/// Starts the call in a body, or says why it does not run.
type Route = dyn Fn(Bytes) -> Result<PendingReply, CallError> + Send + Sync;

pub(super) struct Server {
    security: Arc<Security>,
    pub(super) max_message_size: usize,
    pub(super) routes: RwLock<HashMap<String, Arc<Route>>>,
    pub(super) closing: CancellationToken,
    pub(super) connections: TaskTracker,
    /// What a caller must show.
    credentials: Credentials,
}

impl Server {
    pub(super) fn start(
        listener: TcpListener,
        node: &OwnerName,
        security: Arc<Security>,
        max_message_size: usize,
    ) -> Arc<Self> {
        let server = Arc::new(Self {
            credentials: security.credentials_for(node.as_str()),
            security,
            max_message_size,
            routes: RwLock::default(),
            closing: CancellationToken::new(),
            connections: TaskTracker::new(),
        });
        let accept = Arc::clone(&server).accept(listener);
        server.connections.spawn(server.closing.clone().run_until_cancelled_owned(accept));
        server
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Ok(permit) = Arc::clone(&handshakes).acquire_owned().await {
            match listener.accept().await {
                Ok((socket, _)) => {
                    self.connections.spawn(Arc::clone(&self).serve(socket, permit));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// Serves one connection, which keeps `permit` until it has authenticated.
    async fn serve(self: Arc<Self>, socket: TcpStream, permit: OwnedSemaphorePermit) -> Option<()> {
        socket.set_nodelay(true).ok()?;
        let socket = self.accept_tls(socket).await?;
        let handshake_permit = Mutex::new(Some(permit));
        let is_authenticated = || handshake_permit.lock().is_none();
        let service = service_fn(|request: Request<Incoming>| {
            let is_handshake = !is_authenticated();
            let admitted = if is_handshake { self.check_handshake(&request) } else { Ok(()) };
            if is_handshake && admitted.is_ok() {
                handshake_permit.lock().take();
            }
            let server = Arc::clone(&self);
            async move {
                admitted?;
                server.answer(request).await
            }
            .map(move |result| Ok::<_, Infallible>(respond(result, is_handshake)))
        });
        let mut http = Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE);
        // Callers who give up reset their streams, which is no attack here.
        http.max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize);
        let mut connection =
            pin!(http.auto_date_header(false).serve_connection(TokioIo::new(socket), service));
        let handshake_overdue = async {
            sleep(KEEP_ALIVE).await;
            if is_authenticated() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            _ = connection.as_mut() => return None,
            () = handshake_overdue => return None,
            () = self.closing.cancelled() => {}
        }
        if !is_authenticated() {
            return None;
        }
        // The other side is told which of its calls will not be started.
        connection.as_mut().graceful_shutdown();
        timeout(CLOSE_TIMEOUT, connection).await.ok()?.ok()
    }

    /// Makes the TLS handshake, if this node encrypts. It returns `None` if that fails or takes too
    /// long, or the server closes first.
    async fn accept_tls(
        &self,
        socket: TcpStream,
    ) -> Option<Either<TlsStream<TcpStream>, TcpStream>> {
        let Some(acceptor) = &self.security.acceptor else { return Some(Either::Right(socket)) };
        let handshake = timeout(TLS_HANDSHAKE_TIMEOUT, acceptor.accept(socket));
        match self.closing.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => Some(Either::Left(stream)),
            _ => None,
        }
    }

    /// Checks the first request of a connection, before its body is read.
    fn check_handshake(&self, request: &Request<Incoming>) -> Result<(), CallError> {
        let header = |name| request.headers().get(name).map_or(&[][..], |value| value.as_bytes());
        if header(wire::NODE_HEADER) != self.credentials.node.as_bytes() {
            let why = "another node answers at the address that it has given as `advertise`";
            return Err(CallError::NoHost(why.to_owned()));
        }
        let is_known = |proof: &HeaderValue| {
            self.credentials.proofs.iter().any(|own| own.as_bytes().ct_eq(proof.as_bytes()).into())
        };
        if !request.headers().get_all(AUTHORIZATION).iter().any(is_known) {
            return Err(CallError::Refused(OTHER_SECRET.to_owned()));
        }
        wire::check_protocol(request.headers())
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Bytes, CallError> {
        let (head, body) = request.into_parts();
        let route = head.uri.path();
        if route == "/" {
            // The handshake of a new connection.
            return Ok(Bytes::new());
        }
        let serve = self.routes.read().get(route).cloned();
        let serve =
            serve.ok_or_else(|| CallError::NoHost(format!("that node does not serve {route}")))?;
        let body = Limited::new(body, self.max_message_size).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                wire::too_large(self.max_message_size)
            } else {
                CallError::NoHost(error.to_string())
            }
        })?;

        serve(body.to_bytes())?.await
    }
}

fn respond(result: Result<Bytes, CallError>, is_handshake: bool) -> Response<Full<Bytes>> {
    let mut response = match result {
        Ok(reply) => Response::new(reply.into()),
        Err(error) => {
            let mut response = Response::new(error.reason().to_owned().into());
            *response.status_mut() = wire::status(&error);
            response
        }
    };
    if is_handshake {
        let protocol = HeaderValue::from_static(wire::PROTOCOL);
        response.headers_mut().insert(wire::PROTOCOL_HEADER, protocol);
    }
    response
}
