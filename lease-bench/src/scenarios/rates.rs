//! Empty critical sections in a loop, through `run()` and through the store's best other lock.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::task::{JoinSet, LocalSet};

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

    /// Returns the least that our rate, divided by the peer's, should be.
    fn target(self, store: Store) -> f64 {
        let [etcd, redis, zookeeper, postgres] = match self {
            Self::OneTask => [0.9, 0.75, 1.0, 0.87],
            Self::ManyNames => [3.0, 1.0, 2.0, 3.0],
            Self::OneName => [2.0, 20.0, 1.0, 0.0],
        };
        match store {
            Store::Etcd => etcd,
            Store::Redis => redis,
            Store::ZooKeeper | Store::Kubernetes => zookeeper,
            Store::Postgres => postgres,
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
        let count = Rc::new(Cell::new(0_u32));
        let last = Rc::new(Cell::new(usize::MAX));
        let end = Instant::now() + TURN;
        let mut tasks = JoinSet::new();
        for (task, mut section) in sections.drain(..).enumerate() {
            let count = Rc::clone(&count);
            let last = Rc::clone(&last);
            tasks.spawn_local(async move {
                let work = || {
                    let counts = last.replace(task) != task || self != Self::OneName;
                    count.set(count.get() + u32::from(counts && Instant::now() < end));
                };
                while Instant::now() < end {
                    section.run(work).await;
                }
                section
            });
        }
        *sections = tasks.join_all().await;
        f64::from(count.get()) / TURN.as_secs_f64()
    }
}

pub(super) fn median(mut rates: Vec<f64>) -> f64 {
    rates.sort_by(f64::total_cmp);
    rates[rates.len() / 2]
}

pub(super) async fn run(server: &Server, report: &mut Report) {
    for work in [Work::OneTask, Work::ManyNames, Work::OneName] {
        // The bare statements cannot wait for their turn.
        if server.store == Store::Postgres && work == Work::OneName {
            LocalSet::new().run_until(measure_alone(server, work, report)).await;
        } else {
            LocalSet::new().run_until(compare(server, work, report)).await;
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

async fn compare(server: &Server, work: Work, report: &mut Report) {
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
    let ratio = ours / theirs;
    let peer = peers::names(store)[0];
    let measured = format!("{ours:.0} a second, {ratio:.2}× {peer} ({theirs:.0})");
    let target = work.target(store);
    report.add(
        format!("{store}: {}", work.describe()),
        measured,
        format!("{target}×"),
        ratio >= target,
    );
}
