//! What goes in and out of the engine.

use std::sync::Arc;
use std::time::Duration;

use super::heartbeats::HeartbeatId;
use super::slot::SlotId;
use crate::backend::claim::{Claim, Claimed, Queued, Renewal};
use crate::types::clock::Moment;
use crate::types::error::{Error, LossCause, Result};
use crate::types::grant::{Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::names::LeaseName;

/// A call to make on the store. Each must come back as exactly one [`Reply`].
#[derive(Clone, Debug)]
pub(crate) enum Request {
    Claim(SlotId, Claim),
    Release(SlotId, Grant),
    Abandon(SlotId, LeaseName, GrantId),
    Leave(SlotId, LeaseName, GrantId),
    Renew(HeartbeatId, Arc<[Grant]>, Moment),
    /// Claims and releases, each for another lease.
    Batch(Vec<Request>),
}

#[derive(Debug)]
pub(crate) enum Reply {
    Claim(SlotId, Result<Claimed>),
    /// To a claim that had this answer, but must be undone for this reason.
    Unusable(SlotId, Claimed, Error),
    /// To a release, an abandon or a leave: whether it freed a grant.
    CleanUp(SlotId, Result<bool>),
    Renew(HeartbeatId, Result<Vec<Renewal>>),
    /// One for each request of a batch, in its order.
    Batch(Vec<Reply>),
}

impl Reply {
    /// Says whether the store has answered a claim or a clean-up, so that the next in line can go.
    pub(crate) fn makes_room(&self) -> bool {
        match self {
            Self::Batch(replies) => replies.iter().any(Self::makes_room),
            _ => matches!(self, Self::Claim(_, Ok(_)) | Self::CleanUp(_, Ok(_))),
        }
    }

    /// Returns the replies in a batch, or else this one.
    pub(crate) fn parts(&self) -> &[Self] {
        match self {
            Self::Batch(replies) => replies,
            _ => std::slice::from_ref(self),
        }
    }

    /// Does [`parts`](Self::parts) for a caller who changes them.
    pub(crate) fn parts_mut(&mut self) -> &mut [Self] {
        match self {
            Self::Batch(replies) => replies,
            _ => std::slice::from_mut(self),
        }
    }
}

impl Request {
    /// Returns the reply that stands in for the store's when none came.
    pub(crate) fn failed(&self, error: Error) -> Reply {
        match self {
            Self::Claim(slot, _) => Reply::Claim(*slot, Err(error)),
            Self::Release(slot, _) | Self::Abandon(slot, ..) | Self::Leave(slot, ..) => {
                Reply::CleanUp(*slot, Err(error))
            }
            Self::Renew(beat, ..) => Reply::Renew(*beat, Err(error)),
            Self::Batch(requests) => {
                Reply::Batch(requests.iter().map(|request| request.failed(error.clone())).collect())
            }
        }
    }

    /// Returns the requests in a batch, or else this one.
    pub(crate) fn parts(&self) -> &[Self] {
        match self {
            Self::Batch(requests) => requests,
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns how much of users' text a claim or a release has.
    pub(super) fn text_bytes(&self) -> usize {
        match self {
            Self::Claim(_, Claim { name, owner, note, .. }) => {
                let note = note.as_ref().map_or(0, |note| note.as_str().len());
                name.as_str().len() + owner.as_str().len() + note
            }
            Self::Release(_, grant) => grant.name.as_str().len(),
            _ => 0,
        }
    }
}

/// Something that the engine's users must hear of.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// The slot's acquire has an outcome to collect.
    Answered(SlotId),
    /// The grant's deadline moved on.
    Extended(SlotId),
    /// The grant was evicted, and its deadline is now no more than `stop-grace` away.
    Evicted(SlotId),
    /// The grant is over. Exactly one follows each collected grant.
    Ended(SlotId, LossCause),
    /// Nothing of the slot's is in doubt any more. `freed` says that a release freed its grant.
    Settled { slot: SlotId, freed: bool },
    /// The slot's clean-up has met its first error that is not transient. It is still tried again.
    CannotFree(SlotId),
    /// The slot has no grant, no caller and nothing to clean up.
    Idle(SlotId),
    /// A heartbeat has waited this long for its answer, and is being sent again.
    Unanswered(Duration),
}

/// How an acquire ended.
#[derive(Debug)]
pub(crate) enum Outcome {
    Held {
        grant: Grant,
        is_provisional: bool,
    },
    Taken(Box<Holder>),
    /// The slot has an entry with this id in the lease's queue.
    Queued(GrantId, Box<Queued>),
    Failed(Error),
}

/// What a release has to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Releasing {
    /// There was nothing to free.
    Nothing,
    /// The grant was lost before. Its record is being removed, and [`Event::Settled`] will follow.
    Leftover,
    /// The answer comes with [`Event::Settled`].
    Pending,
}
