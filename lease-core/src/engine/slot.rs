//! What the engine knows of one lease instance.

use std::sync::Arc;

use super::deadline::Deadline;
use crate::backend::claim::Queued;
use crate::types::backoff::Backoff;
use crate::types::clock::Moment;
use crate::types::error::Error;
use crate::types::grant::{FencingToken, Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::mode::Mode;
use crate::types::names::{LeaseName, Note, OwnerName};
use crate::types::settings::{HeartbeatTimeout, TimeoutSettings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct SlotId(pub(super) u64);

pub(super) struct Slot {
    pub(super) name: LeaseName,
    pub(super) owner: OwnerName,
    pub(super) mode: Mode,
    pub(super) deadline: Arc<Deadline>,
    pub(super) state: State,
    /// The acquire under way. Calls on one instance take turns, so there is at most one.
    pub(super) caller: Option<Caller>,
    /// A wait is under way, so the slot's claims go through the lease's queue.
    pub(super) is_waiter: bool,
    /// When the state next needs a look: a grant's deadline, an entry's expiry, or a clean-up's next
    /// try.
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
    Claiming(SentClaim),
    /// In the lease's queue, with no claim under way.
    Queued(Entry),
    /// Granted, but the caller has not collected it: not renewed, and the check is still false.
    Offered(ActiveGrant),
    Held(ActiveGrant),
    Freeing(Box<CleanUp>),
}

#[derive(Clone, Copy)]
pub(super) struct SentClaim {
    pub(super) id: GrantId,
    pub(super) sent_at: Moment,
    /// False once the caller who asked has gone. A refusal is then too old for the next one.
    pub(super) for_caller: bool,
    /// The entry that earlier claims with this id have made.
    pub(super) entry: Option<Entry>,
    /// The next of this lease's joiners goes when this claim has been answered.
    pub(super) is_joining: bool,
}

impl SentClaim {
    /// Returns the grant that answers this claim.
    pub(super) fn granted(&self, token: FencingToken, counted_from: Moment) -> ActiveGrant {
        ActiveGrant {
            id: self.id,
            token,
            counted_from: counted_from.min(self.sent_at),
            is_evicted: false,
            is_provisional: false,
            has_stray_claim: self.has_stray_claim(),
        }
    }

    pub(super) fn has_stray_claim(&self) -> bool {
        self.entry.is_some_and(|entry| entry.has_stray_claim)
    }
}

/// An entry in a queue that the store confirmed.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) id: GrantId,
    pub(super) expires: Moment,
    /// A claim with this id went unanswered, and may still arrive.
    pub(super) has_stray_claim: bool,
}

/// A grant that the store confirmed.
#[derive(Clone, Copy)]
pub(super) struct ActiveGrant {
    pub(super) id: GrantId,
    pub(super) token: FencingToken,
    pub(super) counted_from: Moment,
    /// A heartbeat has found its placeholder. It is renewed no more.
    pub(super) is_evicted: bool,
    /// It was handed over, and has its entry's timeout until a heartbeat is confirmed.
    pub(super) is_provisional: bool,
    /// As in [`Entry`].
    pub(super) has_stray_claim: bool,
}

impl ActiveGrant {
    pub(super) fn timeout(&self, timeouts: &TimeoutSettings) -> HeartbeatTimeout {
        match self.is_provisional {
            true => HeartbeatTimeout::Finite(timeouts.entry_timeout()),
            false => timeouts.heartbeat_timeout(),
        }
    }

    pub(super) fn deadline(&self, timeouts: &TimeoutSettings) -> Moment {
        self.timeout(timeouts).deadline(self.counted_from)
    }
}

pub(super) enum Caller {
    Waiting(PendingAcquire),
    Refused(Box<Holder>),
    Queued(GrantId, Box<Queued>),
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
    /// The entry of a waiter who has given up.
    Entry(GrantId),
    /// The stray claim of a grant that is gone. `freed` is the answer for whoever released that.
    StrayClaim { id: GrantId, freed: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Until the slot's timer.
    Delayed,
    Queued,
    Sent,
}
