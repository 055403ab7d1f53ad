//! The migration of the PostgreSQL database that also keeps the lease.
//!
//! tokio-postgres reads the URL too. So that must have the password, and no setting of the leases.

use leasehold::LeaseGuard;
use tokio_postgres::{Client, NoTls, Transaction};

use crate::{LEASE, MIGRATIONS, Result};

pub(crate) async fn run(url: &str) -> Result<()> {
    let (mut client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    let leases = leasehold::open(url)?.with_ttl(std::time::Duration::from_secs(5));
    let migrated = leases.lease(LEASE)?.run(async |guard| migrate(&mut client, guard).await).await;
    leases.shutdown().await?;
    migrated?
}

/// Applies the steps that the database lacks.
async fn migrate(client: &mut Client, guard: &LeaseGuard) -> Result<()> {
    let token = i64::try_from(guard.token()?.get())?;
    let transaction = fenced(client, token).await?;
    transaction.batch_execute("CREATE TABLE IF NOT EXISTS versions (version INTEGER)").await?;
    let latest = "SELECT coalesce(max(version), 0) FROM versions";
    let present: i32 = transaction.query_one(latest, &[]).await?.try_get(0)?;
    transaction.commit().await?;

    for (version, statement) in (1..).zip(MIGRATIONS) {
        if version <= present {
            continue;
        }
        let transaction = fenced(client, token).await?;
        transaction.batch_execute(statement).await?;
        transaction.execute("INSERT INTO versions VALUES ($1)", &[&version]).await?;
        transaction.commit().await?;
        println!("migrated to version {version}");
    }
    Ok(())
}

/// Begins a transaction that fails unless the lease is still ours. Nobody else gets the lease until that
/// transaction ends, however long this process pauses.
async fn fenced(client: &mut Client, token: i64) -> Result<Transaction<'_>> {
    let transaction = client.transaction().await?;
    transaction.execute("SELECT leasehold_fence($1, $2)", &[&LEASE, &token]).await?;
    Ok(transaction)
}
