//! One node serves the time, and every node fetches it. Start several, and stop the one that serves:
//!
//! ```sh
//! cargo run --bin time-singleton -- --store 'sqlite:leases.db?heartbeat-timeout=5s'
//! ```

use std::time::{Duration, SystemTime};

use clap::Parser;
use examples::{NodeOptions, PrintOnDrop};
use leasehold::backend::to_unix_millis;
use leasehold::singleton::{Singleton, SingletonSettings};
use tokio::time::MissedTickBehavior;

/// One node serves the time, and every node fetches it
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    node: NodeOptions,
}

async fn run(options: Options) -> Result<(), Box<dyn std::error::Error>> {
    let (leases, cluster) = options.node.join("time").await?;
    let terminated = NodeOptions::terminated()?;

    let settings = SingletonSettings::new("clock");
    let (_singleton, clock) =
        Singleton::start_with_calls(&cluster, settings, async |job, calls| {
            println!("singleton started token={}", job.token()?);
            let _on_stop = PrintOnDrop("singleton stopped".to_owned());
            calls.serve(async |(): ()| to_unix_millis(SystemTime::now())).await;
            Ok(())
        })?;

    let sync = async {
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            match clock.call(()).await {
                Ok(millis) => println!("sync: {millis}"),
                Err(error) => eprintln!("{error}"),
            }
        }
    };
    tokio::select! {
        () = sync => {}
        () = terminated => {}
    }
    Ok(leases.shutdown().await?)
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    examples::exit(run(Options::parse()).await)
}
