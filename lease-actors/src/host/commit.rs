//! Loads an actor from the state store, and commits its changes there.

use tokio::time::Instant;

use super::activation::Activation;
use super::cell::{ActorCell, StoreGuard};
use super::changes::Changes;
use super::expiry::CLEANUP;
use super::state::CachedState;
use super::timer_queue::TimerKind;
use crate::error::ActorError;
use crate::reminder::Reminder;
use crate::state::{Actor, Commit, Entry, EntryKind, is_in_doubt, with_timeout};
use crate::value::Value;

impl ActorCell {
    /// Reads the actor, unless it is in memory.
    pub(super) async fn load(&self) -> Result<(), ActorError> {
        if matches!(self.state.lock().cached, CachedState::Loaded(_)) {
            return Ok(());
        }
        self.load_locked(&self.lock_store().await).await
    }

    pub(super) async fn load_locked(&self, _store: &StoreGuard<'_>) -> Result<(), ActorError> {
        let in_doubt = match self.state.lock().cached {
            CachedState::Loaded(_) => return Ok(()),
            CachedState::InDoubt(version) => Some(version),
            CachedState::Empty => None,
        };
        if let Some(version) = in_doubt {
            self.settle_doubt(version).await?;
        }
        let loaded = with_timeout(self.shard.services().store.load(self.stored_actor())).await;
        let (version, entries) = loaded.map_err(ActorError::unavailable)?;
        let activation = self.read_entries(version, entries);
        self.state.lock().cached = CachedState::Loaded(activation);
        Ok(())
    }

    /// Makes sure that an unanswered commit on `version` has either landed or never will. A read
    /// cannot do that, so it commits nothing on the same version.
    async fn settle_doubt(&self, version: u64) -> Result<(), ActorError> {
        match self.commit_entries(version, &[]).await {
            Ok(Commit::Done | Commit::Stale) => Ok(()),
            Ok(Commit::Fenced) => Err(self.stop_fenced_shard()),
            Err(error) => Err(ActorError::unavailable(error)),
        }
    }

    /// Makes an activation from what the state store has.
    fn read_entries(&self, version: u64, entries: Vec<Entry>) -> Activation {
        let mut activation = Activation { version, ..Activation::default() };
        for Entry { kind, key, value } in entries {
            let value = value.unwrap_or_default();
            match kind {
                EntryKind::Value => {
                    activation.values.insert(key, Value::from_stored(value));
                }
                EntryKind::Reminder { due } if key == CLEANUP => activation.next_cleanup = due,
                EntryKind::Reminder { .. } => match Reminder::from_stored(&key, &value) {
                    Ok(reminder) => {
                        activation.reminders.insert(key, reminder);
                    }
                    Err(error) => {
                        tracing::warn!("{self}: {error}; it is left as it is, and does not run");
                        self.shard.group.metrics.reminders_unreadable.increment(1);
                        activation.unreadable.insert(key, ActorError::unavailable(error));
                    }
                },
            }
        }
        activation
    }

    /// Stores `changes`, and applies them. If the store does not confirm that, the activation ends.
    pub(super) async fn commit(
        &self,
        _store: &StoreGuard<'_>,
        mut changes: Changes,
    ) -> Result<(), ActorError> {
        let version = {
            let mut state = self.state.lock();
            let activation = state.activation()?;
            changes.resolve(activation, self.shard.services().clock)?;
            activation.version
        };
        let entries = changes.to_entries()?;
        // Reminders are queued before the commit, which may land without an answer.
        for entry in &entries {
            if let EntryKind::Reminder { due: Some(due) } = entry.kind {
                self.shard.timers.add(self.due_timer(TimerKind::Reminder, &entry.key, due));
            }
        }
        let outcome = self.commit_entries(version, &entries).await;
        self.confirm(outcome, version)?;
        // The commit stands, even if the activation has been discarded meanwhile.
        if let Ok(activation) = self.state.lock().activation() {
            activation.version += 1;
        }
        let _ = self.apply(changes);
        Ok(())
    }

    /// Checks that a write on `version` is stored. If it may not be, the activation ends.
    pub(super) fn confirm(
        &self,
        outcome: lease_core::Result<Commit>,
        version: u64,
    ) -> Result<(), ActorError> {
        let refusal = match outcome {
            Ok(Commit::Done) => return Ok(()),
            Ok(Commit::Fenced) => self.stop_fenced_shard(),
            Ok(Commit::Stale) => ActorError::unavailable(
                "the state store has refused the write, because the actor has changed",
            ),
            Err(error) if is_in_doubt(&error) => {
                self.shard.unanswered.lock().insert(self.id.clone());
                self.discard();
                self.state.lock().cached = CachedState::InDoubt(version);
                return Err(ActorError::InDoubt(error.to_string()));
            }
            Err(error) => ActorError::unavailable(error),
        };
        self.discard();
        Err(refusal)
    }

    /// Makes `changes` a part of the activation.
    pub(super) fn apply(&self, changes: Changes) -> Result<(), ActorError> {
        let mut state = self.state.lock();
        for outer in state.turns.iter_mut().filter_map(|open| open.changes.as_mut()) {
            outer.has_conflict |= changes.values.keys().any(|key| outer.values.contains_key(key));
        }
        let activation = state.activation()?;
        for (key, value) in changes.values {
            match value {
                Some(value) => activation.values.insert(key, value),
                None => activation.values.remove(&key),
            };
        }
        let queue = &self.shard.timers;
        if let Some(new) = changes.next_cleanup
            && let Some(old) = std::mem::replace(&mut activation.next_cleanup, new)
            && Some(old) != new
        {
            queue.remove(&self.due_timer(TimerKind::Reminder, CLEANUP, old));
        }
        for (name, new) in changes.reminders {
            activation.unreadable.remove(&name);
            if let Some(old) = activation.reminders.remove(&name) {
                queue.remove(&self.due_timer(TimerKind::Reminder, &name, old.progress.next));
            }
            if let Some(new) = new {
                queue.add(self.due_timer(TimerKind::Reminder, &name, new.progress.next));
                activation.reminders.insert(name, new);
            }
        }
        for (name, new) in changes.timers {
            if let Some(old) = activation.timers.remove(&name) {
                queue.remove(&self.due_timer(TimerKind::Timer, &name, old.progress.next));
            }
            if let Some(new) = new {
                queue.add(self.due_timer(TimerKind::Timer, &name, new.progress.next));
                activation.timers.insert(name, new);
            }
        }
        Ok(())
    }

    pub(super) async fn commit_entries(
        &self,
        version: u64,
        entries: &[Entry],
    ) -> lease_core::Result<Commit> {
        self.write(self.shard.services().store.commit(self.stored_actor(), version, entries)).await
    }

    /// Gives a write its time limit, and counts it.
    pub(super) async fn write(
        &self,
        write: impl Future<Output = lease_core::Result<Commit>>,
    ) -> lease_core::Result<Commit> {
        let started = Instant::now();
        let outcome = with_timeout(write).await;
        self.shard.group.metrics.committed(&outcome, started.elapsed());
        outcome
    }

    pub(super) fn stored_actor(&self) -> Actor<'_> {
        Actor { fence: &self.shard.fence, actor_type: &self.hosted.name, id: &self.id }
    }

    /// Stops the shard, whose token the store has refused, and returns the error for the turn.
    fn stop_fenced_shard(&self) -> ActorError {
        self.shard.fenced.cancel();
        ActorError::unavailable(
            "the state store has refused the write, because the shard has a new host",
        )
    }
}
