//! One lease's queue in the in-memory store.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use crate::backend::claim::Claim;
use crate::types::clock::Moment;
use crate::types::grant::GrantId;
use crate::types::waiter::Waiter;

#[derive(Debug, Default)]
pub(super) struct MemoryQueue(VecDeque<QueueEntry>);

#[derive(Debug)]
struct QueueEntry {
    id: GrantId,
    waiter: Waiter,
    expires: Moment,
}

impl MemoryQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = GrantId> {
        self.0.iter().map(|entry| entry.id)
    }

    pub(super) fn remove_expired(&mut self, now: Moment) {
        self.0.retain(|entry| now < entry.expires);
    }

    /// Makes or renews the claim's entry. It returns the id of the entry just ahead, and its expiry.
    pub(super) fn keep_entry(
        &mut self,
        claim: &Claim,
        timeout: Duration,
        now: Moment,
    ) -> Option<(GrantId, Moment)> {
        self.remove_expired(now);
        let index = self.0.iter().position(|entry| entry.id == claim.id).unwrap_or_else(|| {
            let since = Some(SystemTime::now());
            let waiter = Waiter::new(claim.owner.clone(), claim.note.clone(), since);
            self.0.push_back(QueueEntry { id: claim.id, waiter, expires: now });
            self.0.len() - 1
        });
        self.0[index].expires = now + timeout;
        let ahead = &self.0[index.checked_sub(1)?];
        Some((ahead.id, ahead.expires))
    }

    /// Removes an entry, and says whether it was there.
    pub(super) fn remove(&mut self, id: GrantId) -> bool {
        let index = self.0.iter().position(|entry| entry.id == id);
        index.and_then(|index| self.0.remove(index)).is_some()
    }

    pub(super) fn waiters(&self, now: Moment) -> Vec<Waiter> {
        self.0.iter().filter(|entry| now < entry.expires).map(|it| it.waiter.clone()).collect()
    }
}
