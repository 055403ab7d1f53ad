mod actors;
mod check;
mod cycle;
mod handover;
mod load;
mod rebalance;
mod takeover;
mod waiters;

use clap::ValueEnum;

pub(crate) use self::takeover::be_the_holder;
use crate::report::Report;
use crate::server::{Server, Store};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Scenario {
    Check,
    Cycle,
    Handover,
    Takeover,
    Waiters,
    Load,
    Rebalance,
    Actors,
}

/// An empty choice is all. Only one server runs at a time.
pub(crate) async fn run(scenarios: &[Scenario], stores: &[Store], report: &mut Report) {
    let wants = |scenario| scenarios.is_empty() || scenarios.contains(&scenario);
    if wants(Scenario::Check) {
        check::run(report).await;
    }
    let needs_servers = scenarios.is_empty()
        || scenarios.iter().any(|it| !matches!(it, Scenario::Check | Scenario::Actors));
    for store in if stores.is_empty() { Store::value_variants() } else { stores }
        .iter()
        .filter(|_| needs_servers)
    {
        let server = &Server::start(*store).await;
        for scenario in Scenario::value_variants().iter().filter(|scenario| wants(**scenario)) {
            match scenario {
                Scenario::Cycle => cycle::run(server, report).await,
                Scenario::Handover => handover::run(server, report).await,
                Scenario::Takeover => takeover::run(server, report).await,
                Scenario::Waiters => waiters::run(server, report).await,
                Scenario::Load => load::run(server, report).await,
                Scenario::Rebalance if *store == Store::Etcd => {
                    rebalance::run(server, report).await
                }
                Scenario::Check | Scenario::Rebalance | Scenario::Actors => {}
            }
        }
    }
    if wants(Scenario::Actors) {
        actors::run(report).await;
    }
}
