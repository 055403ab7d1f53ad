//! The claims and clean-ups that wait for room at the store.
//!
//! Those that can share a request go in batches. A batch takes whatever has gathered while the
//! earlier ones were under way, so no timer is needed, and a lone caller waits for nothing.

use std::collections::{HashMap, VecDeque, hash_map};

use super::slot::SlotId;
use crate::types::names::LeaseName;

/// With two, one is at the store while the callers of the other make their next calls.
const MAX_BATCHES: usize = 2;

/// A slot that was ready to claim when it joined the backlog. It is looked at again on its turn.
pub(super) struct Claimant {
    pub(super) slot: SlotId,
    /// The lease, if other joiners of its queue wait for this one.
    pub(super) joins: Option<LeaseName>,
}

/// Slots in the order in which they are to send. Clean-ups go first.
#[derive(Default)]
pub(super) struct Lane {
    pub(super) clean_ups: VecDeque<SlotId>,
    pub(super) claims: VecDeque<Claimant>,
    /// How many of its requests are at the store.
    pub(super) in_flight: usize,
}

impl Lane {
    fn is_empty(&self) -> bool {
        self.clean_ups.is_empty() && self.claims.is_empty()
    }
}

pub(super) struct Backlog {
    /// For what has a request of its own.
    pub(super) single: Lane,
    pub(super) batched: Lane,
    max_singles: usize,
    pub(super) max_batch: usize,
    /// A batch has been announced, and has yet to be taken.
    is_batch_announced: bool,
    /// For each lease whose queue a slot is joining, the slots that came later. They join one at a
    /// time, so that the store sees them in their order.
    joiners: HashMap<LeaseName, VecDeque<SlotId>>,
    later_joiners: usize,
}

impl Backlog {
    pub(super) fn new(max_singles: usize) -> Self {
        Self {
            single: Lane::default(),
            batched: Lane::default(),
            max_singles,
            max_batch: 1,
            is_batch_announced: false,
            joiners: HashMap::new(),
            later_joiners: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.single.is_empty() && self.batched.is_empty() && self.later_joiners == 0
    }

    pub(super) fn has_room_for_a_single(&self) -> bool {
        self.single.in_flight < self.max_singles
    }

    /// Returns the lane for releases and first claims.
    pub(super) fn usual_lane(&mut self) -> &mut Lane {
        if self.max_batch > 1 { &mut self.batched } else { &mut self.single }
    }

    pub(super) fn add_joiner(&mut self, name: &LeaseName, slot: SlotId) {
        match self.joiners.entry(name.clone()) {
            hash_map::Entry::Occupied(mut later) => {
                later.get_mut().push_back(slot);
                self.later_joiners += 1;
            }
            hash_map::Entry::Vacant(none) => {
                none.insert(VecDeque::new());
                self.usual_lane().claims.push_back(Claimant { slot, joins: Some(name.clone()) });
            }
        }
    }

    /// Lets the next joiner of a lease's queue go.
    pub(super) fn joined(&mut self, name: &LeaseName) {
        let Some((name, mut later)) = self.joiners.remove_entry(name) else { return };
        let Some(slot) = later.pop_front() else { return };
        self.later_joiners -= 1;
        self.usual_lane().claims.push_back(Claimant { slot, joins: Some(name.clone()) });
        self.joiners.insert(name, later);
    }

    /// Says, once for each batch, that one can be taken.
    pub(super) fn announce_batch(&mut self) -> bool {
        let has_room = !self.is_batch_announced && self.batched.in_flight < MAX_BATCHES;
        let is_due = has_room && !self.batched.is_empty();
        self.is_batch_announced |= is_due;
        is_due
    }

    pub(super) fn end_announcement(&mut self) {
        self.is_batch_announced = false;
    }
}
