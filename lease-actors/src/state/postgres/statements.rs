//! The SQL of the state store.

use lease_core::GrantId;
use lease_postgres::client::{Pool, Schema};

use crate::state::format;

/// Expands to an expression that makes its transaction wait for the disk, and for any synchronous
/// standby, whatever the server's default is. A session's setting would not survive a pooler.
macro_rules! durable {
    () => {
        "CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
        THEN set_config('synchronous_commit', 'on', true) END"
    };
}

/// Puts the pool's schema in place of each `{schema}`. With none, the server's `search_path` applies.
pub(super) fn qualify(pool: &Pool, statement: &str) -> String {
    match pool.schema() {
        Some(schema) => schema.qualify(statement),
        None => statement.replace("{schema}", ""),
    }
}

/// Takes a table's name, and gives a row if that has yet to be made.
pub(super) const TABLE_IS_MISSING: &str = "SELECT WHERE to_regclass($1) IS NULL";

/// Returns the script that makes the tables. Several nodes may run it at once.
pub(super) fn create_tables(schema: Option<&Schema>) -> String {
    format!(
        "SELECT pg_advisory_xact_lock(hashtext('leasehold_actor_store')), {durable};
        {enter_schema}
        {tables}
        INSERT INTO leasehold_actor_store VALUES (1, {format}, '{id}') ON CONFLICT DO NOTHING",
        durable = durable!(),
        enter_schema = schema.map(Schema::enter).unwrap_or_default(),
        tables = include_str!("../schema.sql"),
        format = format::CURRENT,
        id = GrantId::random(),
    )
}

/// Takes the cluster, the type, the layout, the shard and the token. It gives a row if it raised.
///
/// It deletes the fences of other layouts. With `!=` it would read those of all the shards.
pub(super) const RAISE: &str = concat!(
    "WITH lower AS (
        DELETE FROM {schema}leasehold_actor_fences WHERE cluster = $1 AND type = $2 AND layout < $3
    ), higher AS (
        DELETE FROM {schema}leasehold_actor_fences WHERE cluster = $1 AND type = $2 AND layout > $3
    )
    INSERT INTO {schema}leasehold_actor_fences AS fence VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (cluster, type, layout, shard) DO UPDATE SET token = $5 WHERE fence.token <= $5
    RETURNING ",
    durable!()
);

/// Takes the cluster, the type, and the first and last hash of a shard.
pub(super) const REMINDERS: &str = "
    SELECT id, key, due_unix_ms FROM {schema}leasehold_actor_entries
    WHERE cluster = $1 AND type = $2 AND id_hash BETWEEN $3 AND $4 AND due_unix_ms IS NOT NULL";

/// Takes the cluster, the type and the id.
pub(super) const LOAD: &str = "
    SELECT version, due_unix_ms, key, value
    FROM {schema}leasehold_actors LEFT JOIN {schema}leasehold_actor_entries USING (cluster, type, id)
    WHERE (cluster, type, id) = ($1, $2, $3)";

