//! What the SQL stores have in common.

use std::time::Duration;

use lease_core::{Error, Result};

use super::store::{EntryKind, Fence};

/// The longest that a call waits for a connection. It is shorter than the host's own time limit, so
/// that the host learns that nothing was written.
pub(super) const CONNECTION_WAIT: Duration = Duration::from_secs(8);

impl Fence {
    /// Returns the token as SQL's integers hold it.
    pub(super) fn signed_token(&self) -> Result<i64> {
        i64::try_from(self.token.get())
            .map_err(|_| Error::Config("`token-offset` is too large".into()))
    }
}

impl EntryKind {
    /// Returns the columns `kind` and `due_unix_ms`.
    pub(super) fn columns(self) -> (&'static str, Option<i64>) {
        match self {
            Self::Value => ("value", None),
            Self::Reminder { due } => ("reminder", due),
        }
    }

    pub(super) fn from_row(due: Option<i64>) -> Self {
        due.map_or(Self::Value, |_| Self::Reminder { due })
    }
}

/// Turns an error that would leave a commit in doubt into one that says that nothing was written.
pub(super) fn nothing_written(error: Error) -> Error {
    match error {
        Error::Unavailable(detail) | Error::Timeout(detail) => {
            Error::NotYet { detail, ready_in: Duration::ZERO }
        }
        other => other,
    }
}
