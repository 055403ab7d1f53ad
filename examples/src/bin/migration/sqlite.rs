//! The migration of a SQLite file, under a lease in any store.

use leasehold::LeaseGuard;
use rusqlite::Connection;

use crate::{LEASE, MIGRATIONS, Result};

pub(crate) async fn run(store_url: &str, database: String) -> Result<()> {
    let leases = leasehold::open(store_url)?;
    let guard = leases.lease(LEASE)?.hold().await?;
    // Blocking work goes to another thread, or it would hold up the heartbeats. The guard goes with
    // it, so the lease cannot be released while the work goes on.
    let migrated = tokio::task::spawn_blocking(move || migrate(&database, &guard)).await?;
    leases.shutdown().await?;
    migrated
}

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
