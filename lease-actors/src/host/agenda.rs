//! When to look at which timer or reminder. An alarm is a hint: the actor's own record decides.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::schedule::now;

/// The wall clock may be set meanwhile.
const LONGEST_NAP: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Alarm {
    pub(super) due: i64,
    /// The index of the actor's type.
    pub(super) kind: usize,
    pub(super) id: Arc<str>,
    pub(super) what: AlarmKind,
    pub(super) name: String,
    /// How often it has failed so far.
    pub(super) failures: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AlarmKind {
    Reminder,
    Timer,
}

#[derive(Default)]
pub(super) struct Agenda {
    alarms: Mutex<BTreeSet<Alarm>>,
    earlier: Notify,
}

impl Agenda {
    pub(super) fn add(&self, alarm: Alarm) {
        let mut alarms = self.alarms.lock();
        if alarms.first().is_none_or(|first| alarm.due < first.due) {
            self.earlier.notify_one();
        }
        alarms.insert(alarm);
    }

    pub(super) fn remove(&self, alarm: &Alarm) {
        self.alarms.lock().remove(alarm);
    }

    /// Waits until one is due, and takes it out.
    pub(super) async fn next(&self) -> Alarm {
        loop {
            let wait = {
                let mut alarms = self.alarms.lock();
                let wait = alarms.first().map(|first| first.due.saturating_sub(now()));
                if wait.is_some_and(|wait| wait <= 0)
                    && let Some(alarm) = alarms.pop_first()
                {
                    return alarm;
                }
                wait.map(|millis| Duration::from_millis(millis.unsigned_abs()).min(LONGEST_NAP))
            };
            match wait {
                Some(wait) => drop(tokio::time::timeout(wait, self.earlier.notified()).await),
                None => self.earlier.notified().await,
            }
        }
    }
}
