//! A process that takes leases, and reports each check that was true.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use lease_core::{Config, LeaseGuard, LeaseHandle, LeaseProvider, OwnerName};
use serde::{Deserialize, Serialize};

use crate::history::now;

const BLOCK: &str = "chaos";

/// Held for as long as it can be.
pub(super) const STEADY: &str = "steady";
/// Released after a moment, so that handovers meet the faults.
pub(super) const BUSY: &str = "busy";

/// The first line of a contender's input. It ends when that input does.
#[derive(Serialize, Deserialize)]
pub(super) struct ContenderConfig {
    pub(super) keys: Vec<(String, String)>,
    pub(super) balanced: Vec<SocketAddr>,
}

/// A line of its output.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    WallClock(SystemTime),
    /// The check was true at some instant between the two times.
    Held {
        lease: String,
        token: Option<u64>,
        before: Duration,
        after: Duration,
    },
    Ended {
        lease: String,
        lost_at: Option<Duration>,
    },
}

fn report(report: &Report) {
    println!("{}", serde_json::to_string(report).unwrap());
}

pub(super) async fn run(provider: fn(Config) -> LeaseProvider) {
    let line = std::io::stdin().lines().next().unwrap().unwrap();
    let ContenderConfig { keys, balanced } = serde_json::from_str(&line).unwrap();
    std::thread::spawn(|| {
        // The input ends when the parent does.
        for _line in std::io::stdin().lines() {}
        std::process::exit(0);
    });
    if !balanced.is_empty() {
        super::balancer::start(balanced).await;
    }
    report(&Report::WallClock(SystemTime::now()));
    let config = keys.iter().fold(Config::new(), |it, (key, value)| it.with(BLOCK, key, value));
    let provider = provider(config);
    let owner = OwnerName::unique();
    let lease = |name| provider.get_lease(name, BLOCK, &owner).unwrap();
    tokio::join!(contend(lease(STEADY)), contend(lease(BUSY)));
}

async fn contend(lease: LeaseHandle) {
    let name = lease.settings().name.to_string();
    loop {
        let guard = match lease.hold().await {
            Ok(guard) => guard,
            Err(error) => {
                eprintln!("{name}: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let end = (name == BUSY).then(|| now() + Duration::from_millis(fastrand::u64(50..500)));
        // On a thread of its own, so that after a pause the check need not wait for any task.
        let held = tokio::task::spawn_blocking(move || (sample(&guard, end), guard));
        let (lost_at, guard) = held.await.unwrap();
        report(&Report::Ended { lease: name.clone(), lost_at });
        drop(guard);
    }
}

/// Checks until `end`. If the grant is lost first, it says when.
fn sample(guard: &LeaseGuard, end: Option<Duration>) -> Option<Duration> {
    let lease = guard.settings().name.to_string();
    let token = guard.token().ok().map(u64::from);
    loop {
        let before = now();
        let is_held = guard.check_lease();
        let after = now();
        if !is_held {
            return Some(after);
        }
        report(&Report::Held { lease: lease.clone(), token, before, after });
        if end.is_some_and(|end| end <= after) {
            return None;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
