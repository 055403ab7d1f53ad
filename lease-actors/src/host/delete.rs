//! Deletes an actor for good.
//!
//! An actor with no row has version zero, so after a deletion its versions are used again. A commit
//! that was never answered could then still arrive, and match. So the row of an actor with such a
//! commit stays, with no entries, until its shard has a new token, which that commit lacks.

use super::activation::Activation;
use super::cell::{ActorCell, StoreGuard};
use super::expiry::cleanup_entry;
use super::timer_queue::TimerKind;
use crate::error::ActorError;
use crate::request::Operation;
use crate::state::{Entry, EntryKind};

impl ActorCell {
    /// Deletes the loaded actor, and ends its activation.
    pub(super) async fn delete(&self, _store: &StoreGuard<'_>) -> Result<(), ActorError> {
        let version = self.state.lock().activation()?.version;
        let must_keep_row = self.shard.unanswered.lock().contains(&self.id);
        let outcome = if must_keep_row {
            let entries = deletions(self.state.lock().activation()?);
            self.commit_entries(version, &entries).await
        } else {
            self.write(self.shard.services().store.delete(self.stored_actor(), version)).await
        };
        self.confirm(outcome, version)?;

        if let Ok(activation) = self.state.lock().activation() {
            for (name, reminder) in &activation.reminders {
                let due = self.due_timer(TimerKind::Reminder, name, reminder.progress.next);
                self.shard.timers.remove(&due);
            }
        }
        self.discard();
        if must_keep_row {
            self.delete_row_under_the_next_token();
        }
        Ok(())
    }

    /// Starts the shard again, which lets its turns finish, and then asks its host to delete the row.
    fn delete_row_under_the_next_token(&self) {
        let client = self.shard.services().client.clone();
        let ended = self.shard.ended.clone();
        let actor_type = self.hosted.name.clone();
        let id = self.id.clone();
        self.shard.job.request_stop();
        tokio::spawn(async move {
            ended.cancelled().await;
            if let Err(error) = client.request(&actor_type, &id, Operation::DeleteIfEmpty {}).await
            {
                tracing::warn!("the empty row of {actor_type} {id:?} is left: {error}");
            }
        });
    }
}

/// Returns the entries that delete all that is stored of an actor.
fn deletions(activation: &Activation) -> Vec<Entry> {
    let delete = |kind, key: &String| Entry { kind, key: key.clone(), value: None };
    let values = activation.values.keys().map(|key| delete(EntryKind::Value, key));
    let reminders = activation.reminders.keys().chain(activation.unreadable.keys());
    let reminders = reminders.map(|name| delete(EntryKind::Reminder { due: None }, name));
    let cleanup = activation.next_cleanup.map(|_| cleanup_entry(None));
    values.chain(reminders).chain(cleanup).collect()
}
