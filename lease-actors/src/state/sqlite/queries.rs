//! The SQL of the state store. Each function is a step of its caller's transaction.

use lease_core::GrantId;
use rusqlite::{OptionalExtension, Result, Row, Transaction, params};

use crate::state::batch::Write;
use crate::state::format;
use crate::state::store::{Actor, Commit, Entry, EntryKind, Fence};

/// What names an actor's rows.
pub(super) struct ActorKey {
    cluster: String,
    actor_type: String,
    id: String,
    id_hash: u32,
}

impl From<Actor<'_>> for ActorKey {
    fn from(actor: Actor<'_>) -> Self {
        Self {
            cluster: actor.fence.cluster.clone(),
            actor_type: actor.actor_type.to_owned(),
            id: actor.id.to_owned(),
            id_hash: actor.hash(),
        }
    }
}

impl ActorKey {
    fn columns(&self) -> [&str; 3] {
        [&self.cluster, &self.actor_type, &self.id]
    }
}

/// Creates the tables unless they exist, and returns their format.
pub(super) fn create_tables(sql: &Transaction) -> Result<i32> {
    let find = "SELECT 1 FROM sqlite_schema WHERE name = 'leasehold_actor_store'";
    if !sql.prepare(find)?.exists([])? {
        sql.execute_batch(include_str!("../schema.sql"))?;
    }
    // Whoever has made the tables by hand has left this one empty.
    let stored = sql.query_row("SELECT format FROM leasehold_actor_store", [], |row| row.get(0));
    if let Some(format) = stored.optional()? {
        return Ok(format);
    }
    let insert = "INSERT INTO leasehold_actor_store VALUES (1, ?1, ?2)";
    sql.execute(insert, params![format::CURRENT, GrantId::random().to_string()])?;
    Ok(format::CURRENT)
}

pub(super) fn store_id(sql: &Transaction) -> Result<String> {
    sql.query_row("SELECT id FROM leasehold_actor_store", [], |row| row.get(0))
}

/// Makes `token` that of the fence's shard unless it has a higher one, and says whether it did.
pub(super) fn raise(
    sql: &Transaction,
    fence: &Fence,
    actor_type: &str,
    token: i64,
) -> Result<bool> {
    let Fence { cluster, layout, shard, .. } = fence;
    // With `!=`, each raise would read the fences of all the shards.
    for delete_others in [
        "DELETE FROM leasehold_actor_fences WHERE cluster = ?1 AND type = ?2 AND layout < ?3",
        "DELETE FROM leasehold_actor_fences WHERE cluster = ?1 AND type = ?2 AND layout > ?3",
    ] {
        sql.prepare_cached(delete_others)?.execute(params![cluster, actor_type, layout])?;
    }
    let raise = "INSERT INTO leasehold_actor_fences VALUES (?1, ?2, ?3, ?4, ?5)
        ON CONFLICT DO UPDATE SET token = ?5 WHERE token <= ?5";
    let row = params![cluster, actor_type, layout, shard.id(), token];
    Ok(sql.prepare_cached(raise)?.execute(row)? > 0)
}

pub(super) fn commit(sql: &Transaction, write: &Write) -> Result<Commit> {
    let actor = ActorKey::from(write.actor());
    if let Some(refusal) = refusal(sql, &actor, write)? {
        return Ok(refusal);
    }
    advance_version(sql, &actor, write.version)?;
    for entry in &write.entries {
        write_entry(sql, &actor, entry)?;
    }
    Ok(Commit::Done)
}

pub(super) fn delete(sql: &Transaction, write: &Write) -> Result<Commit> {
    let actor = ActorKey::from(write.actor());
    if let Some(refusal) = refusal(sql, &actor, write)? {
        return Ok(refusal);
    }
    for table in ["leasehold_actor_entries", "leasehold_actors"] {
        let delete = format!("DELETE FROM {table} WHERE cluster = ?1 AND type = ?2 AND id = ?3");
        sql.prepare_cached(&delete)?.execute(actor.columns())?;
    }
    Ok(Commit::Done)
}

