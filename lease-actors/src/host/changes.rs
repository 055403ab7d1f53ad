//! What a turn has set and deleted, until it commits.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::expiry::{cleanup_entry, expiry_after};
use crate::actor_type::HostedType;
use crate::clock::Clock;
use crate::error::{ActorError, check_name};
use crate::method::to_json;
use crate::request::{Edit, NewReminder, NewTimer};
use crate::schedule::{Progress, Reminder};
use crate::state::{Entry, EntryKind};
use crate::value::Value;

/// The writes of one turn. In each map, `None` deletes.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) values: BTreeMap<String, Option<Value>>,
    /// A new time at which the values that have expired are deleted.
    pub(super) next_cleanup: Option<Option<i64>>,
    pub(super) reminders: BTreeMap<String, Option<Reminder>>,
    pub(super) timers: BTreeMap<String, Option<Timer>>,
    /// It makes all other changes void.
    pub(super) deletes_actor: bool,
    /// A re-entrant turn has committed a key that this one had already written.
    pub(super) has_conflict: bool,
}

/// A timer that has been set.
#[derive(Clone)]
pub(super) struct Timer {
    pub(super) definition: NewTimer,
    pub(super) progress: Progress,
}

impl Changes {
    pub(super) fn add(
        &mut self,
        edit: Edit,
        hosted: &HostedType,
        clock: Clock,
    ) -> Result<(), ActorError> {
        hosted.handler.check_edit(&edit)?;
        match edit {
            Edit::DeleteActor {} => self.deletes_actor = true,
            _ if self.deletes_actor => {
                return Err(ActorError::Invalid("this turn has deleted its actor".to_owned()));
            }
            Edit::Value { key, value, ttl } => {
                check_name("a key", &key)?;
                let expires = ttl.map(|seconds| expiry_after(seconds, clock));
                self.values.insert(key, value.map(|data| Value::new(data, expires)));
            }
            Edit::Reminder { name, set } => {
                check_name("a name", &name)?;
                let reminder = set.map(|new| start_reminder(&name, new, clock)).transpose()?;
                self.reminders.insert(name, reminder);
            }
            Edit::Timer { name, set } => {
                check_name("a name", &name)?;
                let timer = set.map(|new| start_timer(new, clock)).transpose()?;
                self.timers.insert(name, timer);
            }
        }
        Ok(())
    }

    pub(super) fn needs_the_store(&self) -> bool {
        self.deletes_actor || !self.values.is_empty() || !self.reminders.is_empty()
    }

    /// Returns the values and the reminders as the state store takes them.
    pub(super) fn to_entries(&self) -> Result<Vec<Entry>, ActorError> {
        let mut entries = Vec::new();
        for (key, value) in &self.values {
            let value = value.as_ref().map(Value::to_stored);
            entries.push(Entry { kind: EntryKind::Value, key: key.clone(), value });
        }
        for (name, reminder) in &self.reminders {
            let due = reminder.as_ref().map(|reminder| reminder.progress.next);
            let value = reminder.as_ref().map(to_json).transpose()?;
            entries.push(Entry { kind: EntryKind::Reminder { due }, key: name.clone(), value });
        }
        entries.extend(self.next_cleanup.map(cleanup_entry));
        Ok(entries)
    }
}

fn start_reminder(
    name: &str,
    NewReminder { schedule, data }: NewReminder,
    clock: Clock,
) -> Result<Reminder, ActorError> {
    let data =
        RawValue::from_string(data).map_err(|error| ActorError::Invalid(error.to_string()))?;
    Ok(Reminder {
        name: name.to_owned(),
        progress: schedule.start(clock.now())?,
        schedule,
        data,
        unknown_fields: serde_json::Map::new(),
    })
}

fn start_timer(definition: NewTimer, clock: Clock) -> Result<Timer, ActorError> {
    Ok(Timer { progress: definition.schedule.start(clock.now())?, definition })
}
