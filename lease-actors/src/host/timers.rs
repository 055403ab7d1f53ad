//! Runs timers and reminders when they fall due.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use lease_cluster::internal::BackgroundTasks;

use super::activation::Timer;
use super::cell::ActorCell;
use super::changes::Changes;
use super::expiry::CLEANUP;
use super::observe::TurnRecord;
use super::registry::Registry;
use super::timer_queue::{DueTimer, TimerKind};
use crate::error::ActorError;
use crate::handler::Event;
use crate::request::{Caller, NewTimer};

const FIRST_RETRY: Duration = Duration::from_secs(1);

/// The wait doubles with each failure, up to 64s.
const MAX_DOUBLINGS: usize = 6;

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
    let doublings = earlier_failures.min(MAX_DOUBLINGS) as u32;
    FIRST_RETRY * 2_u32.pow(doublings)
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
                TimerKind::Reminder => self.run_reminder(&record, &timer.name).await,
            }
        };
        let result = self.observe(&record, pin!(turn)).await;
        // A timer's run that fails is not made again.
        if has_started && timer.kind == TimerKind::Timer { Ok(()) } else { result }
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
        let Some(timer) = self.advance_timer(name).await? else { return Ok(()) };
        let idle_since = self.state.lock().idle_since;
        let instance = self.instance(record).await?;
        let event = Event::Timer { name: name.to_owned(), timer: Box::new(timer) };
        let reply =
            self.run_turn(record, |turn| self.hosted.handler.run(instance, turn, event)).await;
        // In Dapr, a timer does not keep its actor active.
        if self.is_external() {
            self.state.lock().idle_since = idle_since;
        }
        reply.map(drop)
    }

    /// Moves a timer on to its next run, and returns it, if it is due.
    async fn advance_timer(&self, name: &str) -> Result<Option<NewTimer>, ActorError> {
        // An application could otherwise delete it between the read and the change.
        let _store = self.lock_store().await;
        let timer = self.state.lock().activation().ok().and_then(|it| it.timers.get(name).cloned());
        let Some(timer) = timer else { return Ok(None) };
        if self.requeue_if_early(TimerKind::Timer, name, timer.progress.next) {
            return Ok(None);
        }
        let definition = timer.definition.clone();
        let rest = definition.schedule.advance(timer.progress, self.shard.now());
        let mut changes = Changes::default();
        changes.timers.insert(name.to_owned(), rest.map(|progress| Timer { progress, ..timer }));
        self.apply(changes)?;
        Ok(Some(definition))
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
