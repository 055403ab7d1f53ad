//! Runs a reminder, and decides what follows a failure. The caller holds the turn lock.

use std::sync::Arc;

use super::cell::ActorCell;
use super::changes::Changes;
use super::context::Retry;
use super::observe::TurnRecord;
use super::timer_queue::TimerKind;
use crate::error::ActorError;
use crate::handler::Event;
use crate::reminder::FailurePolicy;
use crate::schedule::Progress;
use crate::turn::Turn;

/// A run in which the actor's own code has failed. Only those count under a failure policy.
struct FailedRun {
    progress: Progress,
    policy: FailurePolicy,
    /// How many of its tries were retries.
    retries: u32,
}

impl ActorCell {
    /// Makes the run of a reminder that is due, if one is.
    pub(super) async fn run_reminder(
        self: &Arc<Self>,
        record: &TurnRecord<'_>,
        name: &str,
    ) -> Result<(), ActorError> {
        let mut failed_run = None;
        let result = self.try_reminder(record, name, &mut failed_run).await;
        if result.is_err() {
            self.shard.group.metrics.reminders_failed.increment(1);
            // A run that a handover has cut short is left to the next host.
            if let Some(run) = failed_run.filter(|_| !self.shard.job.is_stopping()) {
                self.follow_policy(name, run).await?;
            }
            self.delete_if_expired(name).await?;
        }
        result
    }

    async fn try_reminder(
        self: &Arc<Self>,
        record: &TurnRecord<'_>,
        name: &str,
        failed_run: &mut Option<FailedRun>,
    ) -> Result<(), ActorError> {
        self.load().await?;
        let reminder = self.state.lock().activation()?.reminders.get(name).cloned();
        let retry = self.pending_retry(name, reminder.as_ref().map(|reminder| reminder.progress));
        let Some(reminder) = reminder else { return Ok(()) };
        let progress = reminder.progress;
        let due = retry.map_or(progress.next, |retry| retry.due);
        if self.requeue_if_early(TimerKind::Reminder, name, due) {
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
        let retries = retry.map_or(0, |retry| retry.number);
        let work = |turn: Turn| async move {
            let turn_id = turn.id;
            // It is set first, since this future is dropped at a timeout.
            *failed_run = policy.map(|policy| FailedRun { progress, policy, retries });
            let result = handler.run(instance, turn, Event::Reminder(Box::new(reminder))).await;
            if matches!(result, Ok(_) | Err(ActorError::Unavailable(_))) {
                *failed_run = None;
            }
            let response = result?;
            self.state.lock().changes(turn_id)?.finished_run = Some((name.to_owned(), progress));
            Ok(response)
        };
        self.run_turn(record, work).await?;
        self.forget_retry(name);
        metrics.reminders_ok.increment(1);
        Ok(())
    }

    /// Queues a retry. If none is left, it leaves the run out.
    async fn follow_policy(&self, name: &str, run: FailedRun) -> Result<(), ActorError> {
        let FailedRun { progress, policy, retries } = run;
        if policy.max_retries.is_none_or(|limit| retries < limit) {
            let due = self.shard.now().saturating_add_unsigned(policy.interval_ms);
            let retry = Retry { progress, due, number: retries.saturating_add(1) };
            self.shard.retries.lock().insert(self.retry_key(name), retry);
            self.shard.timers.add(self.due_timer(TimerKind::Reminder, name, due));
            return Ok(());
        }
        let store = self.lock_store().await;
        self.load_locked(&store).await?;
        let mut changes = Changes::default();
        changes.finished_run = Some((name.to_owned(), progress));
        self.commit(&store, changes).await?;
        self.forget_retry(name);
        tracing::warn!(
            "a run of the reminder {name:?} of {self} is dropped, after {retries} retries"
        );
        Ok(())
    }

    /// Returns the retry of the run at `progress`, and forgets that of any other run.
    fn pending_retry(&self, name: &str, progress: Option<Progress>) -> Option<Retry> {
        let retry = self.shard.retries.lock().get(&self.retry_key(name)).copied()?;
        if Some(retry.progress) != progress {
            self.forget_retry(name);
            return None;
        }
        Some(retry)
    }

    fn forget_retry(&self, name: &str) {
        self.shard.retries.lock().remove(&self.retry_key(name));
    }

    fn retry_key(&self, name: &str) -> (Arc<str>, String) {
        (Arc::clone(&self.id), name.to_owned())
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
