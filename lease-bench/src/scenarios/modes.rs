//! Empty sections under a semaphore and a shared lock, through `run()`. On ZooKeeper they take turns
//! with Curator's.

use super::rates::{TURN, TURNS, Work, median};
use crate::curator::Curator;
use crate::report::Report;
use crate::sections::Section;
use crate::server::{Server, Store};

const PERMITS: usize = 3;

/// Java needs this many to compile its code.
const WARM_UP_TURNS: usize = 8;

const MIXES: [(&str, [&str; 6]); 3] = [
    ("six clients on three permits", ["permit"; 6]),
    ("six readers", ["reader"; 6]),
    ("four readers and two writers", ["reader", "reader", "reader", "reader", "writer", "writer"]),
];

pub(super) async fn run(server: &Server, report: &mut Report) {
    for (mix, roles) in MIXES {
        compare(server, mix, &roles, report).await;
    }
}

fn section(server: &Server, name: &str, role: &str) -> Section {
    let leases = leasehold::open(server.url(120)).unwrap();
    let lease = match role {
        "permit" => leases.semaphore(name, PERMITS),
        "reader" => leases.shared(name),
        _ => leases.lease(name),
    };
    Section::Ours(lease.unwrap())
}

async fn compare(server: &Server, mix: &str, roles: &[&str], report: &mut Report) {
    let store = server.store;
    let name = format!("modes-{}", fastrand::u64(..));
    let mut sections = roles.iter().map(|role| section(server, &name, role)).collect();
    let mut theirs =
        (store == Store::ZooKeeper).then(|| Curator::start(server, &name, PERMITS, roles));
    let warm_up_turns = if theirs.is_some() { WARM_UP_TURNS } else { 1 };
    let mut our_rates = Vec::new();
    let mut their_rates = Vec::new();
    for _ in 0..warm_up_turns + TURNS {
        our_rates.push(Work::OneName.measure(&mut sections).await);
        if let Some(theirs) = &mut theirs {
            their_rates.push(theirs.measure(TURN).await);
        }
    }
    let what = format!("{store}: {mix}, changes of hands");
    let ours = median(our_rates.split_off(warm_up_turns));
    let Some(mut curator) = theirs else {
        return report.add(what, format!("{ours:.0} a second"), "none", true);
    };
    let theirs = median(their_rates.split_off(warm_up_turns));
    report.rate(what, ours, ("Curator", theirs), 1.0);

    let ours = requests_for_each(server, Work::OneName.measure(&mut sections)).await;
    let theirs = requests_for_each(server, curator.measure(TURN)).await;
    report.add(
        format!("{store}: requests for each"),
        format!("{ours}; Curator {theirs}"),
        "none",
        true,
    );
}

/// Runs one turn, which returns its rate, and describes what the server has counted.
async fn requests_for_each(server: &Server, turn: impl Future<Output = f64>) -> String {
    let (requests_before, writes_before) = server.requests().await;
    let changes = turn.await * TURN.as_secs_f64();
    let (requests, writes) = server.requests().await;
    let writes = (writes - writes_before) / changes;
    let reads = (requests - requests_before) / changes - writes;
    format!("{writes:.1} writes and {reads:.1} reads")
}
