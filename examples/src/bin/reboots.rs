//! Seven hosts reboot, and at most three of them at once.

use std::time::Duration;

use leasehold::{Leases, Result};
use tokio::task::JoinSet;

async fn reboot(leases: Leases, host: u32) -> Result<()> {
    let permit = leases.semaphore("reboots", 3)?;
    permit
        .run(async |_guard| {
            println!("host {host} is down");
            tokio::time::sleep(Duration::from_millis(200)).await;
            println!("host {host} is up");
        })
        .await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // With the URL of a store that they share, each host can be a process of its own.
    let leases = leasehold::open("memory:")?;
    let hosts: JoinSet<_> = (1..=7).map(|host| reboot(leases.clone(), host)).collect();
    hosts.join_all().await.into_iter().collect::<Result<()>>()?;
    leases.shutdown().await
}
