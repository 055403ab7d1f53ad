//! Bare HTTP and gRPC clients of an actor that echoes.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::TcpStream;

use crate::report::median;

/// Those that are compared take so many turns, of so many calls each.
const TURNS: usize = 100;
const CALLS_PER_TURN: usize = 50;

/// The calls go to so many actors.
const ACTORS: usize = 100;

#[derive(Message)]
struct InvokeActorRequest {
    #[prost(string, tag = "1")]
    actor_type: String,
    #[prost(string, tag = "2")]
    actor_id: String,
    #[prost(string, tag = "3")]
    method: String,
    #[prost(bytes = "bytes", tag = "4")]
    data: Bytes,
}

/// One connection, to an application, a sidecar or a node.
pub(crate) enum Caller {
    Http { sender: http1::SendRequest<Full<Bytes>>, prefix: &'static str },
    Grpc(http2::SendRequest<Full<Bytes>>),
}

async fn connect(address: SocketAddr) -> TokioIo<TcpStream> {
    let socket = TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    TokioIo::new(socket)
}

impl Caller {
    pub(crate) async fn http(address: SocketAddr, prefix: &'static str) -> Self {
        let (sender, connection) = http1::handshake(connect(address).await).await.unwrap();
        tokio::spawn(connection);
        Self::Http { sender, prefix }
    }

    pub(crate) async fn grpc(address: SocketAddr) -> Self {
        let handshake = http2::handshake(TokioExecutor::new(), connect(address).await);
        let (sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        Self::Grpc(sender)
    }

    /// Makes any request over HTTP, which must succeed.
    pub(crate) async fn request(&mut self, method: &str, path: &str, body: &'static str) {
        let Self::Http { sender, prefix } = self else { unreachable!("it needs HTTP") };
        let request = Request::builder().method(method).uri(format!("{prefix}{path}"));
        let request = request.header("host", "localhost").body(body.into()).unwrap();
        sender.ready().await.unwrap();
        let response = sender.send_request(request).await.unwrap();
        let status = response.status();
        let reply = response.collect().await.unwrap().to_bytes();
        assert!(status.is_success(), "{method} {path}: {reply:?}");
    }

    pub(crate) async fn call(&mut self, actor: usize, body: &Bytes) {
        let response = match self {
            Self::Http { sender, prefix } => {
                let request = Request::put(format!("{prefix}/actors/Echo/{actor}/method/echo"));
                let request = request.header("host", "localhost").body(Full::new(body.clone()));
                sender.ready().await.unwrap();
                sender.send_request(request.unwrap()).await
            }
            Self::Grpc(sender) => sender.send_request(grpc_request(actor, body)).await,
        };
        let reply = response.unwrap().collect().await.unwrap().to_bytes();
        assert!(reply.ends_with(body), "{reply:?}");
    }
}

fn grpc_request(actor: usize, body: &Bytes) -> Request<Full<Bytes>> {
    let message = InvokeActorRequest {
        actor_type: "Echo".to_owned(),
        actor_id: actor.to_string(),
        method: "echo".to_owned(),
        data: body.clone(),
    };
    // It says that the message is not compressed.
    let mut frame = vec![0];
    frame.put_u32(message.encoded_len() as u32);
    message.encode(&mut frame).unwrap();
    let request = Request::post("http://localhost/dapr.proto.runtime.v1.Dapr/InvokeActor");
    request.header("content-type", "application/grpc").body(frame.into()).unwrap()
}

/// Returns the median time of a call for each caller.
pub(crate) async fn take_turns<const N: usize>(
    callers: &mut [Caller; N],
    body: &Bytes,
) -> [Duration; N] {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..TURNS {
        for (caller, times) in callers.iter_mut().zip(&mut times) {
            for _ in 0..CALLS_PER_TURN {
                let started = Instant::now();
                caller.call(fastrand::usize(..ACTORS), body).await;
                times.push(started.elapsed());
            }
        }
    }
    times.map(median)
}
