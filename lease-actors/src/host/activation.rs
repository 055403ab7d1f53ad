//! An actor that has been loaded.

use std::collections::BTreeMap;

use crate::error::ActorError;
use crate::handler::Instance;
use crate::reminder::Reminder;
use crate::request::NewTimer;
use crate::schedule::Progress;
use crate::value::Value;

/// What has been committed, and what lives only as long as this copy of it.
#[derive(Default)]
pub(super) struct Activation {
    pub(super) version: u64,
    pub(super) values: BTreeMap<String, Value>,
    /// When the values that have expired are next deleted.
    pub(super) next_cleanup: Option<i64>,
    pub(super) reminders: BTreeMap<String, Reminder>,
    /// The stored reminders that this release cannot read, each with the reason. They never run.
    pub(super) unreadable: BTreeMap<String, ActorError>,
    pub(super) timers: BTreeMap<String, Timer>,
    /// The user's value. There is none until the actor's code is needed.
    pub(super) instance: Option<Instance>,
    /// The state has been changed behind an external instance, which keeps a copy of it.
    pub(super) is_instance_stale: bool,
}

impl Activation {
    /// Says whether the actor has nothing stored, and is not active.
    pub(super) fn is_empty(&self) -> bool {
        let has_reminders = !self.reminders.is_empty() || !self.unreadable.is_empty();
        self.values.is_empty() && !has_reminders && self.instance.is_none()
    }
}

/// A timer that has been set.
#[derive(Clone)]
pub(super) struct Timer {
    pub(super) definition: NewTimer,
    pub(super) progress: Progress,
}