/// Expands to a statement that commits a batch, with `$deletions` among its steps.
///
/// It takes the commits (1 to 8) and their changes (9 to 13), as arrays. For each commit, in order, it
/// gives whether the fence stands and whether the version matched.
///
/// The share lock makes a raise wait for the commits under way, and those after it see the new token.
///
/// Given `=`, the planner would hash all of a table of some thousand actors. `= ANY` cannot be hashed,
/// so it looks each actor up in the index.
macro_rules! commit {
    ($deletions:literal) => {
        concat!(
            "WITH given AS MATERIALIZED (
                SELECT *, (
                    SELECT true FROM {schema}leasehold_actor_fences AS fence
                    WHERE (fence.cluster, fence.type, fence.layout, fence.shard, fence.token)
                        = (given.cluster, given.type, given.layout, given.shard, given.token)
                    FOR SHARE
                ) IS TRUE AS fence_stands
                FROM unnest($1, $2, $3, $4, $5, $6, $7, $8) WITH ORDINALITY
                AS given (cluster, type, id, layout, shard, token, version, id_hash, number)
            ), first_version AS (
                INSERT INTO {schema}leasehold_actors
                SELECT cluster, type, id, 1 FROM given WHERE fence_stands AND version = 0
                ON CONFLICT DO NOTHING RETURNING cluster, type, id
            ), next_version AS (
                UPDATE {schema}leasehold_actors AS actor SET version = actor.version + 1 FROM given
                WHERE fence_stands
                    AND actor.cluster = ANY (ARRAY[given.cluster])
                    AND actor.type = ANY (ARRAY[given.type])
                    AND actor.id = ANY (ARRAY[given.id])
                    AND actor.version = ANY (ARRAY[given.version])
                RETURNING actor.cluster, actor.type, actor.id
            ), outcome AS MATERIALIZED (
                SELECT number, cluster, type, id, id_hash, fence_stands,
                    (cluster, type, id) IN (TABLE first_version UNION ALL TABLE next_version) AS is_done
                FROM given
            ), change AS (
                SELECT cluster, type, id, kind, key, value, id_hash, due
                FROM unnest($9, $10, $11, $12, $13) AS change (number, kind, key, value, due)
                JOIN outcome USING (number) WHERE is_done
            ), ",
            $deletions,
            " put AS (
                INSERT INTO {schema}leasehold_actor_entries SELECT * FROM change WHERE value IS NOT NULL
                ON CONFLICT (cluster, type, id, kind, key)
                DO UPDATE SET value = excluded.value, due_unix_ms = excluded.due_unix_ms
            )
            SELECT fence_stands, is_done, (SELECT ",
            durable!(),
            ") FROM outcome ORDER BY number"
        )
    };
}

/// Commits a batch that deletes no entry. The server plans each statement anew, and this one is faster
/// to plan.
pub(super) const COMMIT: &str = commit!("");

/// Commits any batch.
///
/// Each row to delete is looked up by its whole key, and then deleted by its address. Given a join,
/// the planner takes an actor for small, and reads all of its entries for each change. An address is
/// unique only within a partition, so that is checked too, in a form that cannot become a join.
pub(super) const COMMIT_WITH_DELETIONS: &str = commit!(
    "address AS MATERIALIZED (
        SELECT entry.* FROM change, LATERAL (
            SELECT tableoid AS table_id, ctid AS row_id FROM {schema}leasehold_actor_entries
            WHERE (cluster, type, id, kind, key)
                = (change.cluster, change.type, change.id, change.kind, change.key)
            LIMIT 1
        ) AS entry WHERE change.value IS NULL
    ), gone AS (
        DELETE FROM {schema}leasehold_actor_entries
        WHERE ctid = ANY (ARRAY(SELECT row_id FROM address))
            AND ((tableoid, ctid) IN (TABLE address)) IS TRUE
    ),"
);

/// Takes the actor (1 to 3), its fence (4 to 6) and its version. It gives what a commit does.
pub(super) const DELETE: &str = concat!(
    "WITH fence AS (
        SELECT FROM {schema}leasehold_actor_fences
        WHERE cluster = $1 AND type = $2 AND layout = $4 AND shard = $5 AND token = $6 FOR SHARE
    ), actor AS (
        DELETE FROM {schema}leasehold_actors USING fence
        WHERE (cluster, type, id, version) = ($1, $2, $3, $7) RETURNING 1
    ), entries AS (
        DELETE FROM {schema}leasehold_actor_entries USING actor WHERE (cluster, type, id) = ($1, $2, $3)
    ), present AS (
        SELECT FROM {schema}leasehold_actors WHERE (cluster, type, id) = ($1, $2, $3)
    )
    SELECT EXISTS (TABLE fence), EXISTS (TABLE actor) OR ($7 = 0 AND NOT EXISTS (TABLE present)), ",
    durable!()
);
