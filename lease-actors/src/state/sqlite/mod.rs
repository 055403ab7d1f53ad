//! State in a SQLite file.

mod connection;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lease_core::{Error, GrantId, Result, async_trait};
use percent_encoding::percent_decode_str;
use rusqlite::{OptionalExtension, Transaction, TransactionBehavior, params};
use tokio::sync::Mutex;
use tokio::time::timeout;

use self::connection::Connection;
use super::{
    Actor, CONNECTION_WAIT, Commit, Entry, EntryKind, Fence, StateStore, format, nothing_written,
};

/// State in a file on a local disk, for the nodes of one host.
///
/// A process that is stopped in the middle of a commit keeps the others from committing.
#[derive(Debug)]
pub struct SqliteState {
    path: PathBuf,
    connection: Arc<Mutex<Option<Connection>>>,
}

impl SqliteState {
    /// Names the file. It is created at its first use, with mode 0600.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let absolute = std::path::absolute(path).ok().filter(|_| !path.ends_with(":memory:"));
        let path = absolute
            .ok_or_else(|| Error::Config("the state store's path must be a file".into()))?;
        Ok(Self { path, connection: Arc::default() })
    }

    pub(super) fn at_url(location: &str) -> Result<Self> {
        let path =
            percent_decode_str(location.strip_prefix("//").unwrap_or(location)).decode_utf8();
        match path {
            Ok(path) if !location.contains('?') => Self::new(&*path),
            _ => Err(Error::Config(
                "the state store's URL must be sqlite:PATH, with no parameters".into(),
            )),
        }
    }

    /// Runs `work` away from the async threads, on the connection, which is opened if need be.
    async fn with_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.path.clone();
        let overloaded = |_| {
            let why = format!("SQLite file {path:?} was busy for {CONNECTION_WAIT:?}");
            nothing_written(Error::Timeout(why.into()))
        };
        let slot = Arc::clone(&self.connection).lock_owned();
        let mut slot = timeout(CONNECTION_WAIT, slot).await.map_err(overloaded)?;
        let call = tokio::task::spawn_blocking(move || match &mut *slot {
            Some(connection) => work(connection),
            None => work(slot.insert(Connection::open(&path).map_err(nothing_written)?)),
        });
        call.await.map_err(|_| Error::ShutDown)?
    }

    /// Runs `work` in one transaction.
    async fn run<T: Send + 'static>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_connection(move |connection| connection.run(behavior, work)).await
    }
}

#[async_trait]
impl StateStore for SqliteState {
    async fn identity(&self) -> Result<String> {
        let stored_format = self.run(TransactionBehavior::Immediate, create_tables).await?;
        format::check(format_args!("SQLite file {:?}", self.path), stored_format)?;
        let read_id = |sql: &Transaction| {
            sql.query_row("SELECT id FROM leasehold_actor_store", [], |row| row.get(0))
        };
        let id: String = self.run(TransactionBehavior::Deferred, read_id).await?;
        // A copy of the file is another store.
        let file = self.with_connection(|connection| Ok(connection.file_id())).await?;
        Ok(format!("SQLite {id}-{}", file.inode()))
    }

    async fn raise(&self, fence: &Fence, actor_type: &str) -> Result<bool> {
        let row = (fence.cluster.clone(), actor_type.to_owned(), fence.layout.clone());
        let (shard, token) = (fence.shard.id(), fence.signed_token()?);
        self.run(TransactionBehavior::Immediate, move |sql| {
            let others = "DELETE FROM leasehold_actor_fences WHERE cluster = ?1 AND type = ?2 AND layout != ?3";
            let raise = "INSERT INTO leasehold_actor_fences VALUES (?1, ?2, ?3, ?4, ?5)
                ON CONFLICT DO UPDATE SET token = ?5 WHERE token <= ?5";
            sql.prepare_cached(others)?.execute(params![row.0, row.1, row.2])?;
            Ok(sql.prepare_cached(raise)?.execute(params![row.0, row.1, row.2, shard, token])? > 0)
        })
        .await
    }

