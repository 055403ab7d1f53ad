//! Runs timers and reminders when they fall due.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use lease_cluster::internal::BackgroundTasks;
use lease_core::backend::Backoff;

use super::cell::ActorCell;
use super::changes::{Changes, Timer};
use super::context::ShardContext;
use super::registry::Registries;
use super::timer_queue::{DueTimer, TimerKind};
use crate::error::ActorError;
use crate::request::NewTimer;
use crate::schedule::{Progress, Reminder, now};
use crate::turn::Turn;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(64);

/// Runs the shard's timers and reminders, until the future is dropped.
pub(super) async fn run_timers(
    shard: &ShardContext,
    registries: &Registries,
    tasks: &BackgroundTasks,
) {
    loop {
        let timer = shard.timers.next().await;
        let cell = registries[timer.actor_type].get(&timer.actor_id);
        // One task runs all of an actor's, so that an actor with many cannot take every permit.
        let has_task = cell.enqueue(timer);
        if has_task {
            continue;
        }
        let permit = Arc::clone(&shard.group.timer_permits).acquire_owned().await;
        tasks.spawn(async move {
            let _permit = permit;
            while let Some(timer) = cell.dequeue() {
                if let Err(error) = cell.run_due(&timer).await {
                    cell.retry_later(timer, &error);
                }
            }
        });
    }
}

/// Returns the wait after a run that had already failed so many times.
fn retry_delay(earlier_failures: usize) -> Duration {
    let mut backoff = Backoff::without_jitter(FIRST_RETRY, LONGEST_RETRY);
    let delays = std::iter::repeat_with(|| backoff.next_delay());
    delays.take_while(|delay| *delay < LONGEST_RETRY).nth(earlier_failures).unwrap_or(LONGEST_RETRY)
}

impl ActorCell {
    /// Adds a timer to those that are due, and says whether a task is already running them.
    fn enqueue(&self, timer: DueTimer) -> bool {
        let mut state = self.state.lock();
        let has_task = state.due_timers.is_some();
        state.due_timers.get_or_insert_with(VecDeque::new).push_back(timer);
        has_task
    }

    /// Takes the next timer that is due. In a handover the rest are left to the next host.
    fn dequeue(&self) -> Option<DueTimer> {
        let mut state = self.state.lock();
        let next = state.due_timers.as_mut()?.pop_front();
        if next.is_none() || self.shard.job.is_stopping() {
            state.due_timers = None;
            return None;
        }
        next
    }

    /// Takes a turn for `timer`. An error says that it must be tried again.
    async fn run_due(self: &Arc<Self>, timer: &DueTimer) -> Result<(), ActorError> {
        let name = &timer.name;
        let _permit = self.lock_turn(&[]).await?;
        match timer.kind {
            // A timer's run that fails is not made again.
            TimerKind::Timer => {
                if let Err(error) = self.run_timer(name).await {
                    tracing::warn!("the timer {name:?} of {self} failed: {error}");
                }
                Ok(())
            }
            TimerKind::Reminder => {
                let result = self.run_reminder(name).await;
                if result.is_err() {
                    self.delete_if_expired(name).await?;
                }
                result
            }
        }
    }

    fn retry_later(&self, timer: DueTimer, error: &ActorError) {
        let delay = retry_delay(timer.failures);
        tracing::warn!("{:?} of {self} is put off for {delay:?}: {error}", timer.name);
        let due = now() + delay.as_millis() as i64;
        self.shard.timers.add(DueTimer { due, failures: timer.failures + 1, ..timer });
    }

    async fn run_timer(self: &Arc<Self>, name: &str) -> Result<(), ActorError> {
        let Some(instance) = self.state.lock().instance() else { return Ok(()) };
        let Some(timer) = self.state.lock().activation()?.timers.get(name).cloned() else {
            return Ok(());
        };
        if self.requeue_if_early(TimerKind::Timer, name, timer.progress.next) {
            return Ok(());
        }
        let NewTimer { schedule, method, argument } = timer.definition.clone();
        let rest = schedule.advance(timer.progress, now());
        let mut changes = Changes::default();
        changes.timers.insert(name.to_owned(), rest.map(|progress| Timer { progress, ..timer }));
        self.apply(changes)?;

        let handler = &self.hosted.methods[method.as_str()];
        self.run_turn(Vec::new(), |turn| handler(instance, turn, argument)).await?;
        Ok(())
    }

    async fn run_reminder(self: &Arc<Self>, name: &str) -> Result<(), ActorError> {
        self.load().await?;
        let Some(reminder) = self.state.lock().activation()?.reminders.get(name).cloned() else {
            return Ok(());
        };
        if self.requeue_if_early(TimerKind::Reminder, name, reminder.progress.next) {
            return Ok(());
        }
        let instance = self.instance(&[]).await?;
        // The hook may have deleted it. If it has only set it again, the run that was due still counts.
        if self.reminder_progress(name)?.is_none() {
            return Ok(());
        }
        let Some(handler) = &self.hosted.on_reminder else {
            return Err(ActorError::Invalid("its type takes no reminders".to_owned()));
        };
        let work = |turn: Turn| async move {
            let reply = handler(instance, turn.clone(), reminder.clone()).await?;
            self.advance_reminder(&turn, reminder)?;
            Ok(reply)
        };
        self.run_turn(Vec::new(), work).await?;
        Ok(())
    }

    /// Adds to the changes of `turn` that `ran` has run. It does nothing if the activation hook, the
    /// handler or a turn inside it has set or deleted that reminder.
    fn advance_reminder(&self, turn: &Turn, ran: Reminder) -> Result<(), ActorError> {
        if self.reminder_progress(&ran.name)? != Some(ran.progress) {
            return Ok(());
        }
        let name = ran.name.clone();
        let rest = ran.schedule.advance(ran.progress, now());
        let next = rest.map(|progress| Reminder { progress, ..ran });
        self.state.lock().changes(turn.id)?.reminders.entry(name).or_insert(next);
        Ok(())
    }

    async fn delete_if_expired(&self, name: &str) -> Result<(), ActorError> {
        self.load().await?;
        let ends = self.reminder_progress(name)?.and_then(|progress| progress.ends);
        if ends.is_some_and(|ends| ends <= now()) {
            let mut changes = Changes::default();
            changes.reminders.insert(name.to_owned(), None);
            self.commit(changes).await?;
        }
        Ok(())
    }

    /// Returns how far the reminder has got, as committed.
    fn reminder_progress(&self, name: &str) -> Result<Option<Progress>, ActorError> {
        let mut state = self.state.lock();
        Ok(state.activation()?.reminders.get(name).map(|reminder| reminder.progress))
    }

    /// Puts a run that is not due yet back in the queue, and says whether it did.
    fn requeue_if_early(&self, kind: TimerKind, name: &str, due: i64) -> bool {
        let is_early = due > now();
        if is_early {
            self.shard.timers.add(self.due_timer(kind, name, due));
        }
        is_early
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_double_from_one_second_to_sixty_four() {
        let seconds = [0, 1, 5, 6, usize::MAX].map(|failures| retry_delay(failures).as_secs());
        assert_eq!(seconds, [1, 2, 32, 64, 64]);
    }
}
