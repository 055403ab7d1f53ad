//! One actor in memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Host;
use super::agenda::{Alarm, AlarmKind};
use super::changes::{Changes, Timer};
use super::mailbox::Gate;
use crate::actor_type::Instance;
use crate::request::TurnId;
use crate::{ActorError, HostedType, Reminder};

pub(crate) struct Cell {
    pub(crate) host: Arc<Host>,
    pub(crate) id: Arc<str>,
    /// The index of its type.
    pub(super) kind: usize,
    /// Calls that are running or waiting. It changes only under the lock of the host's map.
    pub(super) visitors: AtomicUsize,
    pub(super) gate: Gate,
    pub(super) mind: Mutex<Mind>,
}

pub(super) struct Mind {
    pub(super) memory: Memory,
    /// Each but the first is a re-entrant one, inside the one before.
    pub(super) turns: Vec<OpenTurn>,
    /// When a scan first found that its last turn had ended. So a turn need not read the clock.
    pub(super) idle_since: Option<Instant>,
    /// Set while a task runs its alarms: those that have fallen due since.
    pub(super) alarms: Option<VecDeque<Alarm>>,
}

#[derive(Default)]
pub(super) enum Memory {
    #[default]
    Empty,
    /// A commit on this version was not answered, and may still arrive.
    InDoubt(u64),
    Loaded(Activation),
}

/// What has been committed, and what lives only as long as this copy of it.
#[derive(Default)]
pub(super) struct Activation {
    pub(super) version: u64,
    pub(super) values: BTreeMap<String, Arc<str>>,
    pub(super) reminders: BTreeMap<String, Reminder>,
    pub(super) timers: BTreeMap<String, Timer>,
    /// There is none until the actor's code is needed.
    pub(super) instance: Option<Instance>,
}

pub(super) struct OpenTurn {
    pub(super) id: TurnId,
    /// The turns that wait for this one.
    pub(super) chain: Vec<TurnId>,
    /// Where the calls of its own chain queue, if the type is re-entrant.
    pub(super) gate: Option<Gate>,
    /// `None` once the activation that it began on has been discarded.
    pub(super) changes: Option<Changes>,
    /// Its calls that have written, are in doubt, are under way or were given up on.
    pub(super) calls_that_may_commit: usize,
}

pub(super) fn discarded() -> ActorError {
    ActorError::Unavailable("the turn is over, or its activation has been discarded".to_owned())
}

impl Mind {
    pub(super) fn activation(&mut self) -> Result<&mut Activation, ActorError> {
        match &mut self.memory {
            Memory::Loaded(activation) => Ok(activation),
            Memory::Empty | Memory::InDoubt(_) => Err(discarded()),
        }
    }

    fn changes(&mut self, turn: TurnId) -> Result<&mut Changes, ActorError> {
        self.open_turn(turn).and_then(|open| open.changes.as_mut()).ok_or_else(discarded)
    }

    fn open_turn(&mut self, turn: TurnId) -> Option<&mut OpenTurn> {
        self.turns.iter_mut().find(|open| open.id == turn)
    }
}

impl Cell {
    pub(crate) fn hosted(&self) -> &HostedType {
        &self.host.group.types[self.kind]
    }

    pub(crate) fn read(&self, turn: TurnId, key: &str) -> Result<Option<Arc<str>>, ActorError> {
        let mut mind = self.mind.lock();
        match mind.changes(turn)?.values.get(key) {
            Some(own) => Ok(own.clone()),
            None => Ok(mind.activation()?.values.get(key).cloned()),
        }
    }

    pub(crate) fn change(
        &self,
        turn: TurnId,
        change: impl FnOnce(&mut Changes) -> Result<(), ActorError>,
    ) -> Result<(), ActorError> {
        change(self.mind.lock().changes(turn)?)
    }

    /// Counts a call that `turn` makes, and returns its chain.
    pub(crate) fn begin_call(&self, turn: TurnId) -> Result<Vec<TurnId>, ActorError> {
        let mut mind = self.mind.lock();
        let open = mind.open_turn(turn).ok_or_else(discarded)?;
        open.calls_that_may_commit += 1;
        Ok([&open.chain[..], &[turn]].concat())
    }

    /// Stops counting a call of `turn`, because it is known to have written nothing.
    pub(crate) fn end_call_without_write(&self, turn: TurnId) {
        if let Some(open) = self.mind.lock().open_turn(turn) {
            open.calls_that_may_commit -= 1;
        }
    }

    /// Ends the activation, with no hook. Turns that are open on it cannot commit.
    pub(super) fn discard(&self) {
        self.replace(Memory::Empty);
    }

    pub(super) fn replace(&self, memory: Memory) {
        let mut mind = self.mind.lock();
        if matches!(mind.memory, Memory::Loaded(_)) {
            let old = std::mem::replace(&mut mind.memory, memory);
            mind.turns.iter_mut().for_each(|open| open.changes = None);
            // The user's value is dropped outside the lock.
            drop(mind);
            if let Memory::Loaded(Activation { timers, .. }) = &old {
                for (name, timer) in timers {
                    self.host.agenda.remove(&self.alarm(
                        AlarmKind::Timer,
                        name,
                        timer.progress.next,
                    ));
                }
            }
        }
    }

    pub(super) fn alarm(&self, what: AlarmKind, name: &str, due: i64) -> Alarm {
        Alarm {
            due,
            kind: self.kind,
            id: Arc::clone(&self.id),
            what,
            name: name.to_owned(),
            failures: 0,
        }
    }
}
