//! The SQL of the state store.

use lease_core::GrantId;

use crate::state::format;

/// Expands to an expression that makes its transaction wait for the disk, and for any synchronous
/// standby, whatever the server's default is. A session's setting would not survive a pooler.
macro_rules! durable {
    () => {
        "CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
        THEN set_config('synchronous_commit', 'on', true) END"
    };
}

/// Gives a row if the tables have yet to be made.
pub(super) const TABLES_ARE_MISSING: &str =
    "SELECT WHERE to_regclass('leasehold_actor_store') IS NULL";

/// Returns the script that makes the tables. Several nodes may run it at once.
pub(super) fn create_tables() -> String {
    format!(
        "SELECT pg_advisory_xact_lock(hashtext('leasehold_actor_store')), {durable};
        {schema}
        INSERT INTO leasehold_actor_store VALUES (1, {format}, '{id}') ON CONFLICT DO NOTHING",
        durable = durable!(),
        schema = include_str!("../schema.sql"),
        format = format::CURRENT,
        id = GrantId::random(),
    )
}

/// Takes the cluster, the type, the layout, the shard and the token. It gives a row if it raised.
pub(super) const RAISE: &str = concat!(
    "WITH others AS (
        DELETE FROM leasehold_actor_fences WHERE cluster = $1 AND type = $2 AND layout != $3
    )
    INSERT INTO leasehold_actor_fences AS fence VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (cluster, type, layout, shard) DO UPDATE SET token = $5 WHERE fence.token <= $5
    RETURNING ",
    durable!()
);

/// Takes the cluster, the type, and the first and last hash of a shard.
pub(super) const REMINDERS: &str = "
    SELECT id, key, due_unix_ms FROM leasehold_actor_entries
    WHERE cluster = $1 AND type = $2 AND id_hash BETWEEN $3 AND $4 AND due_unix_ms IS NOT NULL";

/// Takes the cluster, the type and the id.
pub(super) const LOAD: &str = "
    SELECT version, due_unix_ms, key, value
    FROM leasehold_actors LEFT JOIN leasehold_actor_entries USING (cluster, type, id)
    WHERE (cluster, type, id) = ($1, $2, $3)";

/// Takes the actor (1 to 3), its fence (4 to 6), its version, its hash, and the changes (9 to 12).
/// It gives whether the fence stands, and whether the version matched.
///
/// The share lock makes a raise wait for the commits under way, and those after it see the new token.
///
/// Each row to delete is looked up by its whole key, and then deleted by its address. Given a join,
/// the planner takes an actor for small, and reads all of its entries for each change. An address is
/// unique only within a partition, so the actor is checked again, in a form that no index serves.
pub(super) const COMMIT: &str = concat!(
    "WITH fence AS (
        SELECT FROM leasehold_actor_fences
        WHERE cluster = $1 AND type = $2 AND layout = $4 AND shard = $5 AND token = $6 FOR SHARE
    ), first_version AS (
        INSERT INTO leasehold_actors SELECT $1, $2, $3, 1 FROM fence WHERE $7 = 0
        ON CONFLICT DO NOTHING RETURNING 1
    ), next_version AS (
        UPDATE leasehold_actors SET version = $7 + 1 FROM fence
        WHERE (cluster, type, id, version) = ($1, $2, $3, $7) RETURNING 1
    ), bump AS (
        TABLE first_version UNION ALL TABLE next_version
    ), change AS (
        SELECT given.* FROM bump, unnest($9, $10, $11, $12) AS given (kind, key, value, due)
    ), gone AS (
        DELETE FROM leasehold_actor_entries
        WHERE (cluster, type, id) IS NOT DISTINCT FROM ($1, $2, $3) AND ctid = ANY (ARRAY(
            SELECT (
                SELECT ctid FROM leasehold_actor_entries
                WHERE (cluster, type, id, kind, key) = ($1, $2, $3, change.kind, change.key)
            ) FROM change WHERE value IS NULL
        ))
    ), put AS (
        INSERT INTO leasehold_actor_entries
        SELECT $1, $2, $3, kind, key, value, $8, due FROM change WHERE value IS NOT NULL
        ON CONFLICT (cluster, type, id, kind, key)
        DO UPDATE SET value = excluded.value, due_unix_ms = excluded.due_unix_ms
    )
    SELECT EXISTS (SELECT FROM fence), EXISTS (SELECT FROM bump), ",
    durable!()
);
