//! From the start of a release until a waiter, with a connection of its own, holds.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::locks::{Lock, OURS};
use crate::peers;
use crate::report::{Report, median, shown};
use crate::server::{Server, Store};

struct Pair([Box<dyn Lock>; 2]);

impl Pair {
    async fn open(library: &str, server: &Server) -> Self {
        let name = format!("handover-{}", fastrand::u64(..));
        let mut pair =
            [peers::open(library, server, &name).await, peers::open(library, server, &name).await];
        pair[0].wait().await;
        Self(pair)
    }

    /// Measures one handover. The waiter has been waiting for a random time, up to `spread` beyond
    /// a short one.
    async fn hand_over(&mut self, spread: Duration) -> Duration {
        let [holder, waiter] = &mut self.0;
        let release = async {
            sleep(Duration::from_millis(230) + spread.mul_f64(fastrand::f64())).await;
            let start = Instant::now();
            holder.release().await;
            start
        };
        let wait = async {
            waiter.wait().await;
            Instant::now()
        };
        let (start, end) = tokio::join!(release, wait);
        self.0.swap(0, 1);
        end - start
    }
}

pub(super) async fn run(server: &Server, report: &mut Report) {
    let store = server.store;
    let libraries = peers::names(server.store);
    let mut ours = Pair::open(OURS, server).await;
    let mut times = Vec::new();
    let mut theirs = vec![Vec::new(); libraries.len()];
    let spread = Duration::from_millis(if store == Store::Redis { 100 } else { 10 });
    // Those for Kubernetes poll every few seconds, so their tries run side by side.
    let mut peer = match store {
        Store::Kubernetes => None,
        _ => Some(Pair::open(libraries[0], server).await),
    };
    for _ in 0..61 {
        times.push(ours.hand_over(spread).await);
        if let Some(peer) = &mut peer {
            theirs[0].push(peer.hand_over(spread).await);
        }
    }
    if peer.is_none() {
        let once = async |library| {
            Pair::open(library, server).await.hand_over(Duration::from_secs(10)).await
        };
        theirs =
            join_all(libraries.iter().map(|library| join_all((0..21).map(|_| once(*library)))))
                .await;
    }
    ours.0[0].release().await;

    let mut first_times = Vec::new();
    for _ in 0..21 {
        let mut pair = Pair::open(OURS, server).await;
        first_times.push(pair.hand_over(spread).await);
        pair.0[0].release().await;
    }
    let what = format!("{store}: handover from a holder that never waited");
    report.add(what, shown(median(first_times)), "none", true);

    let time = median(times);
    report.handovers.push((store, OURS, time));
    for (library, theirs) in libraries.iter().zip(theirs.into_iter().map(median)) {
        report.handovers.push((store, library, theirs));
        let what = format!("{store}: handover");
        let factor = theirs.div_duration_f64(time);
        let least = match store {
            Store::Redis => 20.0,
            Store::Kubernetes => 100.0,
            _ => {
                let limit = if store == Store::Postgres { 1.2 } else { 1.0 };
                report.ratio(what, time, (library, theirs), limit);
                continue;
            }
        };
        let measured =
            format!("{}, {factor:.0}× faster than {library} ({})", shown(time), shown(theirs));
        report.add(what, measured, format!("{least}×"), factor >= least);
    }
}
