//! Which members count for the placement. It does no I/O, and takes the time as an argument.

use std::collections::BTreeSet;
use std::time::Duration;

use lease_core::OwnerName;
use tokio::time::Instant;

/// Joins that never end must not put the placement off for ever.
const MAX_DELAYS: u32 = 5;

/// Delays joins, and not departures. A node that has joined counts once no more have for a while.
pub(crate) struct JoinDebouncer {
    delay: Duration,
    live: BTreeSet<OwnerName>,
    settled: BTreeSet<OwnerName>,
    burst: Option<Burst>,
}

/// The joins that do not count yet.
#[derive(Clone, Copy)]
struct Burst {
    first: Instant,
    last: Instant,
}

impl JoinDebouncer {
    pub(crate) fn new(delay: Duration) -> Self {
        Self { delay, live: BTreeSet::new(), settled: BTreeSet::new(), burst: None }
    }

    pub(crate) fn members(&self) -> &BTreeSet<OwnerName> {
        &self.settled
    }

    /// Takes the nodes that are live at `now`.
    pub(crate) fn update(&mut self, live: BTreeSet<OwnerName>, now: Instant) {
        if !live.is_subset(&self.live) {
            let first = self.burst.map_or(now, |burst| burst.first);
            self.burst = Some(Burst { first, last: now });
        }
        self.settled.retain(|node| live.contains(node));
        self.live = live;
        if self.next_wake().is_some_and(|due| due <= now) {
            self.settled = self.live.clone();
            self.burst = None;
        }
    }

    /// Returns when to call [`update`](Self::update) even if nothing has changed.
    pub(crate) fn next_wake(&self) -> Option<Instant> {
        let Burst { first, last } = self.burst?;
        Some((last + self.delay).min(first + self.delay * MAX_DELAYS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays the steps. Each is a time in tenths of the delay, the live nodes, and those that must
    /// count.
    fn play(steps: &[(u64, &str, &str)]) {
        let set = |names: &str| names.chars().map(|it| it.to_string().parse().unwrap()).collect();
        let start = Instant::now();
        let mut debouncer = JoinDebouncer::new(Duration::from_secs(10));
        for (second, live, settled) in steps {
            debouncer.update(set(live), start + Duration::from_secs(*second));
            assert_eq!(debouncer.members(), &set(settled), "at {second}");
        }
    }

    #[test]
    fn burst_of_joins_counts_once_and_a_leave_at_once() {
        play(&[(0, "ab", ""), (10, "ab", "ab"), (11, "abc", "ab"), (20, "abcd", "ab")]);
        play(&[
            (0, "ab", ""),
            (10, "ab", "ab"),
            (11, "abc", "ab"),
            (12, "ac", "a"),
            (21, "ac", "ac"),
        ]);
    }

    #[test]
    fn endless_joins_do_not_put_it_off_for_ever() {
        play(&[(0, "a", ""), (9, "ab", ""), (45, "abc", ""), (50, "abcd", "abcd")]);
    }
}
