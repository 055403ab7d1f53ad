//! The real engine, the real compare-and-swap protocol and the real in-memory store, among faults
//! on a virtual clock. A seed decides everything, so a failure replays exactly.
//!
//! `LEASE_SEEDS=FROM..TO` chooses the seeds. A single number replays that one, and prints each step.

mod client;
mod faults;
mod jobs;
mod native_store;
mod oracle;
mod plan;
mod process;
mod record_store;
mod recovery;
mod server;
mod world;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;

use self::oracle::Counts;
use self::plan::Plan;
use self::world::World;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("LEASE_SEEDS") else { return 0..2000 };
    let number = |text: &str| text.parse::<u64>().expect("LEASE_SEEDS is N or FROM..TO");
    match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn promises_hold_under_every_seed() {
    let Some(total) = run_seeds(Plan::new) else { return };
    let paths = [
        total.expired,
        total.removed,
        total.evicted,
        total.superseded,
        total.abandoned,
        total.handed_over,
        total.left,
        total.batches,
    ];
    assert!(!paths.contains(&0), "a path was never taken");
}

#[test]
fn modes_and_ticks_keep_their_promises_under_every_seed() {
    let Some(total) = run_seeds(Plan::with_modes) else { return };
    let paths =
        [total.shared, total.ticks, total.expired, total.removed, total.evicted, total.abandoned];
    assert!(!paths.contains(&0), "a path was never taken");
}

/// Runs the chosen seeds, and returns what happened if they are enough to take every path.
fn run_seeds(plan: fn(&mut Rng) -> Plan) -> Option<Counts> {
    let seeds = seeds();
    let is_replay = seeds.end - seeds.start == 1;
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mut counts = Counts::default();
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|it| seeds.contains(it)) {
            let run = std::panic::catch_unwind(|| World::new(seed, plan, is_replay).run());
            counts += run.map_err(|_| seed).inspect_err(|_| next.store(seeds.end, Relaxed))?;
        }
        Ok::<_, u64>(counts)
    };
    let mut total = Counts::default();
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().unwrap().get();
        for worker in (0..cores).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            total += worker.join().unwrap().unwrap_or_else(|it| panic!("replay: LEASE_SEEDS={it}"));
        }
    });
    println!("seeds {seeds:?}: {total:?}");
    (seeds.end - seeds.start >= 1000).then_some(total)
}

#[test]
fn seed_replays_exactly() {
    for plan in [Plan::new, Plan::with_modes] {
        let run = |seed| World::new(seed, plan, false).run();
        for seed in 0..20 {
            assert_eq!(run(seed), run(seed));
        }
        assert_ne!(run(0).digest, run(1).digest);
    }
}
