//! A sidecar that a test has started, and requests to it.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use lease_testkit::servers::{Port, Scratch};
use lease_testkit::{eventually, soon};
use serde_json::json;
use tokio::process::Command;
use tokio::task::JoinHandle;

use crate::process::Process;

pub(crate) struct Sidecar {
    pub(crate) process: Process,
    pub(crate) http: Port,
    #[cfg_attr(not(feature = "test-python"), expect(dead_code))]
    pub(crate) grpc: Port,
    _folder: Arc<Scratch>,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Answer {
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub(crate) fn assert(&self, status: u16, part: &str) {
        assert!(self.status == status && self.text().contains(part), "{self:?}");
    }
}

/// Returns the program, with no variables but its folders.
pub(crate) fn program(folder: &Scratch) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lease-sidecar"));
    command.env_clear().env("XDG_STATE_HOME", folder.join("")).env("TMPDIR", folder.join(""));
    command.args(["--app-id", "shop"]);
    command
}

impl Sidecar {
    /// Starts one with `--local`, and waits until it hosts the application's types.
    pub(crate) async fn start(folder: &Arc<Scratch>, app: SocketAddr, flags: &[&str]) -> Self {
        let sidecar = Self::spawn(folder, |command| {
            command.args(["--local", "--shards", "4", "--app-port", &app.port().to_string()]);
            command.args(flags);
        });
        sidecar.until_ready().await;
        sidecar
    }

    pub(crate) fn spawn(folder: &Arc<Scratch>, configure: impl FnOnce(&mut Command)) -> Self {
        let http = Port::reserve();
        let grpc = Port::reserve();
        let mut command = program(folder);
        command.args(["--dapr-http-port", &http.address().port().to_string()]);
        command.args(["--dapr-grpc-port", &grpc.address().port().to_string()]);
        configure(&mut command);
        let log = folder.join(format!("sidecar-{}.log", http.address().port()));
        Self { process: Process::start(command, log), http, grpc, _folder: Arc::clone(folder) }
    }

    pub(crate) async fn until_ready(&self) {
        self.until_answers("GET /v1.0/healthz", 204).await;
    }

    pub(crate) async fn until_answers(&self, head: &str, status: u16) {
        let does = async || {
            send(self.http.address(), head, "").await.is_some_and(|it| it.status == status)
        };
        eventually(&format!("{head} answers {status}"), does).await;
    }

    pub(crate) async fn send(&self, head: &str, body: impl Into<Bytes>) -> Answer {
        self.begin(head, body).await.unwrap()
    }

    /// Starts a request whose answer is looked at later.
    pub(crate) fn begin(&self, head: &str, body: impl Into<Bytes>) -> JoinHandle<Answer> {
        let address = self.http.address();
        let head = head.to_owned();
        let body = body.into();
        tokio::spawn(async move { soon(&head, send(address, &head, body)).await.unwrap() })
    }

    /// Sets the value `n` of the actor `a`, as its application would.
    pub(crate) async fn save(&self, value: u64) -> Answer {
        self.send("PUT ~a/state", upsert(value)).await
    }
}

pub(crate) fn upsert(value: u64) -> String {
    json!([{"operation": "upsert", "request": {"key": "n", "value": value}}]).to_string()
}

/// Sends a request, and gives `None` if no answer comes. The first line of `head` has the verb and the
/// path, in which `~` stands for `/v1.0/actors/Cart/`. Each further line is a header.
pub(crate) async fn send(to: SocketAddr, head: &str, body: impl Into<Bytes>) -> Option<Answer> {
    let mut lines = head.lines();
    let (verb, path) = lines.next().unwrap().split_once(' ').unwrap();
    let path = path.replacen('~', "/v1.0/actors/Cart/", 1);
    let mut request = Request::builder().method(verb).uri(format!("http://{to}{path}"));
    for (name, value) in lines.map(|line| line.split_once(": ").unwrap()) {
        request = request.header(name, value);
    }
    let client = Client::builder(TokioExecutor::new()).build_http();
    let response = client.request(request.body(Full::new(body.into())).unwrap()).await.ok()?;
    let (head, body) = response.into_parts();
    let body = body.collect().await.ok()?.to_bytes();
    Some(Answer { status: head.status.as_u16(), headers: head.headers, body })
}
