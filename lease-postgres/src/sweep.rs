//! Removing the rows of free leases, and of dead holders and waiters. A row that is locked is left alone.

use lease_core::backend::{Sweep, Unused};
use lease_core::{Clock, LeaseName, Result};
use tokio_postgres::types::{Json, Type};

use crate::client::Parameter;
use crate::database::{Database, column};
use crate::record::{Records, bytes, end_of_prefix, name_in, to_uuid};

/// Removes the expired entries, and forgets the claims that were abandoned too long ago to arrive.
const TIDY: &str = r"
    WITH entries AS (
        DELETE FROM {schema}leasehold_waiters WHERE id IN (
            SELECT id FROM {schema}leasehold_waiters
            WHERE name >= $1 AND name < $2 AND {schema}leasehold_time_left(timeout_ms, renewed_at) <= 0
            FOR UPDATE SKIP LOCKED
        )
    )
    UPDATE {schema}leasehold_leases SET abandoned = DEFAULT, abandoned_at = NULL WHERE name IN (
        SELECT name FROM {schema}leasehold_leases
        WHERE name >= $1 AND name < $2 AND abandoned_at < now() - interval '1 hour'
        FOR NO KEY UPDATE SKIP LOCKED
    )";

const FIND: &str = "
    SELECT name, {schema}leasehold_describe(lease) FROM {schema}leasehold_leases AS lease
    WHERE name >= $1 AND name < $2 AND abandoned_at IS NULL
        AND written_at <= now() - $3 * interval '1 second'";

/// Takes the names, and for each the grant that has expired and its revision, or NULL for a free lease.
const REMOVE: &str = "
    DELETE FROM {schema}leasehold_leases WHERE name = ANY (ARRAY(
        SELECT lease.name FROM {schema}leasehold_leases AS lease
        JOIN unnest($1, $2, $3) AS unused (name, grant_id, revision) USING (name)
        WHERE lease.name = ANY ($1) AND abandoned_at IS NULL
            AND (lease.grant_id IS NULL OR (lease.grant_id, lease.revision) = (unused.grant_id, unused.revision))
            AND NOT EXISTS (SELECT FROM {schema}leasehold_waiters AS entry WHERE entry.name = lease.name)
        FOR UPDATE OF lease SKIP LOCKED
    )) RETURNING 1";

/// Returns the leases whose rows are free, or have been observed to expire.
pub(crate) async fn find_unused(
    database: &Database,
    records: &Records,
    Sweep { prefix, unused_for, .. }: &Sweep,
) -> Result<Unused> {
    let values: [Parameter; _] = [
        (&prefix.as_bytes(), Type::BYTEA),
        (&end_of_prefix(prefix), Type::BYTEA),
        (&unused_for.as_secs_f64(), Type::FLOAT8),
    ];
    database.query(TIDY, &values[..2]).await?;

    let asked = Clock::boot().now();
    let mut unused = Unused::default();
    for row in &database.query(FIND, &values).await? {
        let Some(name) = name_in(row, 0)? else { continue };
        let Json(record) = column(row, 1)?;
        match records.observe(&name, &record, asked, None) {
            Ok(None) => unused.names.push(name),
            Ok(Some(holder)) if holder.looks_abandoned => unused.add_undecided(holder.expires_in),
            Ok(Some(_)) | Err(_) => {}
        }
    }
    Ok(unused)
}

/// Deletes those of these rows that are still unused, and returns how many.
pub(crate) async fn remove_unused(
    database: &Database,
    records: &Records,
    names: &[LeaseName],
) -> Result<usize> {
    let now = Clock::boot().now();
    let expired: Vec<_> = names.iter().map(|name| records.expired(name, now)).collect();
    let grants: Vec<_> = expired.iter().map(|it| it.map(|it| to_uuid(it.grant))).collect();
    let revisions: Vec<_> = expired.iter().map(|it| it.map(|it| it.revision)).collect();
    let names: Vec<_> = names.iter().map(bytes).collect();
    let values: [Parameter; _] =
        [(&names, Type::BYTEA_ARRAY), (&grants, Type::UUID_ARRAY), (&revisions, Type::INT8_ARRAY)];
    Ok(database.query(REMOVE, &values).await?.len())
}
