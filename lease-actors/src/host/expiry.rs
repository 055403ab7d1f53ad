//! Values that expire.
//!
//! A read passes over a value that has expired. So that its row goes too, an actor with such values has
//! a *cleanup*: an entry that is stored and queued as a reminder is, and runs none of the actor's code.

use super::cell::ActorCell;
use super::changes::Changes;
use super::state::Activation;
use super::timer_queue::TimerKind;
use crate::clock::Clock;
use crate::error::ActorError;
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
fn first_cleanup<'a>(values: impl Iterator<Item = &'a Value>) -> Option<i64> {
    let first_expiry = values.filter_map(Value::expires).min()?;
    Some((first_expiry / CLEANUP_INTERVAL + 1).saturating_mul(CLEANUP_INTERVAL))
}

/// Brings the actor's cleanup forward, if one of the values in `changes` needs that.
pub(super) fn plan_cleanup(changes: &mut Changes, activation: &Activation) {
    if let Some(due) = first_cleanup(changes.values.values().flatten())
        && activation.next_cleanup.is_none_or(|planned| due < planned)
    {
        changes.next_cleanup = Some(Some(due));
    }
}

impl ActorCell {
    /// Deletes the values that have expired, if the actor's cleanup is due.
    pub(super) async fn clean_up(&self) -> Result<(), ActorError> {
        let store = self.lock_store().await;
        self.load_locked(&store).await?;
        let Some(due) = self.state.lock().activation()?.next_cleanup else { return Ok(()) };
        if self.requeue_if_early(TimerKind::Reminder, CLEANUP, due) {
            return Ok(());
        }
        let changes = self.cleanup_changes()?;
        self.commit(&store, changes).await
    }

    fn cleanup_changes(&self) -> Result<Changes, ActorError> {
        let clock = self.shard.services().clock;
        let mut changes = Changes::default();
        let mut state = self.state.lock();
        let mut kept = Vec::new();
        for (key, value) in &state.activation()?.values {
            if value.has_expired(clock) {
                changes.values.insert(key.clone(), None);
            } else {
                kept.push(value);
            }
        }
        changes.next_cleanup = Some(first_cleanup(kept.into_iter()));
        Ok(changes)
    }
}
