use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use lease_core::OwnerName;
use parking_lot::RwLock;
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::security::{Pass, Security};
use super::{GOODBYE, KEEP_ALIVE, wire};
use crate::calls::{Call, CallError};

/// On one connection. The limits that matter are those of each route.
const MAX_STREAMS: u32 = 16_384;

type Route = dyn Fn(Bytes) -> Result<Call<Bytes>, CallError> + Send + Sync;

pub(super) struct Server {
    pub(super) security: Security,
    pub(super) max_message_size: usize,
    pub(super) routes: RwLock<HashMap<String, Arc<Route>>>,
    pub(super) closing: CancellationToken,
    pub(super) connections: TaskTracker,
    pass: Pass,
}

impl Server {
    pub(super) fn start(
        listener: TcpListener,
        node: &OwnerName,
        security: Security,
        max_message_size: usize,
    ) -> Arc<Self> {
        let server = Arc::new(Self {
            pass: security.pass(node),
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
        loop {
            match listener.accept().await {
                Ok((socket, _)) => drop(self.connections.spawn(Arc::clone(&self).serve(socket))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn serve(self: Arc<Self>, socket: TcpStream) -> Option<()> {
        socket.set_nodelay(true).ok()?;
        let socket = match &self.security.tls {
            Some((tls, _)) => Either::Left(timeout(GOODBYE, tls.accept(socket)).await.ok()?.ok()?),
            None => Either::Right(socket),
        };
        let is_known = AtomicBool::new(false);
        let service = service_fn(|request: Request<Incoming>| {
            let admitted = if is_known.load(Relaxed) { Ok(()) } else { self.check(&request) };
            is_known.store(admitted.is_ok(), Relaxed);
            let server = Arc::clone(&self);
            async move {
                admitted?;
                server.answer(request).await
            }
            .map(respond)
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
        let stranger_lingers = async {
            sleep(KEEP_ALIVE).await;
            if is_known.load(Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            _ = connection.as_mut() => return None,
            () = stranger_lingers => return None,
            () = self.closing.cancelled() => {}
        }
        // The other side is told which of its calls will not be started.
        connection.as_mut().graceful_shutdown();
        timeout(GOODBYE, connection).await.ok()?.ok()
    }

    /// Before the body is read.
    fn check(&self, request: &Request<Incoming>) -> Result<(), CallError> {
        let header = |name| request.headers().get(name).map_or(&[][..], |value| value.as_bytes());
        if header(wire::NODE) != self.pass.node.as_bytes() {
            return Err(CallError::NoHost("another node has its host's address".to_owned()));
        }
        match bool::from(header(AUTHORIZATION.as_str()).ct_eq(self.pass.authorization.as_bytes())) {
            true => Ok(()),
            false => Err(CallError::Refused("its host has another `secret`".to_owned())),
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Bytes, CallError> {
        let (head, body) = request.into_parts();
        let route = head.uri.path();
        if route == "/" {
            // The greeting of a new connection.
            return Ok(Bytes::new());
        }
        let serve = self.routes.read().get(route).cloned();
        let serve =
            serve.ok_or_else(|| CallError::NoHost(format!("that node does not serve {route}")))?;
        let body = Limited::new(body, self.max_message_size).collect().await.map_err(|error| {
            match error.is::<LengthLimitError>() {
                true => wire::too_large(self.max_message_size),
                false => CallError::NoHost(error.to_string()),
            }
        })?;

        serve(body.to_bytes())?.await
    }
}

fn respond(result: Result<Bytes, CallError>) -> Result<Response<Full<Bytes>>, Infallible> {
    Ok(result.map(|reply| Response::new(reply.into())).unwrap_or_else(|error| {
        let mut response = Response::new(wire::reason(&error).to_owned().into());
        *response.status_mut() = wire::status(&error);
        response
    }))
}
