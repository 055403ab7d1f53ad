//! The part of an actor that changes, behind its lock.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::activation::Activation;
use super::changes::Changes;
use super::timer_queue::DueTimer;
use crate::error::ActorError;
use crate::handler::Instance;
use crate::request::{Caller, TurnId};

/// A fair lock, as a semaphore with one permit. That of a re-entrant turn is closed when it ends.
pub(super) type TurnLock = Arc<Semaphore>;

pub(super) fn new_turn_lock() -> TurnLock {
    Arc::new(Semaphore::new(1))
}

#[derive(Default)]
pub(super) struct ActorState {
    pub(super) cached: CachedState,
    /// The open turns. Each but the first is a re-entrant one, inside the one before.
    pub(super) turns: Vec<OpenTurn>,
    /// When a scan first found that the last turn had ended. So a turn need not read the clock.
    pub(super) idle_since: Option<Instant>,
    /// While a task runs this actor's timers: those that have fallen due since it started.
    pub(super) due_timers: Option<VecDeque<DueTimer>>,
}

/// What this node knows of the actor's stored state.
#[derive(Default)]
pub(super) enum CachedState {
    #[default]
    Empty,
    /// A commit on this version was not answered, and may still arrive.
    InDoubt(u64),
    Loaded(Activation),
}

pub(super) struct OpenTurn {
    pub(super) id: TurnId,
    pub(super) caller: Caller,
    /// Where the calls of its own chain queue, if the type is re-entrant.
    pub(super) inner_lock: Option<TurnLock>,
    /// `None` once the activation that it began on has been discarded.
    pub(super) changes: Option<Changes>,
    /// Its calls that have written, are in doubt, are under way or were given up on.
    pub(super) calls_that_may_commit: usize,
}

impl OpenTurn {
    /// Says whether this turn is waiting for the call of `caller`.
    pub(super) fn waits_for(&self, caller: &Caller) -> bool {
        let own_chain = &self.caller.reentrancy_id;
        caller.chain.contains(&self.id) || own_chain.is_some() && *own_chain == caller.reentrancy_id
    }
}

/// Returns the error for a turn that can no longer act.
pub(super) fn discarded() -> ActorError {
    ActorError::Unavailable("the turn is over, or its activation has been discarded".to_owned())
}

impl ActorState {
    pub(super) fn activation(&mut self) -> Result<&mut Activation, ActorError> {
        match &mut self.cached {
            CachedState::Loaded(activation) => Ok(activation),
            CachedState::Empty | CachedState::InDoubt(_) => Err(discarded()),
        }
    }

    /// Returns the user's value, if the actor is active.
    pub(super) fn instance(&mut self) -> Option<Instance> {
        self.activation().ok()?.instance.clone()
    }

    pub(super) fn is_active(&mut self) -> bool {
        self.activation().is_ok_and(|activation| activation.instance.is_some())
    }

    /// Has the external instance replaced before the next turn.
    pub(super) fn mark_instance_stale(&mut self) {
        if let Ok(activation) = self.activation() {
            activation.is_instance_stale = activation.instance.is_some();
        }
    }

    /// Takes the instance out of its activation, if it is stale and no turn is using it.
    pub(super) fn take_stale_instance(&mut self) -> Option<Instance> {
        let is_in_use = !self.turns.is_empty();
        let activation = self.activation().ok().filter(|it| it.is_instance_stale && !is_in_use)?;
        activation.is_instance_stale = false;
        activation.instance.take()
    }

    pub(super) fn changes(&mut self, turn: TurnId) -> Result<&mut Changes, ActorError> {
        self.open_turn(turn).and_then(|open| open.changes.as_mut()).ok_or_else(discarded)
    }

    pub(super) fn open_turn(&mut self, turn: TurnId) -> Option<&mut OpenTurn> {
        self.turns.iter_mut().find(|open| open.id == turn)
    }
}
