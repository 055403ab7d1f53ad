//! Making a batch of what is in the backlog.

use std::collections::HashSet;

use super::Engine;
use super::messages::Request;
use super::slot::SlotId;
use crate::types::clock::Moment;
use crate::types::names::LeaseName;

/// A batch ends once its names, owners and notes have this many bytes. Escaped, and written twice,
/// they then still fit one request of any store.
const MAX_BYTES: usize = 32 * 1024;

/// A batch that is being filled.
struct Filling {
    requests: Vec<Request>,
    names: HashSet<LeaseName>,
    bytes: usize,
    /// How many more slots may be looked at.
    room: usize,
}

impl Filling {
    fn has_room(&self) -> bool {
        self.room > 0 && self.bytes < MAX_BYTES
    }

    fn add(&mut self, request: Option<Request>) {
        self.bytes += request.as_ref().map_or(0, Request::text_bytes);
        self.requests.extend(request);
    }
}

impl Engine {
    /// Says, once for each batch, that one is ready. Call [`take_batch`](Self::take_batch) soon
    /// afterwards. Calls that are made in between still get into that batch.
    pub(crate) fn poll_batch(&mut self) -> bool {
        self.backlog.announce_batch()
    }

    /// Returns the batch that was announced, unless all its callers have gone.
    pub(crate) fn take_batch(&mut self, now: Moment) -> Option<Request> {
        self.backlog.end_announcement();
        let lane = &self.backlog.batched;
        let expected = (lane.clean_ups.len() + lane.claims.len()).min(self.backlog.max_batch);
        let mut batch = Filling {
            requests: Vec::with_capacity(expected),
            names: HashSet::with_capacity(expected),
            bytes: 0,
            room: self.backlog.max_batch,
        };
        self.add_releases(&mut batch);
        self.add_claims(&mut batch, now);
        if batch.requests.is_empty() {
            return None;
        }
        self.backlog.batched.in_flight += 1;
        Some(Request::Batch(batch.requests))
    }

    /// Forgets a batch that was announced and cannot be sent. It is announced again.
    pub(crate) fn cancel_batch(&mut self) {
        self.backlog.end_announcement();
    }

    fn add_releases(&mut self, batch: &mut Filling) {
        let mut postponed = Vec::new();
        while batch.has_room()
            && let Some(id) = self.backlog.batched.clean_ups.pop_front()
        {
            if self.admit(batch, id) {
                batch.add(Some(self.send_clean_up(id)));
            } else {
                postponed.push(id);
            }
        }
        for id in postponed.into_iter().rev() {
            self.backlog.batched.clean_ups.push_front(id);
        }
    }

    fn add_claims(&mut self, batch: &mut Filling, now: Moment) {
        let mut postponed = Vec::new();
        while batch.has_room()
            && let Some(claimant) = self.backlog.batched.claims.pop_front()
        {
            if self.admit(batch, claimant.slot) {
                batch.add(self.send_first_claim(claimant, now));
            } else {
                postponed.push(claimant);
            }
        }
        for claimant in postponed.into_iter().rev() {
            self.backlog.batched.claims.push_front(claimant);
        }
    }

    /// Says whether a slot may go in the batch, which has at most one operation for a lease.
    fn admit(&self, batch: &mut Filling, id: SlotId) -> bool {
        batch.room -= 1;
        self.slots.by_id.get(&id).is_none_or(|slot| batch.names.insert(slot.name.clone()))
    }
}
