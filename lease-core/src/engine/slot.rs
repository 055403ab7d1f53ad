//! What the engine knows of one lease instance.

use std::sync::Arc;

use super::deadline::Deadline;
use crate::types::backoff::Backoff;
use crate::types::clock::Moment;
use crate::types::error::Error;
use crate::types::grant::{FencingToken, Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::names::{LeaseName, Note, OwnerName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct SlotId(pub(super) u64);

pub(super) struct Slot {
    pub(super) name: LeaseName,
    pub(super) owner: OwnerName,
    pub(super) deadline: Arc<Deadline>,
    pub(super) state: State,
    /// The acquire under way. Calls on one instance take turns, so there is at most one.
    pub(super) caller: Option<Caller>,
    /// When the state next needs a look: a grant's deadline, or a clean-up's next try.
    pub(super) timer: Option<Moment>,
    pub(super) has_held: bool,
}

impl Slot {
    pub(super) fn grant(&self, active: &ActiveGrant) -> Grant {
        Grant { name: self.name.clone(), id: active.id, token: active.token }
    }

    pub(super) fn is_wanted(&self) -> bool {
        matches!(self.caller, Some(Caller::Waiting(_)))
    }
}

/// A slot has one id in play at a time, and takes a new one only from `Idle`. So whatever it may
/// have in the store is always named by its state, and cannot be forgotten.
pub(super) enum State {
    Idle,
    Claiming {
        id: GrantId,
        sent_at: Moment,
        /// False once the caller who asked has gone. A refusal is then too old for the next one.
        for_caller: bool,
    },
    /// Granted, but the caller has not collected it: not renewed, and the check is still false.
    Offered(ActiveGrant),
    Held(ActiveGrant),
    Freeing(Box<CleanUp>),
}

/// A grant that the store confirmed.
#[derive(Clone, Copy)]
pub(super) struct ActiveGrant {
    pub(super) id: GrantId,
    pub(super) token: FencingToken,
    pub(super) counted_from: Moment,
    /// A heartbeat has found its placeholder. It is renewed no more.
    pub(super) is_evicted: bool,
}

pub(super) enum Caller {
    Waiting(PendingAcquire),
    Refused(Box<Holder>),
    Failed(Error),
}

pub(super) struct PendingAcquire {
    pub(super) note: Option<Note>,
    /// The grant of this owner's earlier process, as the last claim found it.
    pub(super) replaces: Option<GrantId>,
    /// One failure is forgiven, so that a dead connection or endpoint does not reach the caller.
    pub(super) has_failed: bool,
}

pub(super) struct CleanUp {
    pub(super) target: Target,
    pub(super) step: Step,
    pub(super) backoff: Backoff,
    pub(super) last_error: Option<Error>,
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// A grant that its holder gave up.
    Released(ActiveGrant),
    /// A grant that was lost, or that nobody collected.
    Leftover(ActiveGrant),
    /// A claim whose answer never came.
    InDoubt(GrantId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Until the slot's timer.
    Delayed,
    Queued,
    Sent,
}
