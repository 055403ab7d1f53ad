//! How a joiner knows that a large semaphore has room without counting its entries again.
//!
//! Each entry has a token of its own. So since the last count, no more entries can have been made than
//! tokens have been given out. Without this, filling a semaphore would take time by the square of its size.

use std::time::Duration;

use parking_lot::Mutex;

use super::marker::{Epoch, Marker};
use crate::types::clock::{Clock, Moment};
use crate::types::grant::FencingToken;
use crate::types::name_cache::NameCache;

/// What a joiner has counted after the write of its entry.
#[derive(Clone, Copy)]
struct Count {
    epoch: Epoch,
    /// That of the joiner's entry. No entry with this token or a lower one was missed.
    token: FencingToken,
    entries: usize,
    at: Moment,
}

/// This client's last count of each semaphore, if that has left a permit.
pub(super) struct LastCounts {
    clock: Clock,
    /// For how long a count is used. The tokens of a store that is restored from a backup go back.
    fresh_for: Duration,
    counts: Mutex<NameCache<Count>>,
}

impl LastCounts {
    pub(super) fn new(clock: Clock, fresh_for: Duration) -> Self {
        Self { clock, fresh_for, counts: Mutex::new(NameCache::new()) }
    }

    /// Notes that there were no more than so many `entries` after the write of the one with `token`.
    pub(super) fn saw(&self, marker: &Marker, token: FencingToken, entries: usize) {
        let at = self.clock.now();
        let mut counts = self.counts.lock();
        if Some(entries) < marker.mode.limit() {
            let count = Count { epoch: marker.epoch, token, entries, at };
            counts.insert(&marker.name, count, marker.timeout, at);
        } else {
            counts.remove(&marker.name);
        }
    }

    /// Says whether the last count has left a permit. That may have been taken since.
    pub(super) fn had_room(&self, marker: &Marker) -> bool {
        self.last(marker).is_some()
    }

    /// Says whether the last count proves that the entry with `token` has a permit.
    pub(super) fn proves_room(&self, marker: &Marker, token: FencingToken) -> bool {
        let Some((count, limit)) = self.last(marker).zip(marker.mode.limit()) else { return false };
        let free = (limit - count.entries) as u64;
        let given_since = token.get().checked_sub(count.token.get());
        given_since.is_some_and(|given| given <= free)
    }

    fn last(&self, marker: &Marker) -> Option<Count> {
        let count = *self.counts.lock().get(&marker.name)?;
        let is_fresh = self.clock.now() - count.at < self.fresh_for;
        (is_fresh && count.epoch == marker.epoch).then_some(count)
    }
}
