//! What `lease-sidecar` adds to a call of an application that echoes, and its memory.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use lease_testkit::servers::{Port, Scratch};
use lease_testkit::{eventually, http};
use prost::Message;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};

use super::block_on;
use crate::report::{Report, median, shown};

const ADDED_LIMIT: Duration = Duration::from_micros(200);
const MEMORY_LIMIT_MB: f64 = 30.0;

/// Those that are compared take so many turns, of so many calls each.
const TURNS: usize = 100;
const CALLS_PER_TURN: usize = 50;

/// The calls go to so many actors in turn.
const ACTORS: usize = 100;

const CONNECTIONS_UNDER_LOAD: usize = 64;

const CONFIG: &[u8] = br#"{"entities": ["Echo", "B", "C", "D", "E"]}"#;

/// Starts the application, on a thread of its own.
fn start_app() -> SocketAddr {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let answer = async |request: Request<Incoming>| {
        let body = match request.uri().path() {
            "/dapr/config" => Bytes::from_static(CONFIG),
            _ => request.collect().await.unwrap().to_bytes(),
        };
        Ok::<_, Infallible>(Response::new(Full::new(body)))
    };
    let serve = async move {
        let listener = TcpListener::from_std(listener).unwrap();
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            let server = hyper::server::conn::http1::Builder::new();
            let service = hyper::service::service_fn(answer);
            tokio::spawn(server.serve_connection(TokioIo::new(socket), service));
        }
    };
    std::thread::spawn(|| block_on(serve));
    address
}

struct Sidecar {
    process: Child,
    http: Port,
    grpc: Port,
}

impl Sidecar {
    async fn start(folder: &Scratch, app: Option<SocketAddr>) -> Self {
        let program = std::env::current_exe().unwrap().with_file_name("lease-sidecar");
        let http_port = Port::reserve();
        let grpc = Port::reserve();
        let mut command = Command::new(program);
        command.env_clear().env("XDG_STATE_HOME", folder.join("")).env("TMPDIR", folder.join(""));
        command.args(["--app-id", "bench", "--local"]);
        command.args(app.map(|app| format!("--app-port={}", app.port())));
        command.arg(format!("--dapr-http-port={}", http_port.address().port()));
        command.arg(format!("--dapr-grpc-port={}", grpc.address().port()));
        command.stderr(Stdio::null()).kill_on_drop(true);
        let process = command.spawn().expect("lease-sidecar is built, beside this program");
        let health = async || http(http_port.address(), "GET /v1.0/healthz", "").await;
        eventually("the sidecar is ready", async || matches!(health().await, Ok((204, _)))).await;
        Self { process, http: http_port, grpc }
    }

    fn resident_megabytes(&self) -> f64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id().unwrap()));
        let status = status.unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
    }
}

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

/// One connection, to the application or to a sidecar.
enum Caller {
    Http { sender: http1::SendRequest<Full<Bytes>>, prefix: &'static str },
    Grpc(http2::SendRequest<Full<Bytes>>),
}

async fn connect(address: SocketAddr) -> TokioIo<TcpStream> {
    let socket = TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    TokioIo::new(socket)
}

impl Caller {
    async fn http(address: SocketAddr, prefix: &'static str) -> Self {
        let (sender, connection) = http1::handshake(connect(address).await).await.unwrap();
        tokio::spawn(connection);
        Self::Http { sender, prefix }
    }

    async fn grpc(address: SocketAddr) -> Self {
        let handshake = http2::handshake(TokioExecutor::new(), connect(address).await);
        let (sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        Self::Grpc(sender)
    }

    async fn call(&mut self, actor: usize, body: &Bytes) {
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
async fn take_turns<const N: usize>(callers: &mut [Caller; N], body: &Bytes) -> [Duration; N] {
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

async fn calls_per_second(address: SocketAddr, prefix: &'static str) -> f64 {
    let duration = Duration::from_secs(3);
    let body = Bytes::from_static(b"7");
    let started = Instant::now();
    let keep_calling = async |actor| {
        let mut caller = Caller::http(address, prefix).await;
        let mut calls = 0.0;
        while started.elapsed() < duration {
            caller.call(actor, &body).await;
            calls += 1.0;
        }
        calls
    };
    let calls = join_all((0..CONNECTIONS_UNDER_LOAD).map(keep_calling)).await;
    calls.iter().sum::<f64>() / started.elapsed().as_secs_f64()
}

pub(super) async fn run(report: &mut Report) {
    let folder = Scratch::new();
    let app = start_app();
    let host = Sidecar::start(&folder, Some(app)).await;
    let other = Sidecar::start(&folder, None).await;
    // Every shard starts, and renews its lease a few times.
    tokio::time::sleep(Duration::from_secs(15)).await;
    let memory = host.resident_megabytes();
    let target = format!("{MEMORY_LIMIT_MB} MB");
    report.add(
        "an idle sidecar with five types",
        format!("{memory:.1} MB"),
        target,
        memory < MEMORY_LIMIT_MB,
    );

    let mut callers = [
        Caller::http(app, "").await,
        Caller::http(host.http.address(), "/v1.0").await,
        Caller::grpc(host.grpc.address()).await,
        Caller::http(other.http.address(), "/v1.0").await,
    ];
    for size in [20, 2_000, 100_000] {
        let body = Bytes::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(size));
        let [direct, by_http, by_grpc, by_two] = take_turns(&mut callers, &body).await;
        let mut add = |way: &str, time: Duration, limit: Option<Duration>| {
            let added = time.saturating_sub(direct);
            report.add(
                format!("a call of {size} bytes {way}"),
                format!("{} more than a direct one ({})", shown(added), shown(direct)),
                limit.map_or("none".to_owned(), shown),
                limit.is_none_or(|limit| added <= limit),
            );
        };
        add("through a sidecar, by HTTP", by_http, Some(ADDED_LIMIT));
        add("through a sidecar, by gRPC", by_grpc, Some(ADDED_LIMIT));
        add("through two sidecars", by_two, None);
    }

    let direct = calls_per_second(app, "").await;
    let through = calls_per_second(host.http.address(), "/v1.0").await;
    let measured = format!("{through:.0} a second, and {direct:.0} directly");
    report.add(format!("calls on {CONNECTIONS_UNDER_LOAD} connections"), measured, "none", true);
}
