//! A `hold()` and a release of a lease that nobody else wants.

use std::time::{Duration, Instant};

use crate::locks::{Lock, OURS};
use crate::report::{Report, median};
use crate::server::{Server, Store};
use crate::{floors, peers};

const LENGTH: Duration = Duration::from_secs(8);

pub(super) async fn cycle(lock: &mut dyn Lock) -> Duration {
    let start = Instant::now();
    lock.wait().await;
    lock.release().await;
    start.elapsed()
}

pub(super) async fn run(server: &Server, report: &mut Report) {
    let store = server.store;
    let mut locks = vec![(floors::open(server).await, Vec::new())];
    let libraries = match store {
        // Its two let a second or more pass before they take a lease again.
        Store::Kubernetes => &[],
        // It has no peer but the floor.
        Store::Postgres => &[],
        _ => peers::names(store),
    };
    for (index, library) in [OURS].iter().chain(libraries).enumerate() {
        locks.push((peers::open(library, server, &format!("cycle-{index}")).await, Vec::new()));
    }
    // The first half only warms the server up.
    let start = Instant::now();
    let mut order = Vec::from_iter(0..locks.len());
    while start.elapsed() < LENGTH * 2 {
        fastrand::shuffle(&mut order);
        for index in &order {
            let (lock, times) = &mut locks[*index];
            // The first of each turn pays for what the one before left to do in the background.
            for step in 0..6 {
                let time = cycle(&mut **lock).await;
                times.extend(Some(time).filter(|_| step > 0 && start.elapsed() > LENGTH));
            }
        }
    }
    if store != Store::Sqlite {
        count_round_trips(server, &mut *locks[1].0, report).await;
    }

    let times: Vec<_> = locks.into_iter().map(|(_, times)| median(times)).collect();
    let limit = match store {
        Store::Redis => Some(1.3),
        Store::Postgres => Some(1.15),
        Store::Sqlite => None,
        _ => Some(1.1),
    };
    report.ratio(format!("{store}: hold and release"), times[1], ("the floor", times[0]), limit);
    for (name, time) in libraries.iter().zip(&times[2..]) {
        let measured = format!("{:.2}× the floor", time.div_duration_f64(times[0]));
        report.add(format!("{store}: the same with {name}"), measured, "none", true);
    }
}

async fn count_round_trips(server: &Server, lock: &mut dyn Lock, report: &mut Report) {
    let (before, _) = server.requests().await;
    for _ in 0..200 {
        cycle(lock).await;
    }
    let requests = (server.requests().await.0 - before) / 200.0;
    let what = format!("{}: round trips for a hold and release", server.store);
    report.add(what, format!("{requests:.1}"), 2, requests < 2.05);
}
