//! Against a real etcd. These need the programs that `scripts/test` installs.

use lease_testkit::Link;
use lease_testkit::servers::{Etcd, Port};
use nix::sys::signal::Signal;
use tokio::runtime::Runtime;

use crate::descendants::{assert_term_came_first, rival_finds_no_survivor};
use crate::rig::{LEASE, Rig, STUBBORN, UNTIL_END};

struct OnEtcd {
    rig: Rig,
    etcd: Etcd,
    link: Link,
    /// The option that reaches the server through the link.
    linked: String,
    runtime: Runtime,
}

fn on_etcd() -> OnEtcd {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let (etcd, link, mut rig) = (runtime.block_on(Etcd::start()), Link::new(), Rig::new());
    rig.store = format!("etcd://{}", etcd.addresses()[0]);
    let linked = format!("--store etcd://{}", runtime.block_on(link.proxy(etcd.addresses()[0])));
    OnEtcd { rig, etcd, link, linked, runtime }
}

#[test]
fn of_three_terminals_one_runs_and_each_kill_brings_the_next() {
    let OnEtcd { rig, .. } = &on_etcd();
    let script = format!("echo $LEASE_HOLDER >> owners; {STUBBORN}");
    let mut terminals: Vec<_> =
        (0..3).map(|_| rig.start(&mut rig.job("--ttl 5s", &script))).collect();
    for round in 1..=3 {
        rig.await_lines("pids", round * 2);
        let owners = rig.lines("owners");
        assert_eq!(owners.len(), round);
        terminals.retain(|terminal| !owners[round - 1].contains(&format!(":{}:", terminal.pid())));
    }
    assert!(terminals.is_empty());
    assert_eq!(rig.lines("overlaps"), [""; 0]);
}

#[test]
fn holder_that_is_cut_off_is_dead_before_its_rival_starts() {
    for fault in [Link::black_hole, Link::lose_replies] {
        let OnEtcd { rig, link, linked, .. } = &on_etcd();
        rival_finds_no_survivor(rig, linked, |_| fault(link)).end().expect(76).saying("expired");
        assert_term_came_first(rig);
    }
}

#[test]
fn holder_that_is_stopped_is_dead_before_its_rival_starts() {
    let OnEtcd { rig, .. } = &on_etcd();
    rival_finds_no_survivor(rig, "", |holder| holder.signal(Signal::SIGSTOP));
}

#[test]
fn wrong_wall_clock_neither_steals_nor_delays() {
    let on_etcd = on_etcd();
    for (rig, shift) in
        [(&on_etcd.rig, "+1h"), (&on_etcd.rig, "-1h"), (&Rig::new(), "+1h"), (&Rig::new(), "-1h")]
    {
        let skewed = |wait: &str| {
            let mut command = rig.program("faketime");
            command
                .env("DONT_FAKE_MONOTONIC", "1")
                .args(["-f", shift, LEASE, "run", "job", "-w", wait, "--", "true"]);
            rig.finish(&mut command)
        };
        let holder = rig.holder("--ttl 3s");
        skewed("1s").expect(75);
        drop(holder);
        skewed("20s").expect(0);
    }
}

#[test]
fn dead_endpoint_gives_69_and_runs_nothing() {
    let (mut rig, port) = (Rig::new(), Port::reserve());
    rig.store = format!("etcd://{}", port.address());
    for words in [
        "run job -- echo ran",
        "run job -n -- echo ran",
        "run job -w 1s -E 0 -- echo ran",
        "status job",
        "watch job",
        "check",
    ] {
        let ended =
            rig.finish(&mut rig.lease(words)).expect(69).saying(&port.address().to_string());
        assert_eq!(ended.out, "");
    }
}

#[test]
fn waiter_rides_out_a_restart_of_the_store() {
    let OnEtcd { rig, etcd, runtime, .. } = &on_etcd();
    let holder = rig.start(&mut rig.job("--ttl 60s", &format!("echo up >> holders; {UNTIL_END}")));
    rig.await_lines("holders", 1);
    let waiter = rig.start(&mut rig.job("--ttl 5s", "echo ran"));
    waiter.await_saying("waiting");
    runtime.block_on(etcd.restart());
    rig.touch("end");
    holder.end().expect(0);
    assert_eq!(waiter.end().expect(0).out, "ran\n");
    assert_eq!(runtime.block_on(etcd.ctl(&["get", "--prefix", "leasehold/leases"])), "");
}

#[test]
fn wrong_password_gives_78_and_is_not_shown() {
    let OnEtcd { rig, etcd, runtime, .. } = &on_etcd();
    for command in [
        &["user", "add", "root:right"][..],
        &["user", "grant-role", "root", "root"],
        &["auth", "enable"],
    ] {
        runtime.block_on(etcd.ctl(command));
    }
    let with = |password: &str| format!("--store etcd://root:{password}@{}", etcd.addresses()[0]);
    let ended =
        rig.finish(&mut rig.job(&with("hunter2"), "echo ran")).expect(78).saying("password");
    assert!(ended.out.is_empty() && !ended.err.contains("hunter2"));
    let passed = rig.finish(&mut rig.lease(&format!("check {}", with("right")))).expect(0);
    assert!(!passed.out.contains("right"));
}

#[test]
fn short_wait_is_not_stretched_by_a_silent_store() {
    let OnEtcd { rig, link, linked, .. } = &on_etcd();
    link.black_hole();
    rig.finish(&mut rig.job(&format!("-w 1s {linked}?lease-operation-timeout=10m"), "true"))
        .expect(69);
}
