//! Akka's way in: acquire, check and release, with the store named in a configuration file.
//!
//! `cargo run --bin acquire -- examples/lease.toml`

use leasehold::{Config, OwnerName};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = std::env::args_os().nth(1).ok_or("usage: acquire CONFIG_FILE")?;
    let provider = leasehold::provider(Config::from_file(file)?);
    let lease = provider.get_lease("nightly-report", "docs-lease", OwnerName::unique())?;

    let acquired = lease.acquire_with_callback(|cause| eprintln!("lost: {cause}")).await?;
    println!("acquired: {acquired}");
    println!("held: {}", lease.check_lease());
    println!("released: {}", lease.release().await?);
    println!("held: {}", lease.check_lease());
    Ok(provider.shutdown().await?)
}
