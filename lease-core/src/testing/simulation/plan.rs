//! What a seed chooses for a whole run. Each fault is left out of some runs, so that it cannot hide
//! what the others would show.

use std::num::NonZeroUsize;
use std::time::Duration;

use fastrand::Rng;

use super::faults::Fault;
use crate::backend::store::Pace;
use crate::types::mode::Mode;
use crate::types::names::LeaseName;
use crate::types::settings::{HeartbeatTimeout, TimeoutSettings};

/// The usual TTL, and the measure of every other span.
pub(super) const TTL: Duration = Duration::from_secs(10);

/// How long faults go on.
pub(super) const FAULTY_PERIOD: Duration = TTL.saturating_mul(12);

/// What a process knows of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    /// No queues, no sessions and no batches. It drops the mark of a handover when it rewrites a record.
    FirstRelease,
    /// Queues whose length a record does not show, as on Kubernetes.
    Ordered,
    /// Queues whose length it shows, and handovers, as on ZooKeeper.
    Handover,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) names: Vec<LeaseName>,
    /// Those in which new processes take them.
    pub(super) modes: &'static [Mode],
    pub(super) hosts: usize,
    /// The in-memory store, which expires leases itself, in place of compare-and-swap.
    pub(super) is_native: bool,
    pub(super) is_infinite: bool,
    /// Some hosts use the same owner name.
    pub(super) shares_owner_name: bool,
    /// Every process has `reclaim = true`.
    pub(super) reclaims: bool,
    /// The records' readers cannot see every heartbeat, as with client-go.
    pub(super) hides_heartbeats: bool,
    pub(super) protocol: Protocol,
    /// The shares of processes that are of the first release, and that have `shared-heartbeat`.
    pub(super) first_release_share: f64,
    pub(super) session_share: f64,
    /// The share of acquires that go on to wait.
    pub(super) wait_share: f64,
    pub(super) max_batch: NonZeroUsize,
    pub(super) pace: Pace,
    pub(super) faults: Vec<Fault>,
    /// The mean time between two calls of the applications.
    pub(super) think_time: Duration,
    /// The share of those calls that end a grant.
    pub(super) release_share: f64,
    /// The shares of messages that are lost, repeated and held up, and of reads that lag.
    pub(super) loss: f64,
    pub(super) repeats: f64,
    pub(super) delays: f64,
    pub(super) lag: f64,
}

pub(super) fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

impl Plan {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let count = |rng: &mut Rng| NonZeroUsize::new(pick(rng, &[1, 2, 64])).unwrap();
        let share = |rng: &mut Rng| pick(rng, &[0.0, 0.0, 0.03, 0.2]);
        Self {
            names: (0..rng.u8(1..=3)).map(|it| format!("lease-{it}").parse().unwrap()).collect(),
            modes: &[Mode::Exclusive],
            hosts: rng.usize(2..=4),
            is_native: rng.u8(..3) == 0,
            is_infinite: rng.u8(..6) == 0,
            shares_owner_name: rng.u8(..4) == 0,
            reclaims: rng.u8(..3) == 0,
            hides_heartbeats: rng.u8(..4) == 0,
            protocol: pick(rng, &[Protocol::Ordered, Protocol::Handover, Protocol::Handover]),
            first_release_share: pick(rng, &[0.0, 0.0, 0.4]),
            session_share: pick(rng, &[0.0, 0.0, 0.5, 1.0]),
            wait_share: pick(rng, &[0.0, 0.5, 1.0, 1.0]),
            max_batch: count(rng),
            pace: Pace { batch: count(rng), requests: count(rng), ..Pace::default() },
            faults: Fault::ALL.into_iter().filter(|_| rng.bool()).collect(),
            think_time: TTL / pick(rng, &[5, 15, 40]),
            release_share: pick(rng, &[0.02, 0.1, 0.5]),
            loss: share(rng),
            repeats: share(rng),
            delays: share(rng),
            lag: share(rng),
        }
    }

    /// Returns a plan in which many hosts take few names, in several modes.
    pub(super) fn with_modes(rng: &mut Rng) -> Self {
        use Mode::{Exclusive, Semaphore, Shared};
        let mixes: [&[Mode]; 5] = [
            &[Shared, Exclusive],
            &[Shared, Shared, Shared, Exclusive],
            &[Semaphore(2)],
            &[Semaphore(1), Semaphore(1), Exclusive],
            &[Semaphore(2), Semaphore(2), Semaphore(2), Semaphore(3), Shared, Exclusive],
        ];
        let mut plan = Self::new(rng);
        plan.names.truncate(2);
        // Only `get_lease` can give two processes one owner name, and its leases are exclusive.
        Self {
            modes: pick(rng, &mixes),
            hosts: rng.usize(3..=5),
            shares_owner_name: false,
            reclaims: false,
            release_share: pick(rng, &[0.1, 0.3, 0.5]),
            ..plan
        }
    }

    /// Picks a timing. Each process has its own, since the holder's timeout is the one that must
    /// count.
    pub(super) fn timeouts(&self, rng: &mut Rng) -> TimeoutSettings {
        // The longest outlasts an entry's timeout, as the default TTL does.
        let finite = pick(rng, &[TTL / 2, TTL, TTL, TTL * 2]);
        let timeout = HeartbeatTimeout::from(Some(finite).filter(|_| !self.is_infinite));
        let interval = finite / pick(rng, &[10, 5, 3]);
        let operation = pick(rng, &[TTL / 10, TTL / 2, TTL * 2]);
        TimeoutSettings::new(Some(timeout), Some(interval), Some(operation), None).unwrap()
    }
}
