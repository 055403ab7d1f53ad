//! A migration that runs once, while the other processes wait. Start several at a time:
//!
//! `cargo run --bin migration -- sqlite:leases.db app.db`

use std::error::Error;

use leasehold::{Config, OwnerName};
use rusqlite::Connection;

const MIGRATIONS: [&str; 2] =
    ["CREATE TABLE users (id INTEGER PRIMARY KEY)", "ALTER TABLE users ADD COLUMN name TEXT"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [store, database] =
        <[_; 2]>::try_from(arguments).map_err(|_| "usage: migration STORE_URL DATABASE")?;
    let provider = leasehold::provider(Config::from_url("leases", store));
    let lease = provider.get_lease("schema-migration", "leases", OwnerName::unique())?;

    let guard = lease.hold().await?;
    // Blocking work goes to another thread, or it would hold up the heartbeats. The guard goes with
    // it, so the lease cannot be released while the work goes on.
    let migrate = move || -> Result<(), Box<dyn Error + Send + Sync>> {
        let mut db = Connection::open(database)?;
        // Only now that the lease is held: whoever held it before may have done the work.
        let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        for (next, statement) in (1..).zip(MIGRATIONS).filter(|(next, _)| *next > version) {
            let transaction = db.transaction()?;
            transaction.execute_batch(statement)?;
            transaction.pragma_update(None, "user_version", next)?;
            if !guard.check_lease() {
                return Err("the lease was lost; this step is rolled back".into());
            }
            transaction.commit()?;
            println!("migrated to version {next}");
        }
        Ok(())
    };
    let migrated = tokio::task::spawn_blocking(migrate).await?;
    provider.shutdown().await?;
    migrated.map_err(|error| error as Box<dyn Error>)?;
    println!("the schema is up to date");
    Ok(())
}
