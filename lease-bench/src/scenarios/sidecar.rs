//! What `lease-sidecar` adds to a call of an application that echoes, and its memory.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use lease_testkit::servers::{Port, Scratch};
use lease_testkit::{eventually, http};
use tokio::process::{Child, Command};

use crate::caller::{Caller, take_turns};
use crate::echo_app;
use crate::report::{Report, median, shown};

const ADDED_LIMIT: Duration = Duration::from_micros(200);
const MEMORY_LIMIT_MB: f64 = 30.0;

const CONNECTIONS_UNDER_LOAD: usize = 64;

/// The other requests that an application makes: method, path and body.
const REQUESTS: [(&str, &str, &str); 7] = [
    ("POST", "state", r#"[{"operation": "upsert", "request": {"key": "count", "value": 7}}]"#),
    ("GET", "state/count", ""),
    ("POST", "reminders/daily", r#"{"dueTime": "24h"}"#),
    ("GET", "reminders/daily", ""),
    ("DELETE", "reminders/daily", ""),
    ("POST", "timers/hourly", r#"{"dueTime": "1h", "callback": "tick"}"#),
    ("DELETE", "timers/hourly", ""),
];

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

/// Times each of [`REQUESTS`], in turns with a call through the same sidecar.
async fn time_requests(sidecar: &Sidecar, report: &mut Report) {
    let mut caller = Caller::http(sidecar.http.address(), "/v1.0").await;
    let mut calls = Vec::new();
    let mut times = REQUESTS.map(|_| Vec::new());
    for _ in 0..501 {
        let started = Instant::now();
        caller.call(0, &Bytes::from_static(b"7")).await;
        calls.push(started.elapsed());
        for ((method, path, body), times) in REQUESTS.into_iter().zip(&mut times) {
            let started = Instant::now();
            caller.request(method, &format!("/actors/Echo/0/{path}"), body).await;
            times.push(started.elapsed());
        }
    }
    let call = median(calls);
    for ((method, path, _), times) in REQUESTS.into_iter().zip(times) {
        report.ratio(
            format!("a sidecar's `{method} {path}`"),
            median(times),
            ("a call", call),
            None,
        );
    }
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
    let app = echo_app::start();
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

    time_requests(&host, report).await;

    let direct = calls_per_second(app, "").await;
    let through = calls_per_second(host.http.address(), "/v1.0").await;
    let what = format!("calls through a sidecar on {CONNECTIONS_UNDER_LOAD} connections");
    report.rate(what, through, ("direct ones", direct), None);
}
