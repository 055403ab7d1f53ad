//! Running timers and reminders.

use std::sync::Arc;

use super::Host;
use super::agenda::{Alarm, AlarmKind};
use super::cell::Cell;
use super::changes::{Changes, Timer};
use super::mailbox::Visit;
use crate::schedule::now;
use crate::{ActorError, Reminder, Turn};

impl Host {
    pub(super) async fn ring_alarms(self: &Arc<Self>) {
        loop {
            let alarm = self.agenda.next().await;
            let visit = self.visit(alarm.kind, &alarm.id);
            self.in_background(ring(visit, alarm)).await;
        }
    }

    /// Waits for room, and starts a turn that no caller waits for.
    pub(super) async fn in_background(&self, turn: impl Future<Output = ()> + Send + 'static) {
        let room = Arc::clone(&self.group.background).acquire_owned().await;
        self.job.spawn(self.background.track_future(async move {
            turn.await;
            drop(room);
        }));
    }
}

async fn ring(visit: Visit, alarm: Alarm) {
    let (cell, mut retry_from) = (&visit.0, alarm.due);
    let result = match visit.enter(&[]).await {
        Ok(_its_turn) if alarm.what == AlarmKind::Timer => {
            if let Err(error) = cell.run_timer(&alarm.name).await {
                tracing::warn!(
                    "the timer {:?} of {} {:?} failed: {error}",
                    alarm.name,
                    cell.hosted().name,
                    cell.id
                );
            }
            return;
        }
        Ok(_its_turn) => cell.run_reminder(&alarm.name, &mut retry_from).await,
        Err(error) => Err(error),
    };
    if let Err(error) = result {
        // The longer it has been failing, the longer the wait.
        let wait = (now().saturating_sub(retry_from) / 2).clamp(1000, 60_000);
        tracing::warn!(
            "{:?} of {} {:?} is put off for {wait}ms: {error}",
            alarm.name,
            cell.hosted().name,
            cell.id
        );
        cell.host.agenda.add(Alarm { due: now() + wait, ..alarm });
    }
}

impl Cell {
    /// `due` is set to the time at which it first fell due.
    async fn run_reminder(self: &Arc<Self>, name: &str, due: &mut i64) -> Result<(), ActorError> {
        self.load().await?;
        if self.due_reminder(name)?.is_none() {
            return Ok(());
        }
        let instance = self.instance(&[]).await?;
        // The hook may have changed it.
        let Some(reminder) = self.due_reminder(name)? else { return Ok(()) };
        *due = reminder.progress.next;
        let Some(remind) = &self.hosted().remind else {
            return Err(ActorError::Invalid("its type takes no reminders".to_owned()));
        };
        let work = |turn: Turn| async move {
            let (id, ran) = (turn.id, reminder.clone());
            let reply = remind(instance, turn, reminder).await?;
            // Unless the handler, or a turn inside it, has set or deleted it.
            let stored = self.mind.lock().activation()?.reminders.get(name).map(|it| it.progress);
            let rest = ran.schedule.advance(ran.progress, now());
            if stored == Some(ran.progress) {
                self.change(id, |changes| {
                    changes
                        .reminders
                        .entry(name.to_owned())
                        .or_insert(rest.map(|progress| Reminder { progress, ..ran }));
                    Ok(())
                })?;
            }
            Ok(reply)
        };
        self.turn(Vec::new(), work).await.map(drop)
    }

    /// One that is not due yet gets its alarm back.
    fn due_reminder(&self, name: &str) -> Result<Option<Reminder>, ActorError> {
        let reminder = self.mind.lock().activation()?.reminders.get(name).cloned();
        Ok(reminder.filter(|it| self.is_due(AlarmKind::Reminder, name, it.progress.next)))
    }

    fn is_due(&self, what: AlarmKind, name: &str, due: i64) -> bool {
        let is_due = due <= now();
        if !is_due {
            self.host.agenda.add(self.alarm(what, name, due));
        }
        is_due
    }

    /// A run that fails is not made again.
    async fn run_timer(self: &Arc<Self>, name: &str) -> Result<(), ActorError> {
        let found = self
            .mind
            .lock()
            .activation()
            .ok()
            .and_then(|it| it.timers.get(name).cloned().zip(it.instance.clone()));
        let found =
            found.filter(|(timer, _)| self.is_due(AlarmKind::Timer, name, timer.progress.next));
        let Some((timer, instance)) = found else { return Ok(()) };
        let (callback, rest) =
            (timer.callback.clone(), timer.schedule.advance(timer.progress, now()));
        let timers = [(name.to_owned(), rest.map(|progress| Timer { progress, ..timer }))].into();
        self.apply(Changes { timers, ..Changes::default() })?;
        let method = &self.hosted().methods[&*callback.method];
        self.turn(Vec::new(), |turn| method(instance, turn, callback.argument)).await.map(drop)
    }
}
