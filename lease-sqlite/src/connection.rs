//! The open database file.

use std::path::Path;
use std::time::Duration;

use rusqlite::{OpenFlags, Transaction, TransactionBehavior};

use crate::error::Failure;
use crate::file::{FileId, Hazard};
use crate::host::Host;
use crate::record::SCHEMA;

pub(crate) struct Connection {
    pub(crate) sql: rusqlite::Connection,
    pub(crate) host: Host,
    /// The file that the path named just before it was opened.
    file: Option<FileId>,
}

/// Whether a write must survive a power cut.
#[derive(Clone, Copy)]
pub(crate) enum Durability {
    Synced,
    /// For heartbeats, which mean nothing after a reboot. It keeps the write lock very briefly.
    Unsynced,
}

impl Connection {
    /// The connection in `slot`, opened if need be.
    ///
    /// A file that was deleted or replaced is let go. Otherwise a holder would renew its lease in
    /// the old file for ever, while newcomers were granted it in the new one.
    pub(crate) fn current<'a>(
        slot: &'a mut Option<Self>,
        path: &Path,
    ) -> Result<&'a mut Self, Failure> {
        loop {
            let file = FileId::at(path);
            match slot.take() {
                Some(open) if file.is_some() && open.file == file => return Ok(slot.insert(open)),
                stale => drop(stale),
            }
            *slot = Some(Self::open(path, file)?);
        }
    }

    fn open(path: &Path, file: Option<FileId>) -> Result<Self, Failure> {
        if let Some(hazard) = Hazard::at(path) {
            return Err(Failure::Unsafe(hazard));
        }
        let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI);
        let sql = rusqlite::Connection::open_with_flags(path, flags)?;
        // The worker does the waiting, since it can see when the caller has given up.
        sql.busy_timeout(Duration::ZERO)?;
        sql.pragma_update(None, "journal_mode", "wal")?;
        sql.execute_batch(SCHEMA)?;
        Ok(Self { sql, host: Host::read(), file })
    }

    /// Runs `change` under the file's write lock.
    pub(crate) fn write<T>(
        &mut self,
        durability: Durability,
        change: impl FnOnce(&Transaction, &Host) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.sql.execute_batch(match durability {
            Durability::Synced => "PRAGMA synchronous = FULL",
            Durability::Unsynced => "PRAGMA synchronous = NORMAL",
        })?;
        let transaction = self.sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let output = change(&transaction, &self.host)?;
        transaction.commit()?;
        Ok(output)
    }
}
