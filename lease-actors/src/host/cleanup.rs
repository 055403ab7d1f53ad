//! Deletes the values that have expired.

use super::cell::ActorCell;
use super::changes::Changes;
use super::expiry::{CLEANUP, first_cleanup};
use super::timer_queue::TimerKind;
use crate::error::ActorError;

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
