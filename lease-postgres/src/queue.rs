//! Reading a lease's queue.

use lease_core::backend::Occupant;
use lease_core::{GrantId, LeaseName, Result, Waiter};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::client::Parameter;
use crate::database::{Database, column};
use crate::record::{bytes, from_uuid};

const LIVE_ENTRIES: &str = "
    SELECT id, occupant, joined_at FROM {schema}leasehold_waiters
    WHERE name = $1 AND {schema}leasehold_time_left(timeout_ms, renewed_at) > 0
        AND place >= (SELECT queue_start FROM {schema}leasehold_leases WHERE name = $1)
    ORDER BY place LIMIT $2";

/// Returns the waiters, the first one first.
pub(crate) async fn waiters(database: &Database, name: &LeaseName) -> Result<Vec<Waiter>> {
    let mut waiters = Vec::new();
    for row in &live_entries(database, name, i64::MAX).await? {
        if let Ok(occupant) = Occupant::from_json(column(row, 1)?) {
            waiters.push(Waiter::new(occupant.owner, occupant.note, Some(column(row, 2)?)));
        }
    }
    Ok(waiters)
}

/// Returns the ids of up to `most` of them.
pub(crate) async fn first_waiters(
    database: &Database,
    name: &LeaseName,
    most: usize,
) -> Result<Vec<GrantId>> {
    let rows = live_entries(database, name, most as i64).await?;
    rows.iter().map(|row| column(row, 0).map(from_uuid)).collect()
}

async fn live_entries(database: &Database, name: &LeaseName, most: i64) -> Result<Vec<Row>> {
    let values: [Parameter; _] = [(&bytes(name), Type::BYTEA), (&most, Type::INT8)];
    database.query(LIVE_ENTRIES, &values).await
}
