//! Against a real etcd. These need the programs that `scripts/test` installs.

use std::time::UNIX_EPOCH;

use lease_testkit::servers::{Etcd, Port};
use lease_testkit::{Link, shift_wall_clock};
use nix::sys::signal::Signal;
use tokio::runtime::Runtime;

use crate::descendants::{assert_term_came_first, rival_finds_no_survivor};
use crate::harness::{Harness, IGNORES_TERM, UNTIL_END};

struct OnEtcd {
    harness: Harness,
    etcd: Etcd,
    link: Link,
    /// The option that reaches the server through the link.
    linked: String,
    runtime: Runtime,
}

fn on_etcd() -> OnEtcd {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let etcd = runtime.block_on(Etcd::start());
    let link = Link::new();
    let mut harness = Harness::new();
    harness.store = format!("etcd://{}", etcd.addresses()[0]);
    let linked = format!("--store etcd://{}", runtime.block_on(link.proxy(etcd.addresses()[0])));
    OnEtcd { harness, etcd, link, linked, runtime }
}

#[test]
fn of_three_terminals_one_runs_and_each_kill_brings_the_next() {
    let OnEtcd { harness, .. } = &on_etcd();
    let script = format!("echo $LEASE_HOLDER >> owners; {IGNORES_TERM}");
    let mut terminals: Vec<_> =
        (0..3).map(|_| harness.start(&mut harness.job("--ttl 5s", &script))).collect();
    for round in 1..=3 {
        harness.await_lines("pids", round * 2);
        let owners = harness.lines("owners");
        assert_eq!(owners.len(), round);
        terminals.retain(|terminal| !owners[round - 1].contains(&format!(":{}:", terminal.pid())));
    }
    assert!(terminals.is_empty());
    assert_eq!(harness.lines("overlaps"), [""; 0]);
}

#[test]
fn holder_that_is_cut_off_is_dead_before_its_rival_starts() {
    for fault in [Link::black_hole, Link::lose_replies] {
        let OnEtcd { harness, link, linked, .. } = &on_etcd();
        rival_finds_no_survivor(harness, linked, |_| fault(link))
            .end()
            .expect(76)
            .saying("expired");
        assert_term_came_first(harness);
    }
}

#[test]
fn holder_that_is_stopped_is_dead_before_its_rival_starts() {
    let OnEtcd { harness, .. } = &on_etcd();
    rival_finds_no_survivor(harness, "", |holder| holder.signal(Signal::SIGSTOP));
}

#[test]
fn wrong_wall_clock_neither_steals_nor_delays() {
    let on_etcd = on_etcd();
    for (harness, shift) in [
        (&on_etcd.harness, 3600),
        (&on_etcd.harness, -3600),
        (&Harness::new(), 3600),
        (&Harness::new(), -3600),
    ] {
        let skewed = |wait: &str| {
            let mut command = harness.lease(&format!("run job -w {wait} -- date +%s"));
            harness.finish(shift_wall_clock(&mut command, shift))
        };
        let holder = harness.holder("--ttl 6s");
        skewed("4s").expect(75);
        drop(holder);
        let its_time: i64 = skewed("20s").expect(0).out.trim().parse().unwrap();
        let true_time = UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        assert!((its_time - true_time - shift).abs() < 600, "libfaketime has no effect");
    }
}

#[test]
fn dead_endpoint_gives_69_and_runs_nothing() {
    let mut harness = Harness::new();
    let port = Port::reserve();
    harness.store = format!("etcd://{}", port.address());
    for words in [
        "run job -- echo ran",
        "run job -n -- echo ran",
        "run job -w 1s -E 0 -- echo ran",
        "status job",
        "watch job",
        "check",
    ] {
        let ended = harness
            .finish(&mut harness.lease(words))
            .expect(69)
            .saying(&port.address().to_string());
        assert_eq!(ended.out, "");
    }
}

#[test]
fn waiter_rides_out_a_restart_of_the_store() {
    let OnEtcd { harness, etcd, runtime, .. } = &on_etcd();
    let holder =
        harness.start(&mut harness.job("--ttl 60s", &format!("echo up >> holders; {UNTIL_END}")));
    harness.await_lines("holders", 1);
    let waiter = harness.start(&mut harness.job("--ttl 5s", "echo ran"));
    waiter.await_saying("waiting");
    runtime.block_on(etcd.restart());
    harness.touch("end");
    holder.end().expect(0);
    assert_eq!(waiter.end().expect(0).out, "ran\n");
    assert_eq!(runtime.block_on(etcd.ctl(&["get", "--prefix", "leasehold/leases"])), "");
}

#[test]
fn wrong_password_gives_78_and_is_not_shown() {
    let OnEtcd { harness, etcd, runtime, .. } = &on_etcd();
    for command in [
        &["user", "add", "root:right"][..],
        &["user", "grant-role", "root", "root"],
        &["auth", "enable"],
    ] {
        runtime.block_on(etcd.ctl(command));
    }
    let with = |password: &str| format!("--store etcd://root:{password}@{}", etcd.addresses()[0]);
    let ended = harness
        .finish(&mut harness.job(&with("hunter2"), "echo ran"))
        .expect(78)
        .saying("password");
    assert!(ended.out.is_empty() && !ended.err.contains("hunter2"));
    let passed = harness.finish(&mut harness.lease(&format!("check {}", with("right")))).expect(0);
    assert!(!passed.out.contains("right"));
}

#[test]
fn short_wait_is_not_stretched_by_a_silent_store() {
    let OnEtcd { harness, link, linked, .. } = &on_etcd();
    link.black_hole();
    harness
        .finish(&mut harness.job(&format!("-w 1s {linked}?lease-operation-timeout=10m"), "true"))
        .expect(69);
}
