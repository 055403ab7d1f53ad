//! The metrics of a type of actor. No label names an actor.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use crate::state::Commit;

pub(super) struct TypeMetrics {
    active: Gauge,
    /// The same number, for the metadata of the HTTP and gRPC APIs.
    active_actors: Arc<AtomicUsize>,
    pub(super) turns_ok: Counter,
    pub(super) turns_rejected: Counter,
    pub(super) turns_failed: Counter,
    pub(super) turn_duration: Histogram,
    mailbox_waiting: Gauge,
    pub(super) mailbox_wait: Histogram,
    pub(super) mailbox_refusals: Counter,
    commits_done: Counter,
    commits_refused: Counter,
    commits_failed: Counter,
    commit_duration: Histogram,
    pub(super) reminders_ok: Counter,
    pub(super) reminders_failed: Counter,
    pub(super) reminders_unreadable: Counter,
    pub(super) reminder_delay: Histogram,
}

impl TypeMetrics {
    pub(super) fn new(cluster: &str, actor_type: &str, active_actors: Arc<AtomicUsize>) -> Self {
        let labels = [("cluster", cluster.to_owned()), ("type", actor_type.to_owned())];
        let by_outcome = |name: &'static str, outcome: &str| {
            let [cluster, actor_type] = labels.clone();
            counter!(name, &[cluster, actor_type, ("outcome", outcome.to_owned())])
        };
        Self {
            active: gauge!("lease_actors_active", &labels),
            active_actors,
            turns_ok: by_outcome("lease_actor_turns_total", "ok"),
            turns_rejected: by_outcome("lease_actor_turns_total", "application_error"),
            turns_failed: by_outcome("lease_actor_turns_total", "failed"),
            turn_duration: histogram!("lease_actor_turn_seconds", &labels),
            mailbox_waiting: gauge!("lease_actor_mailbox_waiting", &labels),
            mailbox_wait: histogram!("lease_actor_mailbox_wait_seconds", &labels),
            mailbox_refusals: counter!("lease_actor_mailbox_refusals_total", &labels),
            commits_done: by_outcome("lease_actor_commits_total", "ok"),
            commits_refused: by_outcome("lease_actor_commits_total", "refused"),
            commits_failed: by_outcome("lease_actor_commits_total", "failed"),
            commit_duration: histogram!("lease_actor_commit_seconds", &labels),
            reminders_ok: by_outcome("lease_actor_reminders_total", "ok"),
            reminders_failed: by_outcome("lease_actor_reminders_total", "failed"),
            reminders_unreadable: by_outcome("lease_actor_reminders_total", "unreadable"),
            reminder_delay: histogram!("lease_actor_reminder_delay_seconds", &labels),
        }
    }

    pub(super) fn activated(&self) {
        self.active.increment(1);
        self.active_actors.fetch_add(1, Relaxed);
    }

    pub(super) fn deactivated(&self) {
        self.active.decrement(1);
        self.active_actors.fetch_sub(1, Relaxed);
    }

    pub(super) fn committed(&self, outcome: &lease_core::Result<Commit>, took: Duration) {
        self.commit_duration.record(took);
        match outcome {
            Ok(Commit::Done) => self.commits_done.increment(1),
            Ok(Commit::Fenced | Commit::Stale) => self.commits_refused.increment(1),
            Err(_) => self.commits_failed.increment(1),
        }
    }

    /// Counts a call as waiting in a mailbox, until the result is dropped.
    pub(super) fn start_waiting(&self) -> Waiting<'_> {
        self.mailbox_waiting.increment(1);
        Waiting(&self.mailbox_waiting)
    }
}

pub(super) struct Waiting<'a>(&'a Gauge);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}
