//! What a health check looks for beyond a claim and a release.

use lease_core::{Error, Result};

use crate::database::Database;

/// Gives a row if there is a standby, and commits wait for none. Backups and subscribers to logical
/// replication use the same protocol, and are never promoted.
const HAS_ONLY_ASYNCHRONOUS_STANDBYS: &str = "
    SELECT FROM pg_stat_replication AS sender
    WHERE current_setting('synchronous_standby_names') = ''
        AND application_name NOT IN ('pg_basebackup', 'pg_receivewal', 'barman_receive_wal')
        AND NOT EXISTS (
            SELECT FROM pg_replication_slots WHERE active_pid = sender.pid AND slot_type = 'logical'
        )";

/// Gives a row if the leases' table is unlogged.
const IS_UNLOGGED: &str = "
    SELECT FROM pg_class
    WHERE oid = (SELECT typrelid FROM pg_type WHERE oid = pg_typeof(NULL::{schema}leasehold_leases))
        AND relpersistence <> 'p'";

/// Fails if a crash or a failover can lose a grant.
pub(crate) async fn audit(database: &Database) -> Result<()> {
    let checks = [
        (
            HAS_ONLY_ASYNCHRONOUS_STANDBYS,
            "has a standby that commits do not wait for, so a failover can lose a grant; \
             set `synchronous_standby_names`",
        ),
        (IS_UNLOGGED, "has the leases in an unlogged table, which a crash or a failover empties"),
    ];
    for (statement, problem) in checks {
        if !database.query(statement, &[]).await?.is_empty() {
            return Err(Error::Unsafe(format!("{} {problem}", database.name).into()));
        }
    }
    Ok(())
}

/// Fails if the schema has no tables for leases.
pub(crate) async fn verify_location(database: &Database) -> Result<()> {
    let count = "SELECT count(*) FROM {schema}leasehold_leases WHERE false";
    if !database.query(count, &[]).await?.is_empty() {
        return Ok(());
    }
    let Database { name, schema, .. } = database;
    let problem = format!(
        "{name} has never had a lease in the schema {schema}; check the database and `schema`"
    );
    Err(Error::Config(problem.into()))
}
