//! The open state file.

use std::cell::Cell;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lease_core::{Detail, Error, Result};
use lease_sqlite::file::{FileId, Hazard};
use parking_lot::Mutex;
use rusqlite::{ErrorCode, OpenFlags, Transaction, TransactionBehavior};

use crate::state::sql::nothing_written;

/// How long a call waits for another process's write lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection that works only while its path names the files that it opened.
///
/// It never moves on to a file that has taken their place. That one may lack acknowledged turns,
/// and the other nodes may still be using the old one.
#[derive(Debug)]
pub(super) struct Connection {
    sql: rusqlite::Connection,
    database: OpenFile,
    /// The write-ahead log and its index. SQLite keeps both for as long as a connection is open.
    log_files: [OpenFile; 2],
}

#[derive(Debug)]
struct OpenFile {
    path: PathBuf,
    id: FileId,
}

impl OpenFile {
    fn at(path: PathBuf) -> Result<Self> {
        match FileId::at(&path) {
            Some(id) => Ok(Self { path, id }),
            None => Err(Error::Unsafe(replaced(&path))),
        }
    }
}

impl Connection {
    /// Opens the file at `path`, which is created if there is none.
    pub(super) fn open(path: &Path) -> Result<Self> {
        if let Some(hazard) = Hazard::at(path) {
            return Err(Error::Unsafe(format!("SQLite file {path:?} {hazard}").into()));
        }
        let cannot_open = |error: std::io::Error| {
            let advice = "it must be in a folder that exists and is writable";
            let message = format!("SQLite file {path:?}: {error}; {advice}");
            Error::Config(Detail::caused_by(message, error))
        };
        create_if_missing(path).map_err(cannot_open)?;
        let database = OpenFile::at(path.to_owned())?;
        let sql = connect(path).map_err(|error| convert(path, error))?;

        // SQLite follows symbolic links, and puts its other files beside their target.
        let target = path.canonicalize().map_err(cannot_open)?;
        let log_file = |suffix| {
            let mut name = target.clone().into_os_string();
            name.push(suffix);
            OpenFile::at(name.into())
        };
        Ok(Self { sql, database, log_files: [log_file("-wal")?, log_file("-shm")?] })
    }

    pub(super) fn file_id(&self) -> FileId {
        self.database.id
    }

    /// Runs `work` in one transaction.
    pub(super) fn run<T>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.check_files().map_err(Error::Unsafe)?;
        let failed = |error| convert(&self.database.path, error);
        let rolled_back = |error| nothing_written(failed(error));
        let transaction = self.sql.transaction_with_behavior(behavior).map_err(rolled_back)?;
        let output = work(&transaction).map_err(rolled_back)?;
        transaction.commit().map_err(failed)?;
        // If the files were replaced meanwhile, the new ones may or may not have this commit.
        self.check_files().map_err(Error::Unavailable)?;
        Ok(output)
    }

    fn check_files(&self) -> Result<(), Detail> {
        let mut files = std::iter::once(&self.database).chain(&self.log_files);
        match files.find(|file| FileId::at(&file.path) != Some(file.id)) {
            Some(file) => Err(replaced(&file.path)),
            None => Ok(()),
        }
    }
}

fn replaced(path: &Path) -> Detail {
    let advice = "put it back, or stop all nodes and start them again";
    format!("SQLite file {path:?} was moved, deleted or replaced while in use; {advice}").into()
}

fn convert(path: &Path, error: rusqlite::Error) -> Error {
    let kind = match error.sqlite_error_code() {
        Some(ErrorCode::CannotOpen) => Error::Config,
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => Error::NotPermitted,
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => Error::Damaged,
        _ => Error::Unavailable,
    };
    kind(Detail::caused_by(format!("SQLite file {path:?}: {error}"), error))
}

/// Creates an empty file that only its owner can read. SQLite gives its other files the same mode.
fn create_if_missing(path: &Path) -> std::io::Result<()> {
    // Closing a file drops all of this process's locks on it, SQLite's too. So no other thread may
    // open the new file until it has been closed here.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock();
    if !path.try_exists()? {
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    }
    Ok(())
}

/// Waits a moment, and says whether SQLite should try again. Its own waits grow to 100 ms, in which a
/// busier process takes every turn.
fn wait_for_write_lock(earlier_tries: i32) -> bool {
    thread_local! {
        /// On a loaded machine a sleep takes much longer than asked, so tries are no measure of time.
        static FIRST_TRY: Cell<Instant> = Cell::new(Instant::now());
    }
    if earlier_tries == 0 {
        FIRST_TRY.set(Instant::now());
    }
    std::thread::sleep(Duration::from_millis(1));
    FIRST_TRY.get().elapsed() < BUSY_TIMEOUT
}

fn connect(path: &Path) -> rusqlite::Result<rusqlite::Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut sql = rusqlite::Connection::open_with_flags(path, flags)?;
    sql.busy_handler(Some(wait_for_write_lock))?;
    // The read at the end makes SQLite open its log.
    let set_up = "PRAGMA journal_mode = wal; PRAGMA synchronous = FULL; PRAGMA schema_version";
    // Two processes that both change the journal's mode are not made to wait: one is refused.
    for _ in 0..100 {
        match sql.execute_batch(set_up) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                std::thread::sleep(Duration::from_millis(10));
            }
            _ => break,
        }
    }
    sql.execute_batch(set_up)?;
    Ok(sql)
}
