use std::hint::black_box;
use std::time::{Duration, Instant};

use lease_testkit::servers::Scratch;
use leasehold::Clock;

use crate::heap::Meter;
use crate::report::{Report, median};
use crate::server::{BLOCK, provider};

/// Measures the time of a thousand calls.
fn time<T>(call: impl Fn() -> T) -> Duration {
    let start = Instant::now();
    for _ in 0..200_000 {
        black_box(call());
    }
    start.elapsed() / 200
}

fn time_on_two_threads<T>(call: impl Fn() -> T + Sync) -> Duration {
    std::thread::scope(|scope| {
        let other = scope.spawn(|| time(&call));
        time(&call).max(other.join().unwrap())
    })
}

pub(super) async fn run(report: &mut Report) {
    let folder = Scratch::new();
    let provider = provider(format!("sqlite://{}", folder.join("leases.db").display()));
    let lease = provider.get_lease("check", BLOCK, "a").unwrap();
    assert!(lease.acquire().await.unwrap());
    let check = || assert!(black_box(&lease).check_lease());
    let read = || Clock::boot().now();

    let meter = Meter::start();
    time(check);
    let allocations = meter.allocations();
    drop(meter);
    let rounds = (0..51)
        .map(|_| [time(check), time(read), time_on_two_threads(check), time_on_two_threads(read)]);
    let rounds: Vec<_> = rounds.collect();
    let [alone, read_alone, shared, read_shared] =
        [0, 1, 2, 3].map(|it| median(rounds.iter().map(|round| round[it]).collect()));
    report.ratio("1,000 `check_lease`", alone, ("clock reads", read_alone), 1.5);
    // Two cores may be two threads of one, which slows the bare reads too.
    let slowdown = shared.div_duration_f64(alone) / read_shared.div_duration_f64(read_alone);
    report.add(
        "the same from two threads",
        format!("slows {slowdown:.2}× as much as clock reads"),
        "1×, within a tenth",
        slowdown <= 1.1,
    );
    report.add("its allocations", allocations.to_string(), 0, allocations == 0);
    provider.shutdown().await.unwrap();
}
