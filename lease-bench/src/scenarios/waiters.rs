//! What 100 waiters on one lease ask of the store. A provider stands for a process.

use std::time::Duration;

use futures_util::future::join_all;
use leasehold::OwnerName;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::report::Report;
use crate::server::{BLOCK, Server, provider};

const WAITERS: usize = 100;
const HANDOVERS: u32 = 20;

/// Long enough for a grant that was handed over to have its first heartbeat.
const TURN: Duration = Duration::from_millis(30);

/// Each waiter renews its entry once in this time.
const RENEWAL: Duration = Duration::from_secs(5);

pub(super) async fn run(server: &Server, report: &mut Report) {
    let store = server.store;
    for (processes, what) in [(WAITERS, "100 waiting processes"), (1, "100 waiters in one process")]
    {
        let (handover, idle) = requests(server, processes).await;
        let what = format!("{store}: requests with {what}");
        let measured =
            format!("{handover:.1} in all for a handover, and {idle:.1} each in 5s between those");
        // Neither may grow with the number of waiters. On ZooKeeper each renewal wakes the next waiter.
        report.add(what, measured, "20 and 8", handover <= 20.0 && idle <= 8.0);
    }
}

/// Counts the requests for each handover, and those of each waiter while nothing happens.
async fn requests(server: &Server, processes: usize) -> (f64, f64) {
    let name = format!("waiters-{processes}");
    let providers: Vec<_> = (0..=processes).map(|_| provider(server.url(120))).collect();
    let lease =
        |process: usize| providers[process].get_lease(&name, BLOCK, OwnerName::unique()).unwrap();
    let mut guard = lease(processes).hold().await.unwrap();
    let (winner, mut winners) = mpsc::unbounded_channel();
    let mut waiters = JoinSet::new();
    for waiter in 0..WAITERS {
        let lease = lease(waiter % processes);
        let winner = winner.clone();
        waiters.spawn(async move {
            let guard = lease.hold().await.unwrap();
            // The receiver outlives every waiter.
            winner.send(guard).unwrap();
        });
    }
    // The renewals come in bursts, so each count starts halfway between two.
    sleep(RENEWAL * 3 / 2).await;

    let (at_start, _) = server.requests().await;
    sleep(RENEWAL * 2).await;
    let (after_idling, _) = server.requests().await;
    let idle = after_idling - at_start;
    // Any renewals in this short time count with the handovers.
    for _ in 0..HANDOVERS {
        guard.release().await.unwrap();
        guard = winners.recv().await.unwrap();
        sleep(TURN).await;
    }
    let handovers = server.requests().await.0 - after_idling;
    waiters.shutdown().await;
    drop(guard);
    join_all(providers.iter().map(|provider| provider.shutdown())).await;
    (handovers / f64::from(HANDOVERS), idle / 2.0 / WAITERS as f64)
}
