//! Runs a reminder, and decides what follows a failure. The caller holds the turn lock.

use std::sync::Arc;

use super::cell::ActorCell;
use super::changes::Changes;
use super::observe::TurnRecord;
use super::timer_queue::{DueTimer, Retry, TimerKind};
use crate::error::ActorError;
use crate::handler::Event;
use crate::reminder::FailurePolicy;
use crate::schedule::Progress;
use crate::turn::Turn;

/// A run in which the actor's own code has failed. Only those count under a failure policy.
struct FailedRun {
    progress: Progress,
    policy: FailurePolicy,
}

impl ActorCell {
    /// Makes the run that is `due`. After an error, `retry` says when to make it again.
    pub(super) async fn run_reminder(
        self: &Arc<Self>,
        record: &TurnRecord<'_>,
        due: &DueTimer,
        retry: &mut Retry,
    ) -> Result<(), ActorError> {
        let mut failed_run = None;
        let Err(error) = self.try_reminder(record, &due.name, &mut failed_run).await else {
            return Ok(());
        };
        self.shard.group.metrics.reminders_failed.increment(1);
        // A run that a handover has cut short is left to the next host.
        if let Some(run) = failed_run.filter(|_| !self.shard.job.is_stopping()) {
            *retry = self.follow_policy(due, run).await?;
        }
        self.delete_if_expired(&due.name).await?;
        Err(error)
    }

    async fn try_reminder(
        self: &Arc<Self>,
        record: &TurnRecord<'_>,
        name: &str,
        failed_run: &mut Option<FailedRun>,
    ) -> Result<(), ActorError> {
        self.load().await?;
        let Some(reminder) = self.state.lock().activation()?.reminders.get(name).cloned() else {
            return Ok(());
        };
        let progress = reminder.progress;
        if self.requeue_if_early(TimerKind::Reminder, name, progress.next) {
            return Ok(());
        }
        let metrics = &self.shard.group.metrics;
        let delay_millis = self.shard.now().saturating_sub(progress.next);
        metrics.reminder_delay.record(delay_millis as f64 / 1000.0);
        let instance = self.instance(record).await?;
        // The hook may have deleted it. If it has only set it again, the run that was due still counts.
        if self.reminder_progress(name)?.is_none() {
            return Ok(());
        }

        let handler = &self.hosted.handler;
        let policy = reminder.failure_policy.or(handler.default_failure_policy());
        let work = |turn: Turn| async move {
            let turn_id = turn.id;
            // It is set first, since this future is dropped at a timeout.
            *failed_run = policy.map(|policy| FailedRun { progress, policy });
            let result = handler.run(instance, turn, Event::Reminder(Box::new(reminder))).await;
            if matches!(result, Ok(_) | Err(ActorError::Unavailable(_))) {
                *failed_run = None;
            }
            let response = result?;
            self.state.lock().changes(turn_id)?.finished_run = Some((name.to_owned(), progress));
            Ok(response)
        };
        self.run_turn(record, work).await?;
        metrics.reminders_ok.increment(1);
        Ok(())
    }

    /// Says when to retry. If no retries are left, it leaves the run out.
    async fn follow_policy(&self, due: &DueTimer, run: FailedRun) -> Result<Retry, ActorError> {
        let retries = due.failures.under_policy;
        if run.policy.max_retries.is_none_or(|limit| retries < limit) {
            return Ok(Retry::After { millis: run.policy.interval_ms });
        }
        let store = self.lock_store().await;
        self.load_locked(&store).await?;
        let mut changes = Changes::default();
        changes.finished_run = Some((due.name.clone(), run.progress));
        self.commit(&store, changes).await?;
        let name = &due.name;
        tracing::warn!(
            "a run of the reminder {name:?} of {self} is dropped after {retries} retries"
        );
        Ok(Retry::Never)
    }

    async fn delete_if_expired(&self, name: &str) -> Result<(), ActorError> {
        let store = self.lock_store().await;
        self.load_locked(&store).await?;
        let ends = self.reminder_progress(name)?.and_then(|progress| progress.ends);
        if ends.is_some_and(|ends| ends <= self.shard.now()) {
            let mut changes = Changes::default();
            changes.reminders.insert(name.to_owned(), None);
            self.commit(&store, changes).await?;
        }
        Ok(())
    }

    /// Returns how far the reminder has got, as committed.
    fn reminder_progress(&self, name: &str) -> Result<Option<Progress>, ActorError> {
        let mut state = self.state.lock();
        Ok(state.activation()?.reminders.get(name).map(|reminder| reminder.progress))
    }
}
