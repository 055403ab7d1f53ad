//! The number that says how state and reminders are stored.

use lease_core::{Error, Result};

/// The format that this release writes, and the newest that it reads.
pub(crate) const CURRENT: i32 = 1;

/// Checks that this release can read `what`, which is stored in `format`.
pub(crate) fn check(what: impl std::fmt::Display, format: i32) -> Result<()> {
    match format {
        1..=CURRENT => Ok(()),
        ..=0 => Err(Error::Damaged(format!("{what} is damaged: it has format {format}").into())),
        _ => Err(Error::Unsupported(
            format!("{what} has format {format}, from a newer release; upgrade this node").into(),
        )),
    }
}
