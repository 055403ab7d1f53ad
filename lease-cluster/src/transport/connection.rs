//! One HTTP/2 connection to another node.

use std::error::Error;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use lease_core::backend::Address;
use tokio_util::task::TaskTracker;

use super::error::CallError;
use super::security::Security;
use super::wire::{self, KEEP_ALIVE};

/// The text of a failure is read up to this size, however low `max-message-size` is.
const MIN_REPLY_LIMIT: usize = 4096;

/// A connection. Clones share it.
#[derive(Clone)]
pub(super) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    reply_limit: usize,
}

impl Connection {
    /// Connects to `address`. The task that drives the connection is added to `tasks`.
    pub(super) async fn open(
        address: &Address,
        security: &Security,
        max_message_size: usize,
        tasks: &TaskTracker,
    ) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let socket = security.connect(address).await?;
        let mut http = Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE)
            .keep_alive_while_idle(true);
        let (sender, connection) = http.handshake(TokioIo::new(socket)).await?;
        tasks.spawn(connection);
        Ok(Self { sender, reply_limit: max_message_size.max(MIN_REPLY_LIMIT) })
    }

    /// Proves the secret to `node`, and checks that both sides speak one protocol.
    pub(super) async fn handshake(
        &mut self,
        security: &Security,
        node: &str,
    ) -> Result<(), CallError> {
        let credentials = security.credentials_for(node);
        let mut request = post(&Uri::from_static(wire::ORIGIN), Bytes::new());
        let headers = request.headers_mut();
        headers.insert(wire::NODE_HEADER, credentials.node);
        for proof in credentials.proofs {
            headers.append(AUTHORIZATION, proof);
        }
        headers.insert(wire::PROTOCOL_HEADER, HeaderValue::from_static(wire::PROTOCOL));
        let response = self.exchange(request).await?;
        wire::check_protocol(response.headers())
    }

    /// Sends one call, and returns the body of its reply.
    pub(super) async fn call(&mut self, route: &Uri, body: Bytes) -> Result<Bytes, CallError> {
        self.exchange(post(route, body)).await.map(Response::into_body)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    async fn exchange(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Bytes>, CallError> {
        let response = self.sender.try_send_request(request).await;
        let response = response.map_err(|failure| connection_ended(failure.error()))?;
        let (head, body) = response.into_parts();
        let body = match Limited::new(body, self.reply_limit).collect().await {
            Ok(body) => body.to_bytes(),
            Err(why) => return Err(CallError::InDoubt(format!("its reply did not arrive: {why}"))),
        };
        if head.status != StatusCode::OK {
            return Err(wire::error(head.status, &body));
        }
        Ok(Response::from_parts(head, body))
    }
}

fn post(route: &Uri, body: Bytes) -> Request<Full<Bytes>> {
    let mut request = Request::new(Full::new(body));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = route.clone();
    request
}

fn connection_ended(error: &hyper::Error) -> CallError {
    let why = format!("the connection to its host ended: {error}");
    // hyper cancels only a request whose body it has not begun to send.
    if error.is_canceled() || was_not_processed(error) {
        CallError::NoHost(why)
    } else {
        CallError::InDoubt(why)
    }
}

/// Says whether the server has promised that it did not start on a request. HTTP/2 has two ways to
/// do that: a GOAWAY that leaves the request's stream out, and a reset that refuses it.
fn was_not_processed(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.filter(|cause| cause.is_remote()).is_some_and(|cause| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}
