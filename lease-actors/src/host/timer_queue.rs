//! When to look at which timer or reminder. An entry is a hint: the actor's own record decides.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::clock::Clock;

/// One run of a timer or a reminder. Runs sort by their time.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DueTimer {
    /// In milliseconds since 1970.
    pub(super) due: i64,
    pub(super) actor_id: Arc<str>,
    pub(super) kind: TimerKind,
    pub(super) name: String,
    /// How often this run has failed so far.
    pub(super) failures: usize,
}

impl DueTimer {
    pub(super) fn new(due: i64, actor_id: Arc<str>, kind: TimerKind, name: String) -> Self {
        Self { due, actor_id, kind, name, failures: 0 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TimerKind {
    Reminder,
    Timer,
}

pub(super) struct TimerQueue {
    clock: Clock,
    entries: Mutex<BTreeSet<DueTimer>>,
    first_changed: Notify,
}

impl TimerQueue {
    pub(super) fn new(clock: Clock) -> Self {
        Self { clock, entries: Mutex::default(), first_changed: Notify::new() }
    }

    pub(super) fn add(&self, timer: DueTimer) {
        let mut entries = self.entries.lock();
        if entries.first().is_none_or(|first| timer.due < first.due) {
            self.first_changed.notify_one();
        }
        entries.insert(timer);
    }

    pub(super) fn remove(&self, timer: &DueTimer) {
        self.entries.lock().remove(timer);
    }

    /// Waits until an entry is due, and takes it out.
    pub(super) async fn next(&self) -> DueTimer {
        loop {
            if let Some(timer) = self.pop_due() {
                return timer;
            }
            let changed = self.first_changed.notified();
            match self.time_until_first() {
                Some(wait) => {
                    let _ = timeout(wait.min(self.clock.longest_sleep()), changed).await;
                }
                None => changed.await,
            }
        }
    }

    fn pop_due(&self) -> Option<DueTimer> {
        let mut entries = self.entries.lock();
        if entries.first()?.due <= self.clock.now() { entries.pop_first() } else { None }
    }

    fn time_until_first(&self) -> Option<Duration> {
        let millis = self.entries.lock().first()?.due.saturating_sub(self.clock.now());
        Some(Duration::from_millis(millis.try_into().unwrap_or(0)))
    }
}
