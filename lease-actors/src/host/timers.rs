//! Runs timers and reminders when they fall due.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use lease_cluster::internal::BackgroundTasks;
use lease_core::backend::Backoff;

use super::cell::ActorCell;
use super::changes::{Changes, Timer};
use super::expiry::CLEANUP;
use super::observe::TurnRecord;
use super::registry::Registry;
use super::timer_queue::{DueTimer, TimerKind};
use crate::error::ActorError;
use crate::handler::Event;
use crate::request::Caller;
use crate::schedule::{Progress, Reminder};
use crate::turn::Turn;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(64);

/// Runs the shard's timers and reminders, until the future is dropped.
pub(super) async fn run_timers(registry: &Arc<Registry>, tasks: &BackgroundTasks) {
    let shard = &registry.shard;
    loop {
        let timer = shard.timers.next().await;
        let cell = registry.get(&timer.actor_id);
        // One task runs all of an actor's, so that an actor with many cannot take every permit.
        let has_task = cell.enqueue(timer);
        if has_task {
            continue;
        }
        let permit = Arc::clone(&shard.services().timer_permits).acquire_owned().await;
        tasks.spawn(async move {
            let _permit = permit;
            while let Some(timer) = cell.dequeue() {
                if cell.run_due(&timer).await.is_err() {
                    cell.retry_later(timer);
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
        let kind = match timer.kind {
            TimerKind::Timer => "timer",
            TimerKind::Reminder => "reminder",
        };
        let operation = format!("{kind} {}", timer.name);
        let record = TurnRecord::new(&operation, Caller::outside());
        let mut has_started = false;
        let turn = async {
            let _permit = self.lock_turn(&record).await?;
            has_started = true;
            match timer.kind {
                TimerKind::Timer => self.run_timer(&record, &timer.name).await,
                TimerKind::Reminder if timer.name == CLEANUP => self.clean_up().await,
                TimerKind::Reminder => self.run_or_expire_reminder(&record, &timer.name).await,
            }
        };
        let result = self.observe(&record, pin!(turn)).await;
        // A timer's run that fails is not made again.
        if has_started && timer.kind == TimerKind::Timer { Ok(()) } else { result }
    }

    async fn run_or_expire_reminder(
        self: &Arc<Self>,
        record: &TurnRecord<'_>,
        name: &str,
    ) -> Result<(), ActorError> {
        let result = self.run_reminder(record, name).await;
        if result.is_err() {
            self.shard.group.metrics.reminders_failed.increment(1);
            self.delete_if_expired(name).await?;
        }
        result
    }

    fn retry_later(&self, timer: DueTimer) {
        let due = self.shard.now() + retry_delay(timer.failures).as_millis() as i64;
        self.shard.timers.add(DueTimer { due, failures: timer.failures + 1, ..timer });
    }

    async fn run_timer(
        self: &Arc<Self>,
        record: &TurnRecord<'_>,
        name: &str,
    ) -> Result<(), ActorError> {
        let Some(instance) = self.state.lock().instance() else { return Ok(()) };
        let Some(timer) = self.state.lock().activation()?.timers.get(name).cloned() else {
            return Ok(());
        };
        if self.requeue_if_early(TimerKind::Timer, name, timer.progress.next) {
            return Ok(());
        }
        let event = Event::Timer(Box::new(timer.definition.clone()));
        let rest = timer.definition.schedule.advance(timer.progress, self.shard.now());
        let mut changes = Changes::default();
        changes.timers.insert(name.to_owned(), rest.map(|progress| Timer { progress, ..timer }));
        self.apply(changes)?;

        self.run_turn(record, |turn| self.hosted.handler.run(instance, turn, event)).await?;
        Ok(())
    }

    async fn run_reminder(
        self: &Arc<Self>,
        record: &TurnRecord<'_>,
        name: &str,
    ) -> Result<(), ActorError> {
        self.load().await?;
        let Some(reminder) = self.state.lock().activation()?.reminders.get(name).cloned() else {
            return Ok(());
        };
        if self.requeue_if_early(TimerKind::Reminder, name, reminder.progress.next) {
            return Ok(());
        }
        let metrics = &self.shard.group.metrics;
        metrics
            .reminder_delay
            .record(self.shard.now().saturating_sub(reminder.progress.next) as f64 / 1000.0);
        let instance = self.instance(record).await?;
        // The hook may have deleted it. If it has only set it again, the run that was due still counts.
        if self.reminder_progress(name)?.is_none() {
            return Ok(());
        }
        let event = Event::Reminder(Box::new(reminder.clone()));
        let work = |turn: Turn| async move {
            let reply = self.hosted.handler.run(instance, turn.clone(), event).await?;
            self.advance_reminder(&turn, reminder)?;
            Ok(reply)
        };
        self.run_turn(record, work).await?;
        metrics.reminders_ok.increment(1);
        Ok(())
    }

    /// Adds to the changes of `turn` that `ran` has run. It does nothing if the activation hook, the
    /// handler or a turn inside it has set or deleted that reminder.
    fn advance_reminder(&self, turn: &Turn, ran: Reminder) -> Result<(), ActorError> {
        if self.reminder_progress(&ran.name)? != Some(ran.progress) {
            return Ok(());
        }
        let name = ran.name.clone();
        let rest = ran.schedule.advance(ran.progress, self.shard.now());
        let next = rest.map(|progress| Reminder { progress, ..ran });
        self.state.lock().changes(turn.id)?.reminders.entry(name).or_insert(next);
        Ok(())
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

    /// Puts a run that is not due yet back in the queue, and says whether it did.
    pub(super) fn requeue_if_early(&self, kind: TimerKind, name: &str, due: i64) -> bool {
        let is_early = due > self.shard.now();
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
