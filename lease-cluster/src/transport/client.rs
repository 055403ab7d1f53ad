use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::header::AUTHORIZATION;
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use lease_core::backend::Address;
use lease_core::tls;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::either::Either;

use super::{KEEP_ALIVE, Transport, wire};
use crate::Member;
use crate::calls::{CallError, Message};

/// After this the caller looks again who the host is.
const CONNECT: Duration = Duration::from_secs(3);

/// One attempt to be connected to a node, shared by all calls to it until it fails.
pub(super) struct Line {
    sender: OnceCell<Result<SendRequest<Full<Bytes>>, CallError>>,
}

impl Line {
    fn is_dead(&self) -> bool {
        self.sender.get().is_some_and(|sender| !sender.as_ref().is_ok_and(|it| !it.is_closed()))
    }
}

impl Transport {
    /// [`CallError::NoHost`] says that the call did not run, and that another try may find a host.
    pub(crate) async fn send<R: Message>(
        &self,
        host: &Member,
        route: &Uri,
        body: Bytes,
        deadline: Instant,
    ) -> Result<R, CallError> {
        let line = self.line(host);
        let connected = line.sender.get_or_init(|| Box::pin(self.connect(host)));
        let no_answer = |_| CallError::NoHost(format!("{:?} does not answer", host.id));
        let mut sender = timeout_at(deadline, connected).await.map_err(no_answer)?.clone()?;
        let exchange = self.exchange(&mut sender, request(route, body));
        let reply = timeout_at(deadline, exchange).await.unwrap_or(Err(CallError::Timeout))?;
        wire::decode(&reply)
            .map_err(|error| CallError::InDoubt(format!("its reply cannot be read: {error}")))
    }

    fn line(&self, host: &Member) -> Arc<Line> {
        let mut lines = self.lines.lock();
        if let Some(line) = lines.get(&host.id).filter(|line| !line.is_dead()) {
            return Arc::clone(line);
        }
        lines.retain(|_, line| {
            !line.is_dead() && (line.sender.initialized() || Arc::strong_count(line) > 1)
        });
        let line = Arc::new(Line { sender: OnceCell::new() });
        lines.insert(host.id.clone(), Arc::clone(&line));
        line
    }

    /// The kernel accepts connections for a node that is closing or stopped, and a call on one of those
    /// would be in doubt. So no call is sent until a greeting has been answered.
    async fn connect(&self, host: &Member) -> Result<SendRequest<Full<Bytes>>, CallError> {
        let address = host.address.as_deref().and_then(|address| Address::parse(address, 0));
        let address =
            address.ok_or_else(|| CallError::Refused(format!("{:?} does not listen", host.id)))?;
        let unreachable = |why: &dyn std::fmt::Display| {
            CallError::NoHost(format!("cannot reach {address}: {why}"))
        };
        let greet = async {
            let mut sender = self.open(&address).await.map_err(|error| {
                unreachable(&tls::rejection(&*error).unwrap_or_else(|| error.to_string()))
            })?;
            let (mut greeting, pass) = (
                request(&Uri::from_static(wire::ORIGIN), Bytes::new()),
                self.server.security.pass(&host.id),
            );
            greeting.headers_mut().insert(wire::NODE, pass.node);
            greeting.headers_mut().insert(AUTHORIZATION, pass.authorization);
            match self.exchange(&mut sender, greeting).await {
                Err(CallError::InDoubt(why)) => Err(unreachable(&why)),
                greeted => greeted.map(|_| sender),
            }
        };
        timeout(CONNECT, greet).await.unwrap_or_else(|_| Err(unreachable(&"it does not answer")))
    }

    async fn open(
        &self,
        address: &Address,
    ) -> Result<SendRequest<Full<Bytes>>, Box<dyn Error + Send + Sync>> {
        let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
        socket.set_nodelay(true)?;
        let socket = match &self.server.security.tls {
            Some((_, connector)) => {
                Either::Left(connector.connect(tls::server_name(&address.host)?, socket).await?)
            }
            None => Either::Right(socket),
        };
        let mut http = Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE);
        let (sender, connection) =
            http.keep_alive_while_idle(true).handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    async fn exchange(
        &self,
        sender: &mut SendRequest<Full<Bytes>>,
        request: Request<Full<Bytes>>,
    ) -> Result<Bytes, CallError> {
        let response = sender.try_send_request(request).await.map_err(|failure| {
            // hyper cancels only a request whose body it has not begun to send.
            let was_kept = failure.error().is_canceled() || was_turned_away(failure.error());
            let kind = if was_kept { CallError::NoHost } else { CallError::InDoubt };
            kind(format!("the connection to its host ended: {}", failure.error()))
        })?;
        let (head, body) = response.into_parts();
        // There is room for the text of a failure, however low the limit.
        let body = Limited::new(body, self.server.max_message_size.max(4096)).collect().await;
        let body = body
            .map_err(|it| CallError::InDoubt(format!("its reply did not arrive: {it}")))?
            .to_bytes();
        if head.status == StatusCode::OK { Ok(body) } else { Err(wire::error(head.status, &body)) }
    }
}

fn request(route: &Uri, body: Bytes) -> Request<Full<Bytes>> {
    let mut request = Request::new(Full::new(body));
    (*request.method_mut(), *request.uri_mut()) = (Method::POST, route.clone());
    request
}

/// HTTP/2 has two ways for a server to promise that it has not started on a request: a GOAWAY that
/// leaves its stream out, and a reset that refuses it.
fn was_turned_away(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.filter(|cause| cause.is_remote()).is_some_and(|cause| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}
