//! Each of the library's calls for one caller, beside the floor's two writes.

use std::time::{Duration, Instant};

use leasehold::{LeaseHandle, Leases};

use super::cycle::cycle;
use crate::floors;
use crate::locks::Lock;
use crate::report::{Report, median};
use crate::server::Server;

const LENGTH: Duration = Duration::from_millis(1500);
const LEAST_TURNS: usize = 5;

struct Comparison<'a> {
    server: &'a Server,
    floor: Box<dyn Lock>,
    report: &'a mut Report,
}

impl Comparison<'_> {
    /// Times `call` in turns with the floor. It needs at least so many `round_trips`.
    async fn time(&mut self, what: &str, round_trips: u32, mut call: impl AsyncFnMut()) {
        let mut ours = Vec::new();
        let mut floor = Vec::new();
        let start = Instant::now();
        while start.elapsed() < LENGTH || ours.len() < LEAST_TURNS {
            // The first of each pair pays for what the other side left to do in the background.
            call().await;
            let started = Instant::now();
            call().await;
            ours.push(started.elapsed());
            cycle(&mut *self.floor).await;
            floor.push(cycle(&mut *self.floor).await);
        }
        let what = format!("{}: {what}", self.server.store);
        let base = format!("{round_trips} of the floor's writes");
        self.report.ratio(what, median(ours), (&base, median(floor) * round_trips / 2), None);
    }
}

fn new_name() -> String {
    format!("calls-{}", fastrand::u64(..))
}

async fn run_once(lease: &LeaseHandle) {
    lease.run(async |_| ()).await.unwrap();
}

pub(super) async fn run(server: &Server, report: &mut Report) {
    let leases = leasehold::open(server.url(120)).unwrap();
    let other = leasehold::open(server.url(120)).unwrap();
    let mut comparison = Comparison { server, floor: floors::open(server).await, report };
    exclusive(&mut comparison, &leases).await;
    modes(&mut comparison, &leases, &other).await;
    sets_and_ticks(&mut comparison, &leases).await;
    look_ups(&mut comparison, &leases, &other).await;
    leases.shutdown().await.unwrap();
    other.shutdown().await.unwrap();
}

async fn exclusive(comparison: &mut Comparison<'_>, leases: &Leases) {
    let name = new_name();
    let new_handle = async || run_once(&leases.lease(&name).unwrap()).await;
    comparison.time("`leases.lease(name)?.run()`", 2, new_handle).await;

    let on_new_name = async || run_once(&leases.lease(new_name()).unwrap()).await;
    comparison.time("`run()` on a new name", 2, on_new_name).await;

    let large = leases.lease("é".repeat(256)).unwrap();
    large.set_note("n".repeat(4096)).unwrap();
    let what = "`run()` with the longest name and note";
    comparison.time(what, 2, async || run_once(&large).await).await;

    let lease = leases.lease(new_name()).unwrap();
    let try_hold = async || {
        lease.try_hold().await.unwrap().unwrap().release().await.unwrap();
    };
    comparison.time("`try_hold()` and release", 2, try_hold).await;

    let as_in_akka = async || {
        assert!(lease.acquire().await.unwrap());
        assert!(lease.release().await.unwrap());
    };
    comparison.time("`acquire()` and `release()`", 2, as_in_akka).await;
}

async fn modes(comparison: &mut Comparison<'_>, leases: &Leases, other: &Leases) {
    type Open = fn(&Leases, &str) -> leasehold::Result<LeaseHandle>;
    let shared: Open = |leases, name| leases.shared(name);
    let permit: Open = |leases, name| leases.semaphore(name, 3);
    for (mode, open) in [("a shared", shared), ("a permit's", permit)] {
        let name = new_name();
        let lease = open(leases, &name).unwrap();
        comparison
            .time(&format!("{mode} `run()`, alone"), 2, async || run_once(&lease).await)
            .await;

        let _neighbour = open(other, &name).unwrap().hold().await.unwrap();
        let what = format!("{mode} `run()`, beside another holder");
        comparison.time(&what, 2, async || run_once(&lease).await).await;
    }
}

async fn sets_and_ticks(comparison: &mut Comparison<'_>, leases: &Leases) {
    for count in [2, 64] {
        let set = leases.all((0..count).map(|_| new_name())).unwrap();
        // The claims must go in order, and the releases can go together.
        let run = async || set.run(async |_| ()).await.unwrap();
        comparison.time(&format!("`run()` on {count} names"), count + 1, run).await;
    }

    let tick = async || {
        let cron = leases.cron(new_name(), "1h").unwrap();
        cron.hold_present().await.unwrap().unwrap().finish(()).await.unwrap();
    };
    comparison.time("the first tick of a job", 4, tick).await;
}

async fn look_ups(comparison: &mut Comparison<'_>, leases: &Leases, other: &Leases) {
    let prefix = format!("{}/", new_name());
    let mut guards = Vec::new();
    for index in 0..100 {
        guards.push(other.lease(format!("{prefix}{index}")).unwrap().hold().await.unwrap());
    }
    let taken = leases.lease(format!("{prefix}0")).unwrap();
    let refused = async || assert!(taken.try_hold().await.unwrap().is_none());
    comparison.time("a `try_hold()` that is refused", 1, refused).await;

    let holder = async || assert!(taken.holder().await.unwrap().is_some());
    comparison.time("`holder()`", 1, holder).await;

    let inspector = leases.inspect().unwrap();
    let list = async || assert_eq!(inspector.list(&prefix).await.unwrap().len(), guards.len());
    comparison.time("`list()` of 100 leases", 1, list).await;
}
