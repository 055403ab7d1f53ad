//! A job that runs every second, on one of the processes that you start. End each with Ctrl-C:
//!
//! `cargo run --bin cron -- sqlite:leases.db`

use std::error::Error;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let store_url = std::env::args().nth(1).ok_or("usage: cron STORE_URL")?;
    let leases = leasehold::open(store_url)?;
    let job = leases.cron("heartbeat-report", "* * * * * *")?;

    // The shutdown lets a run that is under way end, and then `run` returns.
    let stop = async {
        let _ = tokio::signal::ctrl_c().await;
        leases.shutdown().await
    };
    tokio::try_join!(job.run(async |guard| println!("running {:?}", guard.tick())), stop)?;
    Ok(())
}
