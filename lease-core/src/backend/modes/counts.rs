//! How a joiner knows that a large semaphore has room without counting its entries again.
//!
//! Each entry has a token of its own. So since the last count, no more entries can have been made than
//! tokens have been given out. Without this, filling a semaphore would take time by the square of its size.

use std::time::Duration;

use parking_lot::Mutex;

use super::marker::{Epoch, Marker};
use crate::types::clock::Moment;
use crate::types::grant::FencingToken;
use crate::types::name_cache::NameCache;

/// What a joiner has counted after the write of its entry.
#[derive(Clone, Copy)]
pub(super) struct Count {
    pub(super) epoch: Epoch,
    /// That of the joiner's entry. No entry with this token or a lower one was missed.
    pub(super) token: FencingToken,
    pub(super) entries: usize,
    pub(super) asked_at: Moment,
}

impl Count {
    /// Returns how many entries there can be up to the one with a later `token`.
    pub(super) fn most_up_to(self, token: FencingToken) -> Option<usize> {
        let given_since = token.get().checked_sub(self.token.get()).filter(|given| *given > 0)?;
        self.entries.checked_add(given_since.try_into().ok()?)
    }
}

/// This client's last count of each semaphore.
pub(super) struct LastCounts {
    /// For how long a count is used. The tokens of a store that is restored from a backup go back.
    fresh_for: Duration,
    counts: Mutex<NameCache<Count>>,
}

impl LastCounts {
    pub(super) fn new(fresh_for: Duration) -> Self {
        Self { fresh_for, counts: Mutex::new(NameCache::new()) }
    }

    pub(super) fn insert(&self, marker: &Marker, count: Count) {
        self.counts.lock().insert(&marker.name, count, marker.timeout, count.asked_at);
    }

    pub(super) fn remove(&self, marker: &Marker) {
        self.counts.lock().remove(&marker.name);
    }

    /// Returns the last count under a marker, if it is fresh.
    pub(super) fn get(&self, marker: &Marker, now: Moment) -> Option<Count> {
        let count = *self.counts.lock().get(&marker.name)?;
        let is_fresh = now - count.asked_at < self.fresh_for;
        (is_fresh && count.epoch == marker.epoch).then_some(count)
    }
}