/// Checks the fence and the version of a write.
fn refusal(sql: &Transaction, actor: &ActorKey, write: &Write) -> Result<Option<Commit>> {
    let Fence { layout, shard, .. } = write.actor().fence;
    let select = "SELECT 1 FROM leasehold_actor_fences
        WHERE cluster = ?1 AND type = ?2 AND layout = ?3 AND shard = ?4 AND token = ?5";
    let row = params![actor.cluster, actor.actor_type, layout, shard.id(), write.token];
    if !sql.prepare_cached(select)?.exists(row)? {
        return Ok(Some(Commit::Fenced));
    }
    Ok((version(sql, actor)? != write.version).then_some(Commit::Stale))
}

pub(super) fn reminders(
    sql: &Transaction,
    fence: &Fence,
    actor_type: &str,
) -> Result<Vec<(String, String, i64)>> {
    let select = "SELECT id, key, due_unix_ms
        FROM leasehold_actor_entries INDEXED BY leasehold_actor_reminders
        WHERE cluster = ?1 AND type = ?2 AND id_hash BETWEEN ?3 AND ?4 AND due_unix_ms IS NOT NULL";
    let hashes = fence.shard.hashes();
    let range = params![fence.cluster, actor_type, hashes.start(), hashes.end()];
    sql.prepare_cached(select)?.query_map(range, |row| row.try_into())?.collect()
}

pub(super) fn entries(sql: &Transaction, actor: &ActorKey) -> Result<Vec<Entry>> {
    let select = "SELECT due_unix_ms, key, value FROM leasehold_actor_entries
        WHERE cluster = ?1 AND type = ?2 AND id = ?3";
    let to_entry = |row: &Row| {
        Ok(Entry { kind: EntryKind::from_row(row.get(0)?), key: row.get(1)?, value: row.get(2)? })
    };
    sql.prepare_cached(select)?.query_map(actor.columns(), to_entry)?.collect()
}

/// Returns the actor's version, which is zero before its first commit.
pub(super) fn version(sql: &Transaction, actor: &ActorKey) -> Result<u64> {
    let select =
        "SELECT version FROM leasehold_actors WHERE cluster = ?1 AND type = ?2 AND id = ?3";
    let version = sql.prepare_cached(select)?.query_row(actor.columns(), |row| row.get(0));
    Ok(version.optional()?.map_or(0, i64::cast_unsigned))
}

fn advance_version(sql: &Transaction, actor: &ActorKey, present: u64) -> Result<()> {
    let upsert = "INSERT INTO leasehold_actors VALUES (?1, ?2, ?3, ?4 + 1)
        ON CONFLICT DO UPDATE SET version = excluded.version";
    let row = params![actor.cluster, actor.actor_type, actor.id, present.cast_signed()];
    sql.prepare_cached(upsert)?.execute(row)?;
    Ok(())
}

/// Stores `entry`, or deletes it if it has no value.
fn write_entry(sql: &Transaction, actor: &ActorKey, entry: &Entry) -> Result<()> {
    let ActorKey { cluster, actor_type, id, id_hash } = actor;
    let Entry { kind, key, value } = entry;
    let (kind, due) = kind.columns();
    if value.is_some() {
        // `REPLACE` would move the row, and so write its index too.
        let put = "INSERT INTO leasehold_actor_entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
            ON CONFLICT DO UPDATE SET value = ?6, due_unix_ms = ?8";
        let row = params![cluster, actor_type, id, kind, key, value, id_hash, due];
        sql.prepare_cached(put)?.execute(row)?;
    } else {
        let delete = "DELETE FROM leasehold_actor_entries
            WHERE cluster = ?1 AND type = ?2 AND id = ?3 AND kind = ?4 AND key = ?5";
        sql.prepare_cached(delete)?.execute(params![cluster, actor_type, id, kind, key])?;
    }
    Ok(())
}
