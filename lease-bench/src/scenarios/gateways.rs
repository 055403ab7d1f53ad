//! A Rust actor that echoes, called over HTTP and gRPC, beside a bare HTTP server.

use bytes::Bytes;
use lease_testkit::servers::Scratch;
use leasehold::actors::grpc::{GrpcServer, GrpcSettings};
use leasehold::actors::http::{HttpServer, HttpSettings};
use leasehold::actors::{ActorType, Actors, Method, state};
use leasehold::cluster::Cluster;
use leasehold::sharding::ShardingSettings;

use crate::caller::{Caller, take_turns};
use crate::echo_app;
use crate::report::Report;
use crate::runtime::block_on;

const ECHO: Method<String, String> = Method::new("Echo", "echo");
const SIZES: [usize; 3] = [20, 2_000, 100_000];

pub(super) async fn run(report: &mut Report) {
    let leases = leasehold::open("memory:").unwrap();
    let cluster = Cluster::listen(&leases, "bench").await.unwrap();
    let echo = ActorType::new("Echo", |_| ()).method(ECHO, async |_, _, text| Ok(text));
    let folder = Scratch::new();
    let state = state::open(&format!("sqlite://{}", folder.join("state.db").display())).unwrap();
    let group = ShardingSettings::new("echoes");
    let actors = Actors::start(&cluster, group, state, [echo.into()]).await.unwrap();
    let mut settings = HttpSettings::default();
    settings.listen.set_port(0);
    let http = HttpServer::start(actors.client(), settings).await.unwrap();
    let mut settings = GrpcSettings::default();
    settings.listen.set_port(0);
    let grpc = GrpcServer::start(actors.client(), settings).await.unwrap();

    let addresses = [echo_app::start(), http.address(), grpc.address()];
    let calls = async move {
        let mut callers = [
            Caller::http(addresses[0], "").await,
            Caller::http(addresses[1], "/v1.0").await,
            Caller::grpc(addresses[2]).await,
        ];
        let mut times = Vec::new();
        for size in SIZES {
            let text: String = std::iter::repeat_with(fastrand::alphanumeric).take(size).collect();
            times.push(take_turns(&mut callers, &Bytes::from(format!("\"{text}\""))).await);
        }
        times
    };
    let times = tokio::task::spawn_blocking(move || block_on(calls)).await.unwrap();
    for (size, [bare, by_http, by_grpc]) in SIZES.into_iter().zip(times) {
        for (way, time) in [("HTTP", by_http), ("gRPC", by_grpc)] {
            let what = format!("a Rust actor's call of {size} bytes, by {way}");
            report.ratio(what, time, ("a bare HTTP server", bare), None);
        }
    }
    http.stop().await;
    grpc.stop().await;
    leases.shutdown().await.unwrap();
}
