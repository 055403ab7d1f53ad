//! What a turn has set and deleted, until it commits. `None` deletes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::request::{Callback, Edit};
use crate::schedule::{Progress, now};
use crate::{ActorError, HostedType, Reminder, Schedule};

#[derive(Default)]
pub(crate) struct Changes {
    pub(super) values: BTreeMap<String, Option<Arc<str>>>,
    pub(super) reminders: BTreeMap<String, Option<Reminder>>,
    pub(super) timers: BTreeMap<String, Option<Timer>>,
    /// A re-entrant turn has committed a key that this one had already written.
    pub(super) is_overtaken: bool,
}

#[derive(Clone)]
pub(super) struct Timer {
    pub(super) schedule: Schedule,
    pub(super) progress: Progress,
    pub(super) callback: Callback,
}

impl Changes {
    pub(crate) fn add(&mut self, edit: Edit, hosted: &HostedType) -> Result<(), ActorError> {
        match edit {
            Edit::Value { key, value } => drop(self.values.insert(key, value.map(Arc::from))),
            Edit::Reminder { name, set: None } => drop(self.reminders.insert(name, None)),
            Edit::Timer { name, set: None } => drop(self.timers.insert(name, None)),
            Edit::Reminder { set: Some(_), .. } if hosted.remind.is_none() => {
                return Err(ActorError::Invalid(format!(
                    "the type {:?} takes no reminders",
                    hosted.name
                )));
            }
            Edit::Reminder { name, set: Some((schedule, data)) } => {
                let data = RawValue::from_string(data)
                    .map_err(|it| ActorError::Invalid(it.to_string()))?;
                let reminder = Reminder {
                    name: name.clone(),
                    progress: schedule.start(now())?,
                    schedule,
                    data,
                    unknown_fields: serde_json::Map::new(),
                };
                self.reminders.insert(name, Some(reminder));
            }
            Edit::Timer { set: Some((_, callback)), .. }
                if !hosted.methods.contains_key(&*callback.method) =>
            {
                return Err(ActorError::Invalid(format!(
                    "the callback {:?} is no method",
                    callback.method
                )));
            }
            Edit::Timer { name, set: Some((schedule, callback)) } => {
                self.timers.insert(
                    name,
                    Some(Timer { progress: schedule.start(now())?, schedule, callback }),
                );
            }
        }
        Ok(())
    }

    pub(super) fn needs_the_store(&self) -> bool {
        !self.values.is_empty() || !self.reminders.is_empty()
    }
}
