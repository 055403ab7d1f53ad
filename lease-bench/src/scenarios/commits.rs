//! One node's rate of writing calls over HTTP, against its rate of reading calls.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::Request;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use lease_testkit::servers::{Disk, Postgres, Scratch};
use leasehold::actors::http::{HttpServer, HttpSettings};
use leasehold::actors::{ActorType, Actors, Method, state};
use leasehold::cluster::Cluster;
use leasehold::sharding::ShardingSettings;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::report::{Report, median};
use crate::runtime::block_on;

const GET: Method<(), u64> = Method::new("counter", "get");
const INCREMENT: Method<(), u64> = Method::new("counter", "increment");

const CONNECTIONS: usize = 64;
const ACTORS: u32 = 2000;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(2);
const TARGET: f64 = 0.25;

async fn call(connection: &mut SendRequest<Empty<Bytes>>, method: &str) {
    let path = format!("/v1.0/actors/counter/{}/method/{method}", fastrand::u32(..ACTORS));
    let request = Request::post(path).header("host", "localhost").body(Empty::new()).unwrap();
    connection.ready().await.unwrap();
    let response = connection.send_request(request).await.unwrap();
    assert_eq!(response.status(), 200);
    response.collect().await.unwrap();
}

/// Calls `method` on so many connections for a round, and returns the time for each call.
async fn load(server: SocketAddr, connections: usize, method: &'static str) -> Duration {
    let start = Instant::now();
    let mut callers = JoinSet::new();
    for _ in 0..connections {
        callers.spawn(async move {
            let socket = TcpStream::connect(server).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let (mut connection, driver) = handshake(TokioIo::new(socket)).await.unwrap();
            tokio::spawn(driver);
            let mut calls = 0;
            while start.elapsed() < ROUND {
                call(&mut connection, method).await;
                calls += 1;
            }
            calls
        });
    }
    let calls: u32 = callers.join_all().await.iter().sum();
    start.elapsed() / calls
}

/// Measures from a thread of its own, and returns the time for each reading and each writing call.
async fn measure(server: SocketAddr) -> (Duration, Duration) {
    let rounds = async move {
        // This starts the shards, and activates the actors.
        load(server, CONNECTIONS, "get").await;
        load(server, CONNECTIONS, "increment").await;
        let mut reads = Vec::new();
        let mut writes = Vec::new();
        for _ in 0..ROUNDS {
            reads.push(load(server, CONNECTIONS, "get").await);
            writes.push(load(server, CONNECTIONS, "increment").await);
        }
        (median(reads), median(writes))
    };
    tokio::task::spawn_blocking(move || block_on(rounds)).await.unwrap()
}

async fn on_state_store(name: &str, url: &str, report: &mut Report) {
    let counter = ActorType::new("counter", |_| ())
        .method(GET, async |_, turn, ()| Ok(turn.get("value")?.unwrap_or(0)))
        .method(INCREMENT, async |_, turn, ()| {
            let value = turn.get("value")?.unwrap_or(0) + 1;
            turn.set("value", &value)?;
            Ok(value)
        });
    let leases = leasehold::open("memory:").unwrap();
    let cluster = Cluster::listen(&leases, "bench").await.unwrap();
    let group = ShardingSettings::new("counters");
    let actors =
        Actors::start(&cluster, group, state::open(url).unwrap(), [counter.into()]).await.unwrap();
    let mut settings = HttpSettings::default();
    settings.listen.set_port(0);
    let server = HttpServer::start(actors.client(), settings).await.unwrap();

    let (read, write) = measure(server.address()).await;
    let rate = |each: Duration| 1.0 / each.as_secs_f64();
    let what = format!("writing calls over HTTP, {name}");
    report.rate(what, rate(write), ("reading calls", rate(read)), TARGET);
    server.stop().await;
    leases.shutdown().await.unwrap();
}

pub(super) async fn run(report: &mut Report) {
    let folder = Scratch::new();
    on_state_store("SQLite", &format!("sqlite://{}", folder.join("state.db").display()), report)
        .await;
    let postgres = Postgres::start_on(Disk::Synced, &[], &[]).await;
    on_state_store("PostgreSQL", &Postgres::url(postgres.host.address(0), "postgres"), report)
        .await;
}
