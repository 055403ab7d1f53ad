//! Each shard has one worker, on one node. Start several nodes, and watch the shards move:
//!
//! ```sh
//! cargo run --bin sharded-workers -- --store 'sqlite:leases.db?heartbeat-timeout=5s' --shards 12
//! ```

use clap::Parser;
use examples::{NodeOptions, PrintOnDrop};
use leasehold::sharding::{Sharding, ShardingSettings};

/// Each shard has one worker, on one node
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    node: NodeOptions,
    /// The same on all nodes
    #[arg(long, default_value_t = 256)]
    shards: u32,
}

async fn run(options: Options) -> Result<(), Box<dyn std::error::Error>> {
    let (leases, cluster) = options.node.join("workers").await?;
    let mut settings = ShardingSettings::new("partitions");
    settings.shards = options.shards;

    let work = async {
        let sharding = Sharding::start(&cluster, settings, async |shard, job| {
            println!("shard started id={shard} token={}", job.token()?);
            let _on_stop = PrintOnDrop(format!("shard stopped id={shard}"));
            job.stopping().await;
            Ok(())
        });
        sharding.await?.ended().await
    };
    let result = tokio::select! {
        result = work => result,
        () = NodeOptions::terminated()? => Ok(()),
    };
    leases.shutdown().await?;
    Ok(result?)
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    examples::exit(run(Options::parse()).await)
}
