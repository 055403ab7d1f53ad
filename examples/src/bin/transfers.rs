//! Two transfers take the same two accounts in opposite orders, and do not deadlock.

use leasehold::{Leases, Result};

async fn transfer(leases: &Leases, from: &str, to: &str) -> Result<()> {
    let guard = leases.all([from, to])?.hold().await?;
    println!("from {from} (token {}) to {to} (token {})", guard.token(from)?, guard.token(to)?);
    guard.release().await?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let leases = leasehold::open("memory:")?;
    tokio::try_join!(
        transfer(&leases, "account/3", "account/7"),
        transfer(&leases, "account/7", "account/3"),
    )?;
    leases.shutdown().await
}
