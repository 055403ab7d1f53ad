//! State in a SQLite file.

mod connection;
mod database;
mod queries;

use std::path::Path;
use std::sync::Arc;

use lease_core::{Error, Result, async_trait};
use percent_encoding::percent_decode_str;
use rusqlite::TransactionBehavior;

use self::database::Database;
use self::queries::ActorKey;
use super::batch::{CommitQueue, Write};
use super::format;
use super::store::{Actor, Commit, Entry, Fence, StateStore};

/// State in a file on a local disk, for the nodes of one host.
///
/// A process that is stopped in the middle of a commit keeps the others from committing.
#[derive(Debug)]
pub struct SqliteState {
    commits: Arc<CommitQueue<Database>>,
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
        Ok(Self { commits: CommitQueue::new(Database::new(path)) })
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

    fn database(&self) -> &Database {
        &self.commits.database
    }
}

#[async_trait]
impl StateStore for SqliteState {
    async fn identity(&self) -> Result<String> {
        let stored_format =
            self.database().run(TransactionBehavior::Immediate, queries::create_tables).await?;
        format::check(format_args!("SQLite file {:?}", self.database().path), stored_format)?;
        let id = self.database().run(TransactionBehavior::Deferred, queries::store_id).await?;
        // A copy of the file is another store.
        let file = self.database().file_id().await?;
        Ok(format!("SQLite {id}-{}", file.inode()))
    }

    async fn raise(&self, fence: &Fence, actor_type: &str) -> Result<bool> {
        let token = fence.signed_token()?;
        let fence = fence.clone();
        let actor_type = actor_type.to_owned();
        self.database()
            .run(TransactionBehavior::Immediate, move |sql| {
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
        self.database()
            .run(TransactionBehavior::Deferred, move |sql| {
                queries::reminders(sql, &fence, &actor_type)
            })
            .await
    }

    async fn load(&self, actor: Actor<'_>) -> Result<(u64, Vec<Entry>)> {
        let actor = ActorKey::from(actor);
        self.database()
            .run(TransactionBehavior::Deferred, move |sql| {
                let entries = queries::entries(sql, &actor)?;
                Ok((queries::version(sql, &actor)?, entries))
            })
            .await
    }

    async fn commit(&self, actor: Actor<'_>, version: u64, entries: &[Entry]) -> Result<Commit> {
        self.commits.commit(Write::new(actor, version, entries)?).await
    }

    async fn delete(&self, actor: Actor<'_>, version: u64) -> Result<Commit> {
        let write = Write::new(actor, version, &[])?;
        self.database()
            .run(TransactionBehavior::Immediate, move |sql| queries::delete(sql, &write))
            .await
    }
}
