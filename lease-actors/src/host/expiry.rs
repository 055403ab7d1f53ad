//! Values that expire.
//!
//! A read passes over a value that has expired. So that its row goes too, an actor with such values has
//! a *cleanup*: an entry that is stored and queued as a reminder is, and runs none of the actor's code.

use crate::clock::Clock;
use crate::state::{Entry, EntryKind};
use crate::value::Value;

/// The name under which a cleanup is stored. No reminder can have it.
pub(super) const CLEANUP: &str = "";

/// A cleanup looks at all of an actor's values, so there is at most one in so many milliseconds.
const CLEANUP_INTERVAL: i64 = 60_000;

/// A longer TTL is cut to this, a thousand years, so that its end can be written as a date.
const LONGEST_TTL: u64 = 1000 * 365 * 24 * 3600;

/// Returns when a value expires that is set now, with a TTL of `seconds`.
pub(super) fn expiry_after(seconds: u64, clock: Clock) -> i64 {
    clock.now() + seconds.min(LONGEST_TTL).cast_signed() * 1000
}

/// Returns the entry that stores a cleanup at `due`, or deletes it.
pub(super) fn cleanup_entry(due: Option<i64>) -> Entry {
    // A release that knows no cleanups leaves a reminder of a newer format alone.
    let value = due.map(|_| r#"{"format":2}"#.to_owned());
    Entry { kind: EntryKind::Reminder { due }, key: CLEANUP.to_owned(), value }
}

/// Returns the time of the first cleanup that `values` need.
pub(super) fn first_cleanup<'a>(values: impl Iterator<Item = &'a Value>) -> Option<i64> {
    let first_expiry = values.filter_map(Value::expires).min()?;
    Some((first_expiry / CLEANUP_INTERVAL + 1).saturating_mul(CLEANUP_INTERVAL))
}
