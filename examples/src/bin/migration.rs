//! A migration that runs once, while the other processes wait. Start several at a time:
//!
//! `cargo run --bin migration -- sqlite:leases.db app.db`

use std::error::Error;

use leasehold::LeaseGuard;
use rusqlite::Connection;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const MIGRATIONS: [&str; 2] =
    ["CREATE TABLE users (id INTEGER PRIMARY KEY)", "ALTER TABLE users ADD COLUMN name TEXT"];

/// Applies the steps that the database lacks.
fn migrate(database: &str, guard: &LeaseGuard) -> Result<()> {
    let mut db = Connection::open(database)?;
    // Read only now that the lease is held: whoever held it before may have done the work.
    let present: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    for (version, statement) in (1..).zip(MIGRATIONS) {
        if version <= present {
            continue;
        }
        let transaction = db.transaction()?;
        transaction.execute_batch(statement)?;
        transaction.pragma_update(None, "user_version", version)?;
        if !guard.check_lease() {
            return Err("the lease was lost; this step is rolled back".into());
        }
        transaction.commit()?;
        println!("migrated to version {version}");
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Ok([store_url, database]) = <[String; 2]>::try_from(arguments) else {
        return Err("usage: migration STORE_URL DATABASE".into());
    };
    let leases = leasehold::open(store_url)?;

    let guard = leases.lease("schema-migration")?.hold().await?;
    // Blocking work goes to another thread, or it would hold up the heartbeats. The guard goes with
    // it, so the lease cannot be released while the work goes on.
    let migrated = tokio::task::spawn_blocking(move || migrate(&database, &guard)).await?;
    leases.shutdown().await?;
    migrated?;
    println!("the schema is up to date");
    Ok(())
}