    async fn reminders(
        &self,
        fence: &Fence,
        actor_type: &str,
    ) -> Result<Vec<(String, String, i64)>> {
        let (first, last) = fence.shard.hashes().into_inner();
        let range = (fence.cluster.clone(), actor_type.to_owned(), first, last);
        self.run(TransactionBehavior::Deferred, move |sql| {
            let select = "SELECT id, key, due_unix_ms FROM leasehold_actor_entries INDEXED BY leasehold_actor_reminders
                WHERE cluster = ?1 AND type = ?2 AND id_hash BETWEEN ?3 AND ?4 AND due_unix_ms IS NOT NULL";
            sql.prepare_cached(select)?.query_map(range, |row| row.try_into())?.collect()
        })
        .await
    }

    async fn load(&self, actor: Actor<'_>) -> Result<(u64, Vec<Entry>)> {
        let key = key(actor);
        self.run(TransactionBehavior::Deferred, move |sql| {
            let select = "SELECT due_unix_ms, key, value FROM leasehold_actor_entries
                WHERE cluster = ?1 AND type = ?2 AND id = ?3";
            let entry = |row: &rusqlite::Row| {
                Ok(Entry {
                    kind: EntryKind::of_row(row.get(0)?),
                    key: row.get(1)?,
                    value: row.get(2)?,
                })
            };
            let entries = sql
                .prepare_cached(select)?
                .query_map(key.clone(), entry)?
                .collect::<Result<_, _>>()?;
            Ok((version_of(sql, &key)?, entries))
        })
        .await
    }

    async fn commit(&self, actor: Actor<'_>, version: u64, entries: &[Entry]) -> Result<Commit> {
        let (actor_key, hash, entries) = (key(actor), actor.hash(), entries.to_vec());
        let (fence, token) = (actor.fence.clone(), actor.fence.signed_token()?);
        self.run(TransactionBehavior::Immediate, move |sql| {
            let [cluster, actor_type, id] = &actor_key;
            let stands = "SELECT 1 FROM leasehold_actor_fences
                WHERE cluster = ?1 AND type = ?2 AND layout = ?3 AND shard = ?4 AND token = ?5";
            if !sql.prepare_cached(stands)?.exists(params![
                cluster,
                actor_type,
                fence.layout,
                fence.shard.id(),
                token
            ])? {
                return Ok(Commit::Fenced);
            } else if version_of(sql, &actor_key)? != version {
                return Ok(Commit::Stale);
            }
            let bump = "REPLACE INTO leasehold_actors VALUES (?1, ?2, ?3, ?4 + 1)";
            sql.prepare_cached(bump)?.execute(params![
                cluster,
                actor_type,
                id,
                version.cast_signed()
            ])?;
            for Entry { kind, key, value } in entries {
                let (kind, due) = kind.columns();
                let put =
                    "REPLACE INTO leasehold_actor_entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)";
                let delete = "DELETE FROM leasehold_actor_entries
                    WHERE cluster = ?1 AND type = ?2 AND id = ?3 AND kind = ?4 AND key = ?5";
                let row = params![cluster, actor_type, id, kind, key, value, hash, due];
                match value {
                    Some(_) => sql.prepare_cached(put)?.execute(row)?,
                    None => sql.prepare_cached(delete)?.execute(&row[..5])?,
                };
            }
            Ok(Commit::Done)
        })
        .await
    }
}

/// Creates the tables unless they exist, and returns their format.
fn create_tables(sql: &Transaction) -> rusqlite::Result<i32> {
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

fn key(actor: Actor<'_>) -> [String; 3] {
    [&actor.fence.cluster, actor.actor_type, actor.id].map(String::from)
}

fn version_of(sql: &Transaction, key: &[String; 3]) -> rusqlite::Result<u64> {
    let select =
        "SELECT version FROM leasehold_actors WHERE cluster = ?1 AND type = ?2 AND id = ?3";
    let version =
        sql.prepare_cached(select)?.query_row(key.clone(), |row| row.get(0)).optional()?;
    Ok(version.map_or(0, i64::cast_unsigned))
}
