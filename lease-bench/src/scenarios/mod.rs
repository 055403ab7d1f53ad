mod actors;
mod check;
mod command;
mod commits;
mod cycle;
mod growth;
mod handover;
mod idle;
mod load;
mod modes;
mod rates;
mod rebalance;
mod sidecar;
mod takeover;
mod waiters;

use clap::ValueEnum;

pub(crate) use self::takeover::run_holder;
use crate::report::Report;
use crate::server::{Server, Store};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Scenario {
    Check,
    Rates,
    Modes,
    Cycle,
    Command,
    Handover,
    Takeover,
    Waiters,
    Load,
    Rebalance,
    Idle,
    Growth,
    Actors,
    Commits,
    Sidecar,
}

/// Runs on a runtime of its own, so that no client outlives its server. Some would spin.
pub(crate) fn block_on(work: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work);
}

/// Runs the chosen scenarios on the chosen stores. An empty choice is all.
pub(crate) fn run(scenarios: &[Scenario], stores: &[Store], report: &mut Report) {
    let scenarios = if scenarios.is_empty() { Scenario::value_variants() } else { scenarios };
    let stores = if stores.is_empty() { Store::value_variants() } else { stores };
    if scenarios.contains(&Scenario::Check) {
        block_on(check::run(report));
    }
    let own_store = [Scenario::Check, Scenario::Actors, Scenario::Commits, Scenario::Sidecar];
    if scenarios.iter().any(|it| !own_store.contains(it)) {
        for store in stores.iter() {
            block_on(on_store(*store, scenarios, report));
        }
    }
    if scenarios.contains(&Scenario::Command) {
        command::run_locally(report);
    }
    if scenarios.contains(&Scenario::Actors) {
        block_on(actors::run(report));
    }
    if scenarios.contains(&Scenario::Commits) {
        block_on(commits::run(report));
    }
    if scenarios.contains(&Scenario::Sidecar) {
        block_on(sidecar::run(report));
    }
}

async fn on_store(store: Store, scenarios: &[Scenario], report: &mut Report) {
    let server = &Server::start(store).await;
    for scenario in scenarios {
        match scenario {
            Scenario::Modes => modes::run(server, report).await,
            Scenario::Cycle => cycle::run(server, report).await,
            Scenario::Command => command::run(server, report),
            Scenario::Handover => handover::run(server, report).await,
            Scenario::Takeover => takeover::run(server, report).await,
            Scenario::Waiters => waiters::run(server, report).await,
            Scenario::Load => load::run(server, report).await,
            Scenario::Rebalance if store == Store::Etcd => rebalance::run(server, report).await,
            Scenario::Rates if store != Store::Kubernetes => rates::run(server, report).await,
            Scenario::Idle if store == Store::Kubernetes => idle::run(server, report).await,
            Scenario::Growth if store == Store::Postgres => growth::run(server, report).await,
            Scenario::Check
            | Scenario::Growth
            | Scenario::Rates
            | Scenario::Rebalance
            | Scenario::Idle
            | Scenario::Actors
            | Scenario::Commits
            | Scenario::Sidecar => {}
        }
    }
}
