//! `lease cron`, `lease run --once-per` and `--min-hold`.

use std::process::Command;

use lease_testkit::shift_wall_clock;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Harness, UNTIL_END, children_of, until};

/// It has one tick in the past, and none while any test runs.
const RARELY: &str = "0 0 0 1 1 * 2020,2999";

fn once_per(harness: &Harness, options: &str, script: &str) -> Command {
    let mut command = harness.lease(&format!("run job {options} --once-per"));
    command.args([RARELY, "--", "sh", "-c", script]);
    command
}

fn cron(harness: &Harness, words: &str, script: &str) -> Command {
    let mut command = harness.lease(&format!("cron job {words} -- sh -c"));
    command.arg(script);
    command
}

/// Makes the command `lease WORDS` on a host whose wall clock starts at `time`.
fn at(harness: &Harness, time: &str, words: &str) -> Command {
    let mut command = harness.lease(words);
    shift_wall_clock(&mut command, 0).env("FAKETIME", format!("@{time}")).env("TZ", "UTC");
    command
}

#[test]
fn present_tick_runs_once_and_its_end_is_shown() {
    let harness = Harness::new();
    let first = harness.finish(&mut once_per(&harness, "--owner blue", "echo $LEASE_TICK; exit 3"));
    assert_eq!(first.expect(3).out, "2020-01-01T00:00:00Z\n");
    let late = harness.finish(&mut once_per(&harness, "", "echo ran")).expect(0);
    assert_eq!(late.saying("started by blue@").out, "");
    assert_eq!(harness.finish(&mut once_per(&harness, "-q -E 9", "true")).expect(9).err, "");

    let last = &harness.status()["last_tick"];
    assert_eq!((&last["outcome"], &last["reason"]), (&json!("failed"), &json!("exit status 3")));
    for words in ["status job", "list"] {
        let out = harness.finish(&mut harness.lease(words)).expect(0).out;
        assert!(out.contains("2020-01-01T00:00:00Z") && out.contains("failed"), "{out}");
    }
}

#[test]
fn late_host_waits_only_for_the_run_of_an_earlier_tick() {
    let harness = Harness::new();
    let holder = harness.holder("");
    harness.finish(&mut once_per(&harness, "-n", "true")).expect(75).saying("is held by");
    harness.finish(&mut once_per(&harness, "-w 0.2", "true")).expect(75);
    let script = "echo ran >> runs; exec sleep 60";
    let mut hosts = [(); 2].map(|()| harness.start(&mut once_per(&harness, "", script)));
    hosts.iter().for_each(|host| host.await_saying("waiting"));
    harness.touch("end");
    holder.end().expect(0);
    until("the other host gives up", || hosts.iter_mut().any(|host| !host.is_running()));
    assert_eq!(harness.await_lines("runs", 1).len(), 1);
}

#[test]
fn run_that_is_cut_short_starts_again_only_at_least_once() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let harness = Harness::new();
        let script = format!("echo $LEASE_TICK >> runs; {UNTIL_END}");
        let first = harness.start(&mut once_per(&harness, "--ttl 6s", &script));
        harness.await_lines("runs", 1);
        first.signal(signal);
        until("it is shown", || harness.status()["last_tick"]["outcome"] == "cut short");
        harness.touch("end");
        for (options, runs) in [("", 1), ("--at-least-once", 2), ("--at-least-once", 2)] {
            harness.finish(&mut once_per(&harness, options, &script)).expect(0);
            assert_eq!(harness.lines("runs").len(), runs);
        }
    }
}

#[test]
fn cron_runs_each_tick_once_through_restarts_and_leaves_no_process() {
    let harness = Harness::new();
    let script = "echo $LEASE_TICK >> runs; echo ran; exit 1";
    let start = || harness.start(&mut cron(&harness, "300ms --ttl 3s", script));
    let [killed, ended] = [start(), start()];
    harness.await_lines("runs", 3);
    killed.signal(Signal::SIGKILL);
    ended.signal(Signal::SIGTERM);
    ended.end();

    let last = start();
    until("its own runs go on", || last.out().lines().count() >= 6);
    assert!(children_of(last.pid()).len() < 4, "each run leaves a process");
    last.signal(Signal::SIGTERM);
    last.end().saying("has failed: exit status 1");
    let mut runs = harness.lines("runs");
    let count = runs.len();
    runs.sort();
    runs.dedup();
    assert_eq!(runs.len(), count, "a tick has run twice");
}

#[test]
fn cron_ends_if_its_command_cannot_be_run() {
    let harness = Harness::new();
    let ended = harness.finish(&mut harness.lease("cron job 100ms -- no-such-program"));
    ended.expect(127).saying("cut short");
}

