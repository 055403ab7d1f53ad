mod actors;
mod calls;
mod check;
mod command;
mod commits;
mod cycle;
mod gateways;
mod growth;
mod handover;
mod idle;
mod load;
mod modes;
mod rates;
mod rebalance;
mod scale;
mod sidecar;
mod takeover;
mod waiters;

use std::time::Duration;

use clap::ValueEnum;

pub(crate) use self::takeover::run_holder;
use crate::report::Report;
use crate::runtime::{block_on, block_on_multi_thread};
use crate::server::{Server, Store};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Scenario {
    Check,
    Rates,
    Modes,
    Cycle,
    Command,
    Calls,
    Handover,
    Takeover,
    Waiters,
    Load,
    Scale,
    Rebalance,
    Idle,
    Growth,
    Actors,
    Gateways,
    Commits,
    Sidecar,
}

impl Scenario {
    /// Says whether it is run on this store. Those that start their own are run on none.
    fn runs_on(self, store: Store) -> bool {
        match self {
            Self::Rates | Self::Modes | Self::Cycle | Self::Command | Self::Calls => true,
            Self::Takeover | Self::Scale => true,
            // These need a peer, or a server that counts requests.
            Self::Handover | Self::Waiters | Self::Load => store != Store::Sqlite,
            Self::Rebalance => store == Store::Etcd,
            Self::Idle => store == Store::Kubernetes,
            Self::Growth => store == Store::Postgres,
            Self::Check | Self::Actors | Self::Gateways | Self::Commits | Self::Sidecar => false,
        }
    }
}

/// What the scenarios are run under.
#[derive(Clone, Copy)]
pub(crate) struct Conditions {
    pub(crate) is_multi_thread: bool,
    /// Added to each round trip to the store.
    pub(crate) delay: Option<Duration>,
}

impl Conditions {
    fn block_on(self, work: impl Future<Output = ()>) {
        if self.is_multi_thread { block_on_multi_thread(work) } else { block_on(work) }
    }
}

/// Runs the chosen scenarios on the chosen stores. An empty choice is all.
pub(crate) fn run(
    scenarios: &[Scenario],
    stores: &[Store],
    conditions: Conditions,
    report: &mut Report,
) {
    let scenarios = if scenarios.is_empty() { Scenario::value_variants() } else { scenarios };
    let stores = if stores.is_empty() { Store::value_variants() } else { stores };
    for &store in stores {
        let chosen: Vec<_> = scenarios.iter().copied().filter(|it| it.runs_on(store)).collect();
        if !chosen.is_empty() {
            conditions.block_on(on_store(store, conditions.delay, &chosen, report));
        }
    }
    for scenario in scenarios {
        conditions.block_on(on_own_store(*scenario, report));
    }
}

async fn on_store(store: Store, delay: Option<Duration>, chosen: &[Scenario], report: &mut Report) {
    let server = &Server::start(store, delay).await;
    for scenario in chosen {
        match scenario {
            Scenario::Rates => rates::run(server, report).await,
            Scenario::Modes => modes::run(server, report).await,
            Scenario::Cycle => cycle::run(server, report).await,
            Scenario::Command => command::run(server, report),
            Scenario::Calls => calls::run(server, report).await,
            Scenario::Handover => handover::run(server, report).await,
            Scenario::Takeover => takeover::run(server, report).await,
            Scenario::Waiters => waiters::run(server, report).await,
            Scenario::Load => load::run(server, report).await,
            Scenario::Scale => scale::run(server, report).await,
            Scenario::Rebalance => rebalance::run(server, report).await,
            Scenario::Idle => idle::run(server, report).await,
            Scenario::Growth => growth::run(server, report).await,
            _ => unreachable!("it starts its own store"),
        }
    }
}

async fn on_own_store(scenario: Scenario, report: &mut Report) {
    match scenario {
        Scenario::Check => check::run(report).await,
        Scenario::Actors => actors::run(report).await,
        Scenario::Gateways => gateways::run(report).await,
        Scenario::Commits => commits::run(report).await,
        Scenario::Sidecar => sidecar::run(report).await,
        _ => {}
    }
}
