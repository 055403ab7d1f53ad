//! The one word of memory that `check_lease` reads.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::types::clock::Moment;

const NOT_HELD: u64 = 0;

/// The deadline of an instance's current grant. Any thread may read it; only the engine moves it.
#[derive(Debug, Default)]
pub(crate) struct Deadline(AtomicU64);

impl Deadline {
    /// Returns the deadline, if it is still ahead.
    ///
    /// A reader who finds it passed clears it, and [`extend`](Self::extend) cannot undo that. So a
    /// heartbeat that races with the deadline cannot make a check true after one was false.
    #[inline]
    pub(crate) fn get(&self, now: impl Fn() -> Moment) -> Option<Moment> {
        let mut deadline = self.0.load(SeqCst);
        while deadline != NOT_HELD {
            // The clock is read last, so a pause in between can only make the answer stricter.
            if now().as_nanos() < deadline {
                return Some(Moment::from_nanos(deadline));
            }
            match self.0.compare_exchange(deadline, NOT_HELD, SeqCst, SeqCst) {
                Ok(_) => break,
                Err(moved) => deadline = moved,
            }
        }
        None
    }

    pub(super) fn start(&self, deadline: Moment) {
        self.0.store(deadline.as_nanos(), SeqCst);
    }

    /// Moves the deadline on to `later`, unless it has passed. Says whether the grant still stands.
    pub(super) fn extend(&self, later: Moment, now: Moment) -> bool {
        let extended = |old: u64| (now.as_nanos() < old).then(|| old.max(later.as_nanos()));
        self.0.fetch_update(SeqCst, SeqCst, extended).is_ok()
    }

    /// Brings the deadline forward to `earlier`, unless it is earlier still.
    pub(super) fn shorten(&self, earlier: Moment) {
        self.0.fetch_min(earlier.as_nanos(), SeqCst);
    }

    pub(super) fn clear(&self) {
        self.0.store(NOT_HELD, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeat_cannot_revive_a_grant_that_a_check_found_expired() {
        let at = Moment::from_nanos;
        let deadline = Deadline::default();
        deadline.start(at(100));
        assert_eq!(deadline.get(|| at(100)), None);
        // The engine read its clock just before the deadline, and was then held up.
        assert!(!deadline.extend(at(200), at(99)));
        assert_eq!(deadline.get(|| at(101)), None);
    }

    #[test]
    fn check_that_loses_the_race_to_a_heartbeat_sees_the_new_deadline() {
        let at = Moment::from_nanos;
        let deadline = Deadline::default();
        deadline.start(at(100));
        let extend_then_read_clock = || {
            deadline.extend(at(200), at(99));
            at(100)
        };
        assert_eq!(deadline.get(extend_then_read_clock), Some(at(200)));
    }
}