#[test]
fn cron_inside_a_run_of_its_name_is_refused() {
    let harness = Harness::new();
    let script = r#""$LEASE" cron job 1s -- true"#;
    harness.finish(&mut harness.job("", script)).expect(2).saying("would never end");
}

#[test]
fn ticks_are_those_of_the_time_zone_whatever_the_hosts_clocks_say() {
    let harness = Harness::new();
    let words = "run job --once-per @daily --timezone Asia/Tokyo -- printenv LEASE_TICK";
    let run = |time| harness.finish(&mut at(&harness, time, words)).expect(0).out;
    assert_eq!(run("2030-05-01 15:00:01"), "2030-05-01T15:00:00Z\n");
    assert_eq!(run("2030-05-01 14:59:30"), "");
    assert_eq!(run("2030-05-02 14:00:00"), "");
    assert_eq!(run("2030-05-09 01:00:00"), "2030-05-08T15:00:00Z\n");
}

#[test]
fn host_whose_clock_is_far_ahead_is_named_until_its_tick_is_forgotten() {
    let harness = Harness::new();
    harness
        .finish(&mut at(
            &harness,
            "2099-01-01 00:00:00",
            "run job --owner fast --once-per 1s -- true",
        ))
        .expect(0);
    let refused = harness.finish(&mut harness.job("-q --once-per 1s", "echo ran")).expect(78);
    assert_eq!(refused.saying("fast@").saying("lease forget-tick").out, "");
    let staying = harness.start(&mut cron(&harness, "200ms -q", "echo ran"));
    staying.await_saying("fast@");

    harness.finish(&mut harness.lease("forget-tick job")).expect(0);
    until("ticks run again", || staying.out().contains("ran"));
}

#[test]
fn cron_goes_on_after_its_clock_is_set_back() {
    let harness = Harness::new();
    let set_clock = |offset| {
        std::fs::write(harness.path("next-offset"), offset).unwrap();
        std::fs::rename(harness.path("next-offset"), harness.path("offset")).unwrap();
    };
    set_clock("+400d");
    let mut command = cron(&harness, "200ms", "echo $LEASE_TICK");
    shift_wall_clock(&mut command, 0);
    command.env_remove("FAKETIME").env("FAKETIME_NO_CACHE", "1");
    let host = harness.start(command.env("FAKETIME_TIMESTAMP_FILE", harness.path("offset")));
    until("a tick runs", || !host.out().is_empty());
    set_clock("+0");
    host.await_saying("lease forget-tick");
    harness.finish(&mut harness.lease("forget-tick job")).expect(0);
    let has_gone_back = |out: String| out.lines().last() < out.lines().next();
    until("ticks run again", || has_gone_back(host.out()));
}

#[test]
fn bad_schedules_touch_no_store() {
    let harness = Harness::new();
    for (arguments, named) in [
        (&["61 * * * *"][..], "not a cron expression"),
        (&["0 0 31 4 *"], "never fires"),
        (&["0 0 0 1 1 * 2020"], "never fires"),
        (&["soon"], "not a duration"),
        (&["@daily", "--timezone", "Mars/Base"], "not a time zone"),
        (&["1d", "--timezone", "UTC"], "has no time zone"),
    ] {
        for words in ["cron job", "run job --once-per"] {
            let mut command = harness.lease(words);
            harness.finish(command.args(arguments).args(["--", "true"])).expect(2).saying(named);
        }
    }
    for options in ["--timezone UTC", "--at-least-once", "other --once-per 1m", "-s --once-per 1m"]
    {
        harness.finish(&mut harness.job(options, "true")).expect(2).saying("--once-per");
    }
    assert!(!harness.path("leases.db").exists());
}

#[test]
fn min_hold_outlasts_a_host_that_is_stopped_or_dies() {
    let during_the_command = format!("echo ran >> runs; {UNTIL_END}");
    for (signal, script) in
        [(Signal::SIGTERM, "echo ran >> runs"), (Signal::SIGKILL, &*during_the_command)]
    {
        let harness = Harness::new();
        let first = harness.start(&mut harness.job("--min-hold 10m --ttl 6s", script));
        harness.await_lines("runs", 1);
        first.signal(signal);
        until("the lease itself is free", || harness.status()["held"] == false);
        let late = harness.finish(&mut harness.job("--min-hold 10m -E 0", "echo ran")).expect(0);
        assert_eq!(late.saying("counts as held until").out, "");

        harness
            .finish(&mut harness.lease("evict job"))
            .expect(0)
            .saying("--min-hold of job is ended");
        assert_eq!(
            harness.finish(&mut harness.job("--min-hold 1ms", "echo ran")).expect(0).out,
            "ran\n"
        );
    }
}
