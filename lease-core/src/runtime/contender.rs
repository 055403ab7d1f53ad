//! What the two kinds of instance have in common.

use std::sync::Arc;

use super::guard_state::GuardState;
use crate::backend::claim::Queued;
use crate::types::grant::GrantId;
use crate::types::holder::Holder;
use crate::types::settings::LeaseSettings;

/// An instance, as seen by what does its work. That keeps it alive while it has no handle.
pub(super) trait Contender: Send + Sync {
    fn settings(&self) -> &LeaseSettings;

    /// Says whether there is a guard, or a caller who is waiting for one.
    fn has_guard(&self) -> bool;
}

/// The answer to one acquire.
pub(crate) enum Attempt {
    Held(Arc<GuardState>),
    /// By this holder, if the lease class can tell.
    Taken(Option<Box<Holder>>),
    /// The instance has an entry with this id in the lease's queue.
    Queued(GrantId, Box<Queued>),
}
