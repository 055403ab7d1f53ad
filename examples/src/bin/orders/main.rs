//! An orders service: actors with a shared pool, typed errors, a reminder and a health check.
//!
//! ```sh
//! cargo run --bin orders -- --store 'sqlite:leases.db?heartbeat-timeout=5s' --state sqlite:state.db
//! curl 127.0.0.1:3500/v1.0/actors/order/1/method/add --data '"tea"'
//! ```
//!
//! `docs/deploying.md` takes it to three hosts, and through an upgrade.

mod catalog;
mod order;

use std::error::Error;
use std::net::SocketAddr;

use clap::Parser;
use examples::NodeOptions;
use leasehold::actors::http::{HttpServer, HttpSettings};
use leasehold::actors::{Actors, state};
use leasehold::cluster::Cluster;
use leasehold::sharding::ShardingSettings;

use self::catalog::Catalog;

/// An orders service on virtual actors
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    node: NodeOptions,
    /// The state store: sqlite:PATH, or postgres://… with the feature postgres
    #[arg(long, value_name = "URL", env = "ACTOR_STATE", hide_env_values = true)]
    state: String,
    /// Where the HTTP API listens. Any address but loopback needs DAPR_API_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3500")]
    http: SocketAddr,
}

async fn serve(
    cluster: &Cluster,
    state_url: &str,
    listen: SocketAddr,
) -> Result<(), Box<dyn Error>> {
    let catalog = Catalog::open()?;
    // A node that cannot read the catalog hands its orders to one that can.
    let checked = catalog.clone();
    let _check = cluster.add_health_check("catalog", move || {
        let catalog = checked.clone();
        async move { catalog.price_of("tea").await.map(drop) }
    });

    let types = [order::actor_type(catalog).into()];
    let actors =
        Actors::start(cluster, ShardingSettings::new("shop"), state::open(state_url)?, types)
            .await?;
    let mut http = HttpSettings::default();
    http.listen = listen;
    http.token = std::env::var("DAPR_API_TOKEN").ok().map(Into::into);
    let server = HttpServer::start(actors.client(), http).await?;

    let terminated = NodeOptions::terminated()?;
    println!("listening on http://{}", server.address());
    tokio::select! {
        result = actors.ended() => result?,
        () = terminated => {}
    }
    // The requests under way are answered first. Then the actors move, and no turn is cut short.
    server.stop().await;
    cluster.drain().await;
    Ok(())
}

async fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let (leases, cluster) = options.node.join("shop").await?;
    let result = serve(&cluster, &options.state, options.http).await;
    leases.shutdown().await?;
    result
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    examples::exit(run(Options::parse()).await)
}
