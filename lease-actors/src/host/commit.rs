//! Between an actor's memory and the state store.

use super::agenda::AlarmKind;
use super::cell::{Activation, Cell, Memory};
use super::changes::Changes;
use crate::method::to_json;
use crate::state::{Actor, Commit, Entry, EntryKind, in_time, is_in_doubt};
use crate::{ActorError, Reminder};

fn unavailable(error: impl ToString) -> ActorError {
    ActorError::Unavailable(error.to_string())
}

impl Cell {
    fn actor(&self) -> Actor<'_> {
        Actor { fence: &self.host.fence, actor_type: self.hosted().name, id: &self.id }
    }

    /// Reads the actor, unless it is in memory.
    pub(super) async fn load(&self) -> Result<(), ActorError> {
        let in_doubt = match self.mind.lock().memory {
            Memory::Loaded(_) => return Ok(()),
            Memory::InDoubt(version) => Some(version),
            Memory::Empty => None,
        };
        let store = &self.host.group.store;
        if let Some(version) = in_doubt {
            // A read cannot settle it. After this, that commit has either landed or never will.
            if in_time(store.commit(self.actor(), version, &[])).await.map_err(unavailable)?
                == Commit::Fenced
            {
                return Err(self.fenced());
            }
        }
        let (version, entries) = in_time(store.load(self.actor())).await.map_err(unavailable)?;
        let mut activation = Activation { version, ..Activation::default() };
        for Entry { kind, key, value } in entries {
            let value = value.unwrap_or_default();
            match kind {
                EntryKind::Value => drop(activation.values.insert(key, value.into())),
                EntryKind::Reminder { .. } => {
                    let reminder = Reminder::from_stored(&key, &value).map_err(unavailable)?;
                    activation.reminders.insert(key, reminder);
                }
            }
        }
        self.mind.lock().memory = Memory::Loaded(activation);
        Ok(())
    }

    pub(super) async fn commit(&self, changes: Changes) -> Result<(), ActorError> {
        if changes.is_overtaken {
            let why = "a re-entrant turn has changed a value that this one had already set";
            return Err(ActorError::Failed(why.to_owned()));
        }
        let version = self.mind.lock().activation()?.version;
        let mut entries = Vec::new();
        for (key, value) in &changes.values {
            entries.push(Entry {
                kind: EntryKind::Value,
                key: key.clone(),
                value: value.as_deref().map(String::from),
            });
        }
        for (name, reminder) in &changes.reminders {
            let due = reminder.as_ref().map(|reminder| reminder.progress.next);
            let (kind, value) =
                (EntryKind::Reminder { due }, reminder.as_ref().map(to_json).transpose()?);
            entries.push(Entry { kind, key: name.clone(), value });
            // Before the commit, which may land without an answer.
            due.inspect(|due| self.host.agenda.add(self.alarm(AlarmKind::Reminder, name, *due)));
        }
        let refusal =
            match in_time(self.host.group.store.commit(self.actor(), version, &entries)).await {
                Ok(Commit::Done) => {
                    // It stands, even if the activation has been discarded meanwhile.
                    let _ = self.mind.lock().activation().map(|activation| activation.version += 1);
                    let _ = self.apply(changes);
                    return Ok(());
                }
                Ok(Commit::Fenced) => self.fenced(),
                Ok(Commit::Stale) => unavailable(
                    "the state store has refused the write, because the actor has changed",
                ),
                Err(error) if is_in_doubt(&error) => {
                    self.replace(Memory::InDoubt(version));
                    return Err(ActorError::InDoubt(error.to_string()));
                }
                Err(error) => unavailable(error),
            };
        self.discard();
        Err(refusal)
    }

    fn fenced(&self) -> ActorError {
        self.host.fenced.cancel();
        unavailable("the state store has refused the write, because the shard has a new host")
    }

    /// Makes changes that stand a part of the activation.
    pub(super) fn apply(&self, changes: Changes) -> Result<(), ActorError> {
        let (mut mind, agenda) = (self.mind.lock(), &self.host.agenda);
        for outer in mind.turns.iter_mut().filter_map(|open| open.changes.as_mut()) {
            outer.is_overtaken |= changes.values.keys().any(|key| outer.values.contains_key(key));
        }
        let activation = mind.activation()?;
        for (key, value) in changes.values {
            match value {
                Some(value) => activation.values.insert(key, value),
                None => activation.values.remove(&key),
            };
        }
        let reschedule = |what, name: &str, old: Option<i64>, new: Option<i64>| {
            old.inspect(|due| agenda.remove(&self.alarm(what, name, *due)));
            new.inspect(|due| agenda.add(self.alarm(what, name, *due)));
        };
        for (name, new) in changes.reminders {
            let old = activation.reminders.remove(&name).map(|it| it.progress.next);
            reschedule(AlarmKind::Reminder, &name, old, new.as_ref().map(|it| it.progress.next));
            activation.reminders.extend(new.map(|new| (name, new)));
        }
        for (name, new) in changes.timers {
            let old = activation.timers.remove(&name).map(|it| it.progress.next);
            reschedule(AlarmKind::Timer, &name, old, new.as_ref().map(|it| it.progress.next));
            activation.timers.extend(new.map(|new| (name, new)));
        }
        Ok(())
    }
}
