//! Running timers and reminders.

use std::sync::Arc;

use lease_cluster::layer::Errands;

use super::Host;
use super::agenda::{Alarm, AlarmKind};
use super::cell::Cell;
use super::changes::{Changes, Timer};
use super::mailbox::Visit;
use crate::schedule::now;
use crate::{ActorError, Reminder, Turn};

impl Host {
    pub(super) async fn ring_alarms(self: &Arc<Self>, errands: &Errands) {
        loop {
            let alarm = self.agenda.next().await;
            let visit = self.visit(alarm.kind, &alarm.id);
            // An actor with many alarms must not take the room of all the others.
            if let Some(waiting) = &mut visit.0.mind.lock().alarms {
                waiting.push_back(alarm);
                continue;
            }
            visit.0.mind.lock().alarms = Some([alarm].into());
            let room = Arc::clone(&self.group.ringing).acquire_owned().await;
            errands.spawn(async move {
                while let Some(alarm) = visit.0.next_alarm() {
                    ring(&visit, alarm).await;
                }
                drop(room);
            });
        }
    }
}

async fn ring(visit: &Visit, alarm: Alarm) {
    let (cell, name) = (&visit.0, &alarm.name);
    let result = match visit.enter(&[]).await {
        Ok(_its_turn) if alarm.what == AlarmKind::Timer => {
            if let Err(error) = cell.run_timer(name).await {
                tracing::warn!(
                    "the timer {name:?} of {} {:?} failed: {error}",
                    cell.hosted().name,
                    cell.id
                );
            }
            return;
        }
        Ok(_its_turn) => match cell.run_reminder(name).await {
            Err(error) => cell.give_up_if_expired(name).await.and(Err(error)),
            Ok(()) => Ok(()),
        },
        Err(error) => Err(error),
    };
    if let Err(error) = result {
        let (seconds, failures) = (1 << alarm.failures, (alarm.failures + 1).min(6));
        tracing::warn!(
            "{name:?} of {} {:?} is put off for {seconds}s: {error}",
            cell.hosted().name,
            cell.id
        );
        cell.host.agenda.add(Alarm { due: now() + seconds * 1000, failures, ..alarm });
    }
}

impl Cell {
    /// In a handover the rest are left to the next host.
    fn next_alarm(&self) -> Option<Alarm> {
        let alarms = &mut self.mind.lock().alarms;
        let next = alarms.as_mut()?.pop_front().filter(|_| !self.host.job.is_stopping());
        alarms.take_if(|_| next.is_none());
        next
    }

    async fn run_reminder(self: &Arc<Self>, name: &str) -> Result<(), ActorError> {
        self.load().await?;
        let Some(reminder) = self.due_reminder(name)? else { return Ok(()) };
        let instance = self.instance(&[]).await?;
        let stored =
            || self.mind.lock().activation().map(|it| it.reminders.get(name).map(|it| it.progress));
        // The hook may have deleted it. If it has only set it again, the run that was due is still owed.
        if stored()?.is_none() {
            return Ok(());
        }
        let Some(remind) = &self.hosted().remind else {
            return Err(ActorError::Invalid("its type takes no reminders".to_owned()));
        };
        let work = |turn: Turn| async move {
            let (id, ran) = (turn.id, reminder.clone());
            let reply = remind(instance, turn, reminder).await?;
            // Unless the hook, the handler, or a turn inside it, has set or deleted it.
            if stored()? == Some(ran.progress) {
                let rest = ran.schedule.advance(ran.progress, now());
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

    async fn give_up_if_expired(&self, name: &str) -> Result<(), ActorError> {
        self.load().await?;
        let ends =
            self.mind.lock().activation()?.reminders.get(name).and_then(|it| it.progress.ends);
        if ends.is_some_and(|ends| ends <= now()) {
            let reminders = [(name.to_owned(), None)].into();
            self.commit(Changes { reminders, ..Changes::default() }).await?;
        }
        Ok(())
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
