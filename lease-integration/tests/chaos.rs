//! A short round of every fault on each store.

#![allow(clippy::unwrap_used)]

use std::process::Command;

use lease_testkit::history::{History, Sharing};
use lease_testkit::servers::Scratch;

/// Runs the chaos command, and returns the exit status, the verdict and the history.
fn run(store: &str, options: &[&str]) -> (Option<i32>, String, History) {
    let folder = Scratch::new();
    let mut chaos = Command::new(env!("CARGO_BIN_EXE_lease-chaos"));
    chaos.args(["run", store, "--duration=0s", "--out"]).arg(folder.join(""));
    let output = chaos.args(options).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let history = std::fs::read(folder.join(format!("{store}.json"))).expect(&text);
    assert!(folder.join(format!("{store}.svg")).exists());
    (output.status.code(), text, serde_json::from_slice(&history).unwrap())
}

fn is_sound(store: &str, faults: usize) {
    let history = is_sound_with(store, faults, &["--ttl=3s", "--earlier=released-lease"]);
    let mut steady = history.spans.iter().filter(|span| span.lease == "steady");
    assert!(steady.any(|span| span.holder == "earlier release"), "nothing was upgraded");
}

fn is_sound_with(store: &str, faults: usize, options: &[&str]) -> History {
    let (status, text, history) = run(store, options);
    assert_eq!((status, history.faults.len()), (Some(0), faults), "{text}");
    assert!(history.spans.iter().any(|span| span.lost_at.is_some()), "no fault had any effect");
    let has = |sharing| history.spans.iter().any(|span| span.sharing == sharing);
    assert!(
        has(Sharing::Shared) && has(Sharing::Permits(2)) && !history.ticks.is_empty(),
        "{text}"
    );
    history
}

#[test]
fn etcd() {
    is_sound("etcd", 14);
}

#[test]
fn zookeeper() {
    is_sound("zookeeper", 14);
}

#[test]
fn redis_sentinel() {
    is_sound("redis-sentinel", 14);
}

#[test]
fn redis_cluster() {
    is_sound("redis-cluster", 14);
}

#[test]
fn kubernetes() {
    is_sound("kubernetes", 14);
}

/// The released `lease` does not have this store.
#[test]
fn postgres() {
    is_sound_with("postgres", 13, &["--ttl=3s"]);
}

#[test]
fn sqlite() {
    is_sound("sqlite", 3);
}

#[test]
fn stopped_leader_costs_no_lease_on_any_store() {
    std::thread::scope(|scope| {
        for store in ["etcd", "zookeeper", "redis-sentinel", "redis-cluster", "kubernetes"] {
            scope.spawn(move || {
                let (status, text, history) = run(store, &["--ttl=15s", "--faults=stop-leader"]);
                assert!(status == Some(0) && history.faults[0].is_benign, "{text}");
            });
        }
    });
}

#[test]
fn broken_lease_is_caught() {
    // Thrice, since a holder that is stopped inside a transaction keeps its rivals out.
    let (status, text, _) =
        run("broken", &["--ttl=3s", "--faults=stop-holder,stop-holder,stop-holder"]);
    assert!(status == Some(1) && text.contains("overlap: "), "{text}");
}
