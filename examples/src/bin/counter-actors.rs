//! Counters as virtual actors, behind Dapr's HTTP API. Start one or several, each with its own `--http`:
//!
//! ```sh
//! cargo run --bin counter-actors -- --store 'sqlite:leases.db?heartbeat-timeout=5s' --state sqlite:state.db
//! curl -X POST 127.0.0.1:3500/v1.0/actors/counter/visits/method/increment
//! ```

use std::net::SocketAddr;

use clap::Parser;
use examples::NodeOptions;
use leasehold::actors::grpc::{GrpcServer, GrpcSettings};
use leasehold::actors::http::{HttpServer, HttpSettings};
use leasehold::actors::{ActorType, Actors, Method, Turn, TurnResult, state};
use leasehold::sharding::ShardingSettings;
use serde::Serialize;

const INCREMENT: Method<(), Count> = Method::new("counter", "increment");
const GET: Method<(), Count> = Method::new("counter", "get");

#[derive(Serialize)]
struct Count {
    value: u64,
}

fn get(turn: &Turn) -> TurnResult<Count> {
    Ok(Count { value: turn.get("value")?.unwrap_or(0) })
}

fn increment(turn: &Turn) -> TurnResult<Count> {
    let value = get(turn)?.value.checked_add(1).ok_or("the counter is full")?;
    turn.set("value", &value)?;
    Ok(Count { value })
}

/// Counters as virtual actors, behind Dapr's HTTP API
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    node: NodeOptions,
    /// The state store: sqlite:PATH, or postgres://… with the feature postgres
    #[arg(
        long,
        value_name = "URL",
        env = "ACTOR_STATE",
        hide_env_values = true,
        default_value = "sqlite:state.db"
    )]
    state: String,
    /// Where the HTTP API listens. Any address but loopback needs DAPR_API_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3500")]
    http: SocketAddr,
    /// Where the gRPC API listens, if it is wanted
    #[arg(long, value_name = "ADDR")]
    grpc: Option<SocketAddr>,
}

async fn run(options: Options) -> Result<(), Box<dyn std::error::Error>> {
    let counter = ActorType::new("counter", |_id| ())
        .method(INCREMENT, async |_, turn, ()| increment(&turn))
        .method(GET, async |_, turn, ()| get(&turn))
        .on_reminder(async |_, turn, _reminder| increment(&turn).map(drop));
    let mut http = HttpSettings::default();
    http.listen = options.http;
    http.token = std::env::var("DAPR_API_TOKEN").ok().map(Into::into);

    let state = state::open(&options.state)?;
    let (leases, cluster) = options.node.join("counters").await?;
    let serve = async {
        let group = ShardingSettings::new("counters");
        let actors = Actors::start(&cluster, group, state, [counter.into()]).await?;
        let _grpc_server = match options.grpc {
            Some(address) => {
                let mut grpc = GrpcSettings::default();
                grpc.listen = address;
                grpc.token = http.token.clone();
                Some(GrpcServer::start(actors.client(), grpc).await?)
            }
            None => None,
        };
        let server = HttpServer::start(actors.client(), http).await?;
        let terminated = NodeOptions::terminated()?;
        println!("listening on http://{}", server.address());
        tokio::select! {
            result = actors.ended() => result?,
            () = terminated => server.stop().await,
        }
        Ok::<_, Box<dyn std::error::Error>>(())
    };
    let result = serve.await;
    leases.shutdown().await?;
    result
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    examples::exit(run(Options::parse()).await)
}
