//! SQLite's failures, as lease errors.

use std::path::Path;

use lease_core::{Detail, Error};
use rusqlite::ErrorCode;

use crate::file::Hazard;

pub(crate) enum Failure {
    Sqlite(rusqlite::Error),
    Unsafe(Hazard),
    /// The file was deleted while it was being opened.
    Deleted,
    Record {
        name: String,
        problem: String,
    },
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Failure {
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
    }

    pub(crate) fn into_error(self, path: &Path) -> Error {
        let error = match self {
            Self::Sqlite(error) => error,
            Self::Unsafe(hazard) => {
                return Error::Unsafe(format!("SQLite file {path:?} {hazard}").into());
            }
            Self::Deleted => {
                return Error::Unavailable(format!("SQLite file {path:?} was deleted").into());
            }
            Self::Record { name, problem } => {
                return Error::damaged(name, format_args!("{path:?}"), problem);
            }
        };
        let (kind, advice): (fn(Detail) -> Error, _) = match error.sqlite_error_code() {
            Some(ErrorCode::CannotOpen) => {
                (Error::Config, "; it must be a file, in a folder that exists and is writable")
            }
            Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                (Error::NotPermitted, "; the file and its folder must be writable")
            }
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt | ErrorCode::Unknown)
            | None => (Error::Damaged, ""),
            Some(ErrorCode::DatabaseBusy) => (Error::Unavailable, " by another process"),
            Some(ErrorCode::DiskFull) => (Error::Full, ""),
            Some(_) => (Error::Unavailable, ""),
        };
        kind(Detail::caused_by(format!("SQLite file {path:?}: {error}{advice}"), error))
    }
}
