//! The requests for the state, reminders and timers of an actor whose code is in another process.
//!
//! That process makes them while its turn is open, and waits for each. So they pass the turn lock, and
//! commit at once. The store lock puts them in one order with the actor's other commits.

use super::cell::ActorCell;
use super::changes::Changes;
use crate::error::ActorError;
use crate::request::{Edit, Operation, Reply, Response, Success};

impl ActorCell {
    pub(super) fn passes_the_turn_lock(&self, operation: &Operation) -> bool {
        let edit_passes = |edit: &Edit| match edit {
            // Otherwise the actor must first be activated.
            Edit::Timer { set: Some(_), .. } => self.state.lock().is_active(),
            Edit::Timer { set: None, .. } | Edit::Reminder { .. } => true,
            // These do not come from the actor's own code.
            Edit::Value { .. } | Edit::DeleteActor {} => false,
        };
        self.is_external()
            && match operation {
                Operation::Save { .. } => true,
                Operation::Edit { edits } => edits.iter().all(edit_passes),
                other => other.is_read(),
            }
    }

    /// Carries out an operation that [passes the turn lock](Self::passes_the_turn_lock).
    pub(super) async fn serve_at_once(&self, operation: Operation) -> Reply {
        match operation {
            Operation::Save { edits } | Operation::Edit { edits } => self.edit_at_once(edits).await,
            read => {
                let store = self.lock_store().await;
                self.load_locked(&store).await?;
                let response = self.answer(&read)?;
                self.check_lease()?;
                Ok(Success::read_only(response))
            }
        }
    }

    async fn edit_at_once(&self, edits: Vec<Edit>) -> Reply {
        let mut changes = Changes::default();
        for edit in edits {
            changes.add(edit, &self.hosted, self.shard.services().clock)?;
        }
        // A turn may open or close while this waits for the lock.
        self.admit(&changes)?;
        let store = self.lock_store().await;
        self.admit(&changes)?;
        if changes.needs_the_store() {
            self.load_locked(&store).await?;
            self.commit(&store, changes).await?;
        } else {
            // With no activation, there is no timer to delete.
            let _ = self.apply(changes);
        }
        Ok(Success::committed(Response::default()))
    }

    /// Checks that the actor is active, if `changes` need that.
    ///
    /// This is what refuses a late write. An activation ends with a timeout, a failed commit or the
    /// shard, and the next one has no instance until the application has answered all earlier calls.
    fn admit(&self, changes: &Changes) -> Result<(), ActorError> {
        let has_values = !changes.values.is_empty();
        let sets_a_timer = changes.timers.values().any(Option::is_some);
        let mut state = self.state.lock();
        if (has_values || sets_a_timer) && !state.is_active() {
            return Err(ActorError::NotActive(self.to_string()));
        }
        if has_values && state.turns.is_empty() {
            state.mark_instance_stale();
        }
        Ok(())
    }
}
