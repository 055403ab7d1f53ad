//! What a turn has set and deleted, until it commits.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::activation::{Activation, Timer};
use super::expiry::{cleanup_entry, expiry_after, first_cleanup};
use crate::actor_type::HostedType;
use crate::clock::Clock;
use crate::error::{ActorError, check_name};
use crate::method::to_json;
use crate::reminder::Reminder;
use crate::request::{Edit, NewReminder, NewTimer};
use crate::schedule::Progress;
use crate::state::{Entry, EntryKind};
use crate::value::Value;

/// The writes of one turn. In each map, `None` deletes.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) values: BTreeMap<String, Option<Value>>,
    /// A new time at which the values that have expired are deleted.
    pub(super) next_cleanup: Option<Option<i64>>,
    pub(super) reminders: BTreeMap<String, Option<Reminder>>,
    /// The reminders among those that must not exist yet.
    new_reminders: Vec<String>,
    /// The name of a reminder, and its progress before a run that is now over.
    pub(super) finished_run: Option<(String, Progress)>,
    pub(super) timers: BTreeMap<String, Option<Timer>>,
    /// It makes all other changes void.
    pub(super) deletes_actor: bool,
    /// A re-entrant turn has committed a key that this one had already written.
    pub(super) has_conflict: bool,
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
                if set.as_ref().is_some_and(|new| new.must_be_new) {
                    self.new_reminders.push(name.clone());
                }
                let reminder =
                    set.map(|new| start_reminder(&name, new, hosted, clock)).transpose()?;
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
        let changes_a_reminder = !self.reminders.is_empty() || self.finished_run.is_some();
        self.deletes_actor || !self.values.is_empty() || changes_a_reminder
    }

    /// Works out the parts that depend on what is committed, just before these are.
    pub(super) fn resolve(&mut self, actor: &Activation, clock: Clock) -> Result<(), ActorError> {
        if self.has_conflict {
            let why = "a re-entrant turn has changed a value that this one had already set";
            return Err(ActorError::Failed(why.to_owned()));
        }
        let exists = |name: &&String| {
            actor.reminders.contains_key(*name) || actor.unreadable.contains_key(*name)
        };
        if let Some(name) = self.new_reminders.iter().find(exists) {
            return Err(ActorError::ReminderExists(name.clone()));
        }
        self.advance_reminder(actor, clock);
        self.plan_cleanup(actor);
        Ok(())
    }

    /// Moves the reminder that has run on to its next run, unless it has been set or deleted since.
    fn advance_reminder(&mut self, actor: &Activation, clock: Clock) {
        let Some((name, before)) = self.finished_run.take() else { return };
        let Some(ran) = actor.reminders.get(&name).filter(|it| it.progress == before) else {
            return;
        };
        let rest = ran.schedule.advance(before, clock.now());
        let next = rest.map(|progress| Reminder { progress, ..ran.clone() });
        self.reminders.entry(name).or_insert(next);
    }

    /// Brings the actor's cleanup forward, if one of the new values needs that.
    fn plan_cleanup(&mut self, actor: &Activation) {
        if let Some(due) = first_cleanup(self.values.values().flatten())
            && actor.next_cleanup.is_none_or(|planned| due < planned)
        {
            self.next_cleanup = Some(Some(due));
        }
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
    NewReminder { schedule, data, failure_policy, .. }: NewReminder,
    hosted: &HostedType,
    clock: Clock,
) -> Result<Reminder, ActorError> {
    let data = RawValue::from_string(hosted.handler.to_json(data))
        .map_err(|error| ActorError::Invalid(error.to_string()))?;
    Ok(Reminder {
        name: name.to_owned(),
        progress: schedule.start(clock.now())?,
        schedule,
        data,
        failure_policy,
        unknown_fields: serde_json::Map::new(),
    })
}

fn start_timer(definition: NewTimer, clock: Clock) -> Result<Timer, ActorError> {
    Ok(Timer { progress: definition.schedule.start(clock.now())?, definition })
}
