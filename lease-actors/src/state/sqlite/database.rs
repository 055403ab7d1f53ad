//! The one connection to the state file, and the thread on which it is used.

use std::path::PathBuf;
use std::sync::Arc;

use lease_core::{Error, Result};
use lease_sqlite::file::FileId;
use rusqlite::{Transaction, TransactionBehavior};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::timeout;

use super::connection::Connection;
use super::queries;
use crate::state::batch::{BatchWriter, Write};
use crate::state::sql::{CONNECTION_WAIT, nothing_written};
use crate::state::store::Commit;

/// The right to use the connection, which may have yet to be opened.
type Slot = OwnedMutexGuard<Option<Connection>>;

#[derive(Debug)]
pub(super) struct Database {
    pub(super) path: PathBuf,
    connection: Arc<Mutex<Option<Connection>>>,
}

impl Database {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, connection: Arc::default() }
    }

    /// Runs `work` in one transaction.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.connect().await?;
        self.with_connection(slot, move |connection| connection.run(behavior, work)).await
    }

    pub(super) async fn file_id(&self) -> Result<FileId> {
        self.with_connection(self.connect().await?, |connection| Ok(connection.file_id())).await
    }

    /// Runs `work` away from the async threads, on the connection, which is opened if need be.
    async fn with_connection<T: Send + 'static>(
        &self,
        mut slot: Slot,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.path.clone();
        let call = tokio::task::spawn_blocking(move || match &mut *slot {
            Some(connection) => work(connection),
            None => work(slot.insert(Connection::open(&path).map_err(nothing_written)?)),
        });
        call.await.map_err(|_| Error::ShutDown)?
    }
}

impl BatchWriter for Database {
    const CONCURRENCY: usize = 1;

    type Connection = Slot;

    async fn connect(&self) -> Result<Slot> {
        let overloaded = |_| {
            let why = format!("SQLite file {:?} was busy for {CONNECTION_WAIT:?}", self.path);
            nothing_written(Error::Timeout(why.into()))
        };
        let slot = Arc::clone(&self.connection).lock_owned();
        timeout(CONNECTION_WAIT, slot).await.map_err(overloaded)
    }

    async fn write(&self, slot: Slot, batch: Vec<Arc<Write>>) -> Result<Vec<Commit>> {
        let commit_all = move |sql: &Transaction| {
            batch.iter().map(|write| queries::commit(sql, write)).collect()
        };
        self.with_connection(slot, |connection| {
            connection.run(TransactionBehavior::Immediate, commit_all)
        })
        .await
    }
}
