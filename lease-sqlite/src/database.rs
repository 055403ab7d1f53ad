//! The database at a path: opened when it is needed, and let go when the path names another.
//!
//! Otherwise a holder would renew its lease in a deleted file for ever, while newcomers were granted
//! it in the new one.

use std::path::Path;
use std::sync::Arc;

use lease_core::{Clock, Moment};
use parking_lot::Mutex;

use crate::connection::Connection;
use crate::error::Failure;
use crate::file::FileId;

pub(crate) struct Database {
    path: Arc<Path>,
    connection: Option<Connection>,
    /// The file that the path named at the last look.
    file: Option<FileId>,
    /// When the file, or its log, was last found deleted or replaced.
    lost_at: Arc<Mutex<Option<Moment>>>,
}

impl Database {
    pub(crate) fn new(path: Arc<Path>, lost_at: Arc<Mutex<Option<Moment>>>) -> Self {
        Self { path, connection: None, file: None, lost_at }
    }

    /// Returns the connection, unless the file or its table of leases has yet to be made.
    pub(crate) fn open(&mut self) -> Result<Option<&mut Connection>, Failure> {
        // The path is looked at again after each opening, since it may have changed meanwhile.
        while !self.is_open() {
            self.connection = Connection::open(&self.path)?;
            if self.connection.is_none() {
                break;
            }
        }
        Ok(self.connection.as_mut())
    }

    /// Returns the connection, after making the file and its table if need be.
    pub(crate) fn open_or_create(&mut self) -> Result<&mut Connection, Failure> {
        if self.open()?.is_none() {
            Connection::create(&self.path)?;
            self.open()?;
        }
        self.connection.as_mut().ok_or(Failure::Deleted)
    }

    pub(crate) fn close(&mut self) {
        self.connection = None;
    }

    /// Says whether there is a connection to what the path names now. It closes any other.
    fn is_open(&mut self) -> bool {
        let file = FileId::at(&self.path);
        let has_own_log = self.connection.as_ref().is_none_or(Connection::has_current_log);
        if file != self.file || !has_own_log {
            self.close();
            if self.file.is_some() {
                *self.lost_at.lock() = Some(Clock::boot().now());
            }
            self.file = file;
        }
        self.connection.is_some()
    }
}
