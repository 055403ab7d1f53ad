//! Two backups run together, and a migration waits for them.

use std::time::Duration;

use leasehold::{LeaseHandle, Result};

async fn work(lease: LeaseHandle, what: &str) -> Result<()> {
    lease
        .run(async |_guard| {
            println!("{what} starts");
            tokio::time::sleep(Duration::from_millis(200)).await;
            println!("{what} ends");
        })
        .await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let leases = leasehold::open("memory:")?;
    tokio::try_join!(
        biased;
        work(leases.shared("orders-db")?, "a backup"),
        work(leases.shared("orders-db")?, "a backup"),
        work(leases.lease("orders-db")?, "the migration"),
    )?;
    leases.shutdown().await
}
