//! Empty critical sections in a loop, through `run()` and through the store's best other lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::peers;
use crate::report::Report;
use crate::sections::{Client, Section};
use crate::server::{Server, Store};

pub(super) const TURN: Duration = Duration::from_secs(1);
const WARM_UP_TURNS: usize = 3;
pub(super) const TURNS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Work {
    OneTask,
    ManyNames,
    /// Only a section that follows another client's counts.
    OneName,
}

impl Work {
    fn describe(self) -> &'static str {
        match self {
            Self::OneTask => "one task, one name",
            Self::ManyNames => "200 tasks, a name each",
            Self::OneName => "six clients on one name, changes of hands",
        }
    }

    /// Returns the least that our rate, divided by the peer's, should be. Without a peer there is none.
    fn target(self, store: Store) -> Option<f64> {
        match (store, self) {
            (Store::Etcd, Self::OneTask) => Some(0.9),
            (Store::Etcd, Self::ManyNames) => Some(3.0),
            (Store::Etcd, Self::OneName) => Some(2.0),
            (Store::Redis, Self::OneTask) => Some(0.75),
            (Store::Redis, Self::ManyNames) => Some(1.0),
            (Store::Redis, Self::OneName) => Some(20.0),
            (Store::ZooKeeper, Self::OneTask | Self::OneName) => Some(1.0),
            (Store::ZooKeeper, Self::ManyNames) => Some(2.0),
            (Store::Postgres, Self::OneTask) => Some(0.87),
            (Store::Postgres, Self::ManyNames) => Some(3.0),
            // The bare statements cannot wait for their turn.
            (Store::Postgres, Self::OneName) => None,
            // The Kubernetes peers pause for seconds between two turns.
            (Store::Kubernetes | Store::Sqlite, _) => None,
        }
    }

    pub(super) async fn sections(self, connect: impl AsyncFn() -> Client) -> Vec<Section> {
        let (clients, names) = match self {
            Self::OneTask => (1, 1),
            Self::ManyNames => (1, 200),
            Self::OneName => (6, 1),
        };
        let prefix = format!("rates-{}", fastrand::u64(..));
        let mut sections = Vec::new();
        for _ in 0..clients {
            let client = connect().await;
            for name in 0..names {
                sections.push(client.section(format!("{prefix}-{name}")).await);
            }
        }
        sections
    }

    /// Runs each section in a task of its own for one turn, and returns the count for a second.
    pub(super) async fn measure(self, sections: &mut Vec<Section>) -> f64 {
        let count = Arc::new(AtomicU32::new(0));
        let last = Arc::new(AtomicUsize::new(usize::MAX));
        let end = Instant::now() + TURN;
        let mut tasks = JoinSet::new();
        for (task, mut section) in sections.drain(..).enumerate() {
            let count = Arc::clone(&count);
            let last = Arc::clone(&last);
            tasks.spawn(async move {
                let work = || {
                    let counts = last.swap(task, Relaxed) != task || self != Self::OneName;
                    count.fetch_add(u32::from(counts && Instant::now() < end), Relaxed);
                };
                while Instant::now() < end {
                    section.run(work).await;
                }
                section
            });
        }
        *sections = tasks.join_all().await;
        f64::from(count.load(Relaxed)) / TURN.as_secs_f64()
    }
}

pub(super) fn median(mut rates: Vec<f64>) -> f64 {
    rates.sort_by(f64::total_cmp);
    rates[rates.len() / 2]
}

pub(super) async fn run(server: &Server, report: &mut Report) {
    for work in [Work::OneTask, Work::ManyNames, Work::OneName] {
        match work.target(server.store) {
            Some(target) => compare(server, work, target, report).await,
            None => measure_alone(server, work, report).await,
        }
    }
}

async fn measure_alone(server: &Server, work: Work, report: &mut Report) {
    let mut ours = work.sections(async || Client::ours(server)).await;
    let mut rates = Vec::new();
    for _ in 0..WARM_UP_TURNS + TURNS {
        rates.push(work.measure(&mut ours).await);
    }
    let measured = format!("{:.0} a second", median(rates.split_off(WARM_UP_TURNS)));
    report.add(format!("{}: {}", server.store, work.describe()), measured, "none", true);
}

async fn compare(server: &Server, work: Work, target: f64, report: &mut Report) {
    let store = server.store;
    let mut ours = work.sections(async || Client::ours(server)).await;
    let mut theirs = work.sections(async || Client::peer(server).await).await;
    let mut our_rates = Vec::new();
    let mut their_rates = Vec::new();
    for _ in 0..WARM_UP_TURNS + TURNS {
        our_rates.push(work.measure(&mut ours).await);
        their_rates.push(work.measure(&mut theirs).await);
    }
    let ours = median(our_rates.split_off(WARM_UP_TURNS));
    let theirs = median(their_rates.split_off(WARM_UP_TURNS));
    let peer = peers::names(store)[0];
    report.rate(format!("{store}: {}", work.describe()), ours, (peer, theirs), target);
}
