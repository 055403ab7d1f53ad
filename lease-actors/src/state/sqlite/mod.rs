//! State in a SQLite file.

mod connection;
mod queries;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lease_core::{Error, Result, async_trait};
use percent_encoding::percent_decode_str;
use rusqlite::{Transaction, TransactionBehavior};
use tokio::sync::Mutex;
use tokio::time::timeout;

use self::connection::Connection;
use self::queries::ActorKey;
use super::format;
use super::sql::{CONNECTION_WAIT, nothing_written};
use super::store::{Actor, Commit, Entry, Fence, StateStore};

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
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the path is empty or `:memory:`.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let absolute = std::path::absolute(path).ok().filter(|_| !path.ends_with(":memory:"));
        let path = absolute
            .ok_or_else(|| Error::Config("the state store's path must be a file".into()))?;
        Ok(Self { path, connection: Arc::default() })
    }

    pub(super) fn from_url(location: &str) -> Result<Self> {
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
        let stored_format =
            self.run(TransactionBehavior::Immediate, queries::create_tables).await?;
        format::check(format_args!("SQLite file {:?}", self.path), stored_format)?;
        let id = self.run(TransactionBehavior::Deferred, queries::store_id).await?;
        // A copy of the file is another store.
        let file = self.with_connection(|connection| Ok(connection.file_id())).await?;
        Ok(format!("SQLite {id}-{}", file.inode()))
    }

    async fn raise(&self, fence: &Fence, actor_type: &str) -> Result<bool> {
        let token = fence.signed_token()?;
        let fence = fence.clone();
        let actor_type = actor_type.to_owned();
        self.run(TransactionBehavior::Immediate, move |sql| {
            queries::raise(sql, &fence, &actor_type, token)
        })
        .await
    }

    async fn reminders(
        &self,
        fence: &Fence,
        actor_type: &str,
    ) -> Result<Vec<(String, String, i64)>> {
        let fence = fence.clone();
        let actor_type = actor_type.to_owned();
        self.run(TransactionBehavior::Deferred, move |sql| {
            queries::reminders(sql, &fence, &actor_type)
        })
        .await
    }

    async fn load(&self, actor: Actor<'_>) -> Result<(u64, Vec<Entry>)> {
        let actor = ActorKey::from(actor);
        self.run(TransactionBehavior::Deferred, move |sql| {
            let entries = queries::entries(sql, &actor)?;
            Ok((queries::version(sql, &actor)?, entries))
        })
        .await
    }

    async fn commit(&self, actor: Actor<'_>, version: u64, entries: &[Entry]) -> Result<Commit> {
        let token = actor.fence.signed_token()?;
        let fence = actor.fence.clone();
        let actor = ActorKey::from(actor);
        let entries = entries.to_vec();
        self.run(TransactionBehavior::Immediate, move |sql| {
            if !queries::is_current_fence(sql, &fence, &actor, token)? {
                return Ok(Commit::Fenced);
            }
            if queries::version(sql, &actor)? != version {
                return Ok(Commit::Stale);
            }
            queries::advance_version(sql, &actor, version)?;
            for entry in &entries {
                queries::write_entry(sql, &actor, entry)?;
            }
            Ok(Commit::Done)
        })
        .await
    }
}
