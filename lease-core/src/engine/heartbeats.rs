//! Which grants are renewed when, and in which batch.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::slot::SlotId;
use crate::types::clock::Moment;
use crate::types::grant::Grant;
use crate::types::settings::TimeoutSettings;

/// Heartbeats have this allowance to themselves, so no flood of claims can hold one back.
const MAX_AWAITED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HeartbeatId(u64);

/// One renewal request.
pub(super) struct Heartbeat {
    pub(super) sent_at: Moment,
    pub(super) slots: Vec<SlotId>,
    pub(super) grants: Arc<[Grant]>,
}

/// Every held grant is either due at some time, or part of an awaited beat.
pub(super) struct Heartbeats {
    batch: usize,
    /// How long a beat is awaited before its grants are sent again.
    resend_after: Duration,
    queue: BTreeSet<(Moment, SlotId)>,
    due: HashMap<SlotId, Moment>,
    /// The provisional grants that are due, or have been. Each comes at a time of its own, and must
    /// not bring on a heartbeat of all the others.
    alone: HashSet<SlotId>,
    /// The grants that are not exclusive. Each takes several requests, so none is ever in a batch.
    unbatched: HashSet<SlotId>,
    /// Oldest first.
    awaited: BTreeMap<HeartbeatId, Heartbeat>,
    /// Beats that have gone unanswered for too long. They are not cancelled: on a slow link theirs may be the
    /// only answer that comes in time.
    overdue: BTreeMap<HeartbeatId, Heartbeat>,
    next_id: u64,
}

impl Heartbeats {
    pub(super) fn new(timeouts: &TimeoutSettings, batch: usize) -> Self {
        Self {
            batch,
            resend_after: (timeouts.heartbeat_window() / 3)
                .max(Duration::from_millis(1))
                .min(timeouts.operation_timeout()),
            queue: BTreeSet::new(),
            due: HashMap::new(),
            alone: HashSet::new(),
            unbatched: HashSet::new(),
            awaited: BTreeMap::new(),
            overdue: BTreeMap::new(),
            next_id: 0,
        }
    }

    /// Returns how long to wait after a beat that failed outright.
    pub(super) fn retry_delay(&self) -> Duration {
        self.resend_after / 4
    }

    /// Grants that are renewed one by one keep their phase. So in a crowd each starts at another point
    /// of the interval, or a burst of acquires would come back as a burst of heartbeats for ever.
    pub(super) fn first_delay(&self, slot: SlotId, interval: Duration) -> Duration {
        let is_batched = self.batch > 1 && !self.unbatched.contains(&slot);
        if is_batched || self.due.len() < MAX_AWAITED {
            return interval;
        }
        // Multiples of the golden ratio fill a circle evenly.
        let turn = (slot.0 as u32).wrapping_mul(0x9e37_79b9);
        interval.mul_f64(f64::from(turn) / f64::from(u32::MAX))
    }

    /// Keeps a grant out of every batch, until it is cancelled.
    pub(super) fn never_batch(&mut self, slot: SlotId) {
        self.unbatched.insert(slot);
    }

    pub(super) fn schedule(&mut self, slot: SlotId, at: Moment) {
        if let Some(old) = self.due.insert(slot, at) {
            self.queue.remove(&(old, slot));
        }
        self.queue.insert((at, slot));
    }

    /// Schedules the heartbeat of a provisional grant, and says whether an earlier one has failed to
    /// confirm it.
    pub(super) fn schedule_alone(&mut self, slot: SlotId, at: Moment) -> bool {
        self.schedule(slot, at);
        !self.alone.insert(slot)
    }

    pub(super) fn confirmed(&mut self, slot: SlotId) {
        self.alone.remove(&slot);
    }

    pub(super) fn cancel(&mut self, slot: SlotId) {
        self.unbatched.remove(&slot);
        self.alone.remove(&slot);
        if let Some(old) = self.due.remove(&slot) {
            self.queue.remove(&(old, slot));
        }
    }

    /// Takes the next batch. Once any grant is due, it takes the next ones along until the batch is
    /// full. From then on they fall due together.
    pub(super) fn take_batch(&mut self, now: Moment) -> Option<Vec<SlotId>> {
        self.next_due().filter(|due| *due <= now)?;
        let (_, first) = self.queue.pop_first()?;
        let is_single = self.alone.contains(&first) || self.unbatched.contains(&first);
        let room = if is_single { 0 } else { self.batch - 1 };
        let others = self.queue.extract_if(.., |(_, slot)| !self.unbatched.contains(slot));
        let others = others.take(room).map(|(_, slot)| slot);
        let slots: Vec<_> = std::iter::once(first).chain(others).collect();
        for slot in &slots {
            self.due.remove(slot);
        }
        Some(slots)
    }

    pub(super) fn sent(&mut self, beat: Heartbeat) -> HeartbeatId {
        self.next_id += 1;
        let id = HeartbeatId(self.next_id);
        self.awaited.insert(id, beat);
        id
    }

    /// Returns the beat that a reply belongs to, and whether it was still awaited.
    pub(super) fn answered(&mut self, id: HeartbeatId) -> Option<(Heartbeat, bool)> {
        let awaited = self.awaited.remove(&id).map(|beat| (beat, true));
        awaited.or_else(|| self.overdue.remove(&id).map(|beat| (beat, false)))
    }

    /// Returns a beat that has just become overdue. The caller schedules its grants again.
    pub(super) fn next_overdue(&mut self, now: Moment) -> Option<&Heartbeat> {
        self.resend_at().filter(|end| *end <= now)?;
        let (id, beat) = self.awaited.pop_first()?;
        Some(self.overdue.entry(id).or_insert(beat))
    }

    pub(super) fn next_wake(&self) -> Option<Moment> {
        self.next_due().into_iter().chain(self.resend_at()).min()
    }

    fn next_due(&self) -> Option<Moment> {
        self.queue.first().map(|(due, _)| *due).filter(|_| self.awaited.len() < MAX_AWAITED)
    }

    fn resend_at(&self) -> Option<Moment> {
        self.awaited.first_key_value().map(|(_, beat)| beat.sent_at + self.resend_after)
    }
}
