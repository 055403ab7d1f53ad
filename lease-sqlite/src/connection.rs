//! The open database file.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{OpenFlags, Transaction, TransactionBehavior};

use crate::error::Failure;
use crate::file::{FileId, Hazard};
use crate::host::Host;
use crate::record;

pub(crate) struct Connection {
    pub(crate) sql: rusqlite::Connection,
    pub(crate) host: Host,
    /// The log and its index. Processes that have different ones see different leases.
    log: [(PathBuf, Option<FileId>); 2],
    /// The last `data_version` that was read, and when it was first seen.
    last_change: (i64, Instant),
    /// As it was last set.
    durability: Option<Durability>,
}

/// Whether a write must survive a power cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    Synced,
    /// For heartbeats, which mean nothing after a reboot. It keeps the write lock very briefly.
    Unsynced,
}

impl Connection {
    /// Opens the database, unless the file or its table of leases has yet to be made. Somebody
    /// else's database is left as it is.
    pub(crate) fn open(path: &Path) -> Result<Option<Self>, Failure> {
        let is_absent = matches!(path.try_exists(), Ok(false));
        if is_absent && path.parent().is_some_and(Path::is_dir) {
            return Ok(None);
        }
        let sql = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        if !record::has_table(&sql)? {
            return Ok(None);
        }
        sql.pragma_update(None, "journal_mode", "wal")?;
        // A read opens the log.
        record::has_table(&sql)?;
        // It lies beside the file itself, not beside a symbolic link to it.
        let real_path = path.canonicalize().map_err(|_| Failure::Deleted)?;
        let log = ["-wal", "-shm"].map(|suffix| {
            let mut name = real_path.clone().into_os_string();
            name.push(suffix);
            let id = FileId::at(name.as_ref());
            (name.into(), id)
        });
        Ok(Some(Self {
            sql,
            host: Host::read(),
            log,
            last_change: (0, Instant::now()),
            durability: None,
        }))
    }

    /// Makes the file and its table of leases, where they are missing.
    pub(crate) fn create(path: &Path) -> Result<(), Failure> {
        let mut sql =
            connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
        sql.pragma_update(None, "journal_mode", "wal")?;
        let transaction = sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
        record::create_table(&transaction)?;
        Ok(transaction.commit()?)
    }

    /// Says whether the log that this connection has open is still the one that a newcomer would
    /// get.
    pub(crate) fn has_current_log(&self) -> bool {
        self.log.iter().all(|(path, id)| FileId::at(path) == *id)
    }

    /// Returns for how long these calls have seen no write by another connection.
    pub(crate) fn quiet_for(&mut self) -> Result<Duration, Failure> {
        let mut pragma = self.sql.prepare_cached("PRAGMA data_version")?;
        let version = pragma.query_row([], |row| row.get(0))?;
        if version != self.last_change.0 {
            self.last_change = (version, Instant::now());
        }
        Ok(self.last_change.1.elapsed())
    }

    /// Runs `change` under the file's write lock.
    pub(crate) fn write<T>(
        &mut self,
        durability: Durability,
        change: impl FnOnce(&Transaction, &Host) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if self.durability != Some(durability) {
            self.sql.execute_batch(match durability {
                Durability::Synced => "PRAGMA synchronous = FULL",
                Durability::Unsynced => "PRAGMA synchronous = NORMAL",
            })?;
            self.durability = Some(durability);
        }
        let transaction = self.sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let output = change(&transaction, &self.host)?;
        transaction.commit()?;
        Ok(output)
    }
}

fn connect(path: &Path, flags: OpenFlags) -> Result<rusqlite::Connection, Failure> {
    if let Some(hazard) = Hazard::at(path) {
        return Err(Failure::Unsafe(hazard));
    }
    let sql = rusqlite::Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // The worker does the waiting, since it can see when the caller has given up.
    sql.busy_timeout(Duration::ZERO)?;
    Ok(sql)
}
