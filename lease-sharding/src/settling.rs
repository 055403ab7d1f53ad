//! Which members count for the placement. It does no I/O, and takes the time as an argument.

use std::collections::BTreeSet;
use std::time::Duration;

use lease_core::OwnerName;
use tokio::time::Instant;

/// Joins that never end must not put the placement off for ever.
const MAX_DELAYS: u32 = 5;

/// A node that goes stops counting at once. One that comes counts once no more have come for a while.
pub(crate) struct Settling {
    delay: Duration,
    live: BTreeSet<OwnerName>,
    settled: BTreeSet<OwnerName>,
    /// The first and the last join that do not count yet.
    burst: Option<(Instant, Instant)>,
}

impl Settling {
    pub(crate) fn new(delay: Duration) -> Self {
        Self { delay, live: BTreeSet::new(), settled: BTreeSet::new(), burst: None }
    }

    pub(crate) fn members(&self) -> &BTreeSet<OwnerName> {
        &self.settled
    }

    pub(crate) fn handle_members(&mut self, live: BTreeSet<OwnerName>, now: Instant) {
        if !live.is_subset(&self.live) {
            self.burst = Some((self.burst.map_or(now, |(first, _)| first), now));
        }
        self.settled.retain(|node| live.contains(node));
        self.live = live;
        if self.next_wake().is_some_and(|due| due <= now) {
            (self.settled, self.burst) = (self.live.clone(), None);
        }
    }

    /// When to call [`handle_members`](Self::handle_members) even if nothing has changed.
    pub(crate) fn next_wake(&self) -> Option<Instant> {
        self.burst.map(|(first, last)| (last + self.delay).min(first + self.delay * MAX_DELAYS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a time in tenths of the delay, the live nodes, and those that must count.
    fn play(steps: &[(u64, &str, &str)]) {
        let set = |names: &str| names.chars().map(|it| it.to_string().parse().unwrap()).collect();
        let (start, mut settling) = (Instant::now(), Settling::new(Duration::from_secs(10)));
        for (second, live, settled) in steps {
            settling.handle_members(set(live), start + Duration::from_secs(*second));
            assert_eq!(settling.members(), &set(settled), "at {second}");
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
