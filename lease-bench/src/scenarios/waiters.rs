//! What 100 waiters on one lease ask of the store. A provider stands for a process.

use std::time::Duration;

use futures_util::future::join_all;
use leasehold::OwnerName;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::report::Report;
use crate::server::{BLOCK, Server, provider};

const HANDOVERS: u32 = 5;

pub(super) async fn run(server: &Server, report: &mut Report) {
    let store = server.store;
    let each = requests(server, 100, 3600, true).await / 100.0;
    report.add(
        format!("{store}: requests for a handover, of each of 100 waiting processes"),
        format!("{each:.1}"),
        2,
        each < 2.05,
    );
    let all = requests(server, 1, 3600, true).await;
    report.add(
        format!("{store}: the same, of one process with 100 waiters"),
        format!("{all:.1}"),
        2,
        all < 2.5,
    );
    let idle = requests(server, 100, 20, false).await / 100.0;
    report.add(
        format!("{store}: between handovers, of each process in a heartbeat interval"),
        format!("{idle:.1}"),
        3,
        idle <= 3.0,
    );
}

/// Counts the requests for each handover, less its release, or else in each heartbeat interval.
async fn requests(server: &Server, processes: usize, ttl: u64, hands_over: bool) -> f64 {
    let name = format!("waiters-{processes}-{ttl}");
    let providers: Vec<_> = (0..=processes).map(|_| provider(server.url(ttl))).collect();
    let lease =
        |process: usize| providers[process].get_lease(&name, BLOCK, OwnerName::unique()).unwrap();
    let mut guard = lease(processes).hold().await.unwrap();
    let (winner, mut winners) = mpsc::unbounded_channel();
    let mut waiters = JoinSet::new();
    for waiter in 0..100 {
        let lease = lease(waiter % processes);
        let winner = winner.clone();
        waiters.spawn(async move {
            let guard = lease.hold().await.unwrap();
            // The receiver outlives every waiter.
            winner.send(guard).unwrap();
        });
    }
    sleep(Duration::from_secs(3)).await;

    let (before, _) = server.requests().await;
    for _ in 0..HANDOVERS {
        if hands_over {
            guard.release().await.unwrap();
            guard = winners.recv().await.unwrap();
        }
        sleep(if hands_over { Duration::from_millis(600) } else { Duration::from_secs(ttl) / 10 })
            .await;
    }
    let requests = (server.requests().await.0 - before) / f64::from(HANDOVERS) - 1.0;
    waiters.shutdown().await;
    drop(guard);
    join_all(providers.iter().map(|provider| provider.shutdown())).await;
    requests
}
