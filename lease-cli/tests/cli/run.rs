//! `lease run`: waiting, exit status, environment and signals.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::harness::{Harness, UNTIL_END, until};

#[test]
fn three_contenders_run_one_after_another() {
    let harness = Harness::new();
    let script = "mkdir inside && echo $LEASE_TOKEN >> tokens && sleep 0.3 && rmdir inside";
    let local = || harness.start(harness.job("--local", script).env_remove("LEASE_STORE"));
    for contender in [local(), local(), local()] {
        contender.end().expect(0);
    }
    let tokens: Vec<u64> = harness.lines("tokens").iter().map(|it| it.parse().unwrap()).collect();
    assert_eq!(tokens, [0, 1, 2].map(|step| tokens[0] + step));
    assert!(harness.path(".local/state/leasehold/leases.db").exists());
}

#[test]
fn command_gets_its_arguments_variables_and_streams() {
    let harness = Harness::new();
    let token = harness.use_up_a_token() + 1;
    let script = r#"printf 'in\n' | "$LEASE" run 'a b/$(c)' --owner blue -- \
        sh -c 'cat; echo "$LEASE_NAME|$LEASE_TOKEN|$1|$2"; echo "$LEASE_HOLDER" >&2' sh -n '' | tr a-z A-Z"#;
    let ended = harness.finish(harness.program("sh").args(["-c", script])).expect(0);
    assert_eq!(ended.out, format!("IN\nA B/$(C)|{token}|-N|\n"));
    assert!(ended.err.starts_with("blue@") && ended.err.lines().count() == 1, "{}", ended.err);
}

#[test]
fn command_gets_long_arguments_that_are_not_utf_8() {
    let harness = Harness::new();
    let argument = OsString::from_vec(vec![0xff; 100_000]);
    let mut job = harness.job("", r#"printf %s "$@" | tr -cd '\377' | wc -c"#);
    job.arg("sh").args([&argument; 4]);
    assert_eq!(harness.finish(&mut job).expect(0).out, "400000\n");
}

#[test]
fn exit_status_is_the_commands_and_the_lease_is_freed() {
    let harness = Harness::new();
    harness.finish(&mut harness.job("-n", "exit 42")).expect(42);
    harness.finish(&mut harness.job("-n", "kill -KILL $$")).expect(137);
    harness.finish(&mut harness.job("-n", "kill -35 $$")).expect(163);
    harness.finish(&mut harness.lease("run job -n -- ./missing")).expect(127).saying("./missing");
    harness.touch("data");
    harness.finish(&mut harness.lease("run job -n -- ./data")).expect(126).saying("./data");
    assert_eq!(harness.status()["held"], false);
}

#[test]
fn taken_lease_gives_75_or_the_chosen_code_and_names_the_holder() {
    let harness = Harness::new();
    // The same label, on the same host: still another owner.
    let _holder = harness.holder("--owner blue");
    for (options, code) in [
        ("-n --owner blue", 75),
        ("-w 300ms", 75),
        ("-w 0s", 75),
        ("-n -E 0", 0),
        ("--min-hold 1s -E 9", 9),
    ] {
        let ended = harness
            .finish(&mut harness.job(options, "echo ran"))
            .expect(code)
            .saying("held by blue@");
        assert_eq!(ended.out, "");
    }
}

#[test]
fn waiter_says_who_holds_and_follows_a_terminated_holder_at_once() {
    let harness = Harness::new();
    let holder = harness.holder("--owner blue --ttl 10m");
    let waiter = harness.start(&mut harness.job("", "echo ran"));
    waiter.await_saying("held by blue@");
    holder.signal(Signal::SIGTERM);
    holder.end().expect(143);
    assert_eq!(waiter.end().expect(0).out, "ran\n");
}

#[test]
fn signal_ends_a_wait() {
    let harness = Harness::new();
    let _holder = harness.holder("");
    let waiter = harness.start(&mut harness.job("", "echo ran"));
    waiter.await_saying("waiting");
    waiter.signal(Signal::SIGTERM);
    assert_eq!(waiter.end().expect(143).out, "");
}

#[test]
fn signals_are_passed_on_and_heartbeats_outlast_a_slow_stop() {
    let harness = Harness::new();
    let script = format!(
        "for s in HUP USR1 TERM; do trap \"echo $s >> got\" $s; done; echo up >> got; {UNTIL_END}; exit 3"
    );
    let job = harness.start(&mut harness.job("--ttl 6s", &script));
    for (count, signal) in
        [Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGTERM].into_iter().enumerate()
    {
        harness.await_lines("got", count + 1);
        job.signal(signal);
    }
    assert_eq!(harness.await_lines("got", 4), ["up", "HUP", "USR1", "TERM"]);
    harness.finish(&mut harness.job("-w 7s", "true")).expect(75);
    harness.touch("end");
    job.end().expect(3);
}

#[test]
fn ignored_signal_stays_ignored_for_the_command() {
    let harness = Harness::new();
    let script = r#"trap '' HUP; exec "$LEASE" run job -- sh -c 'kill -HUP $$; echo alive'"#;
    assert_eq!(harness.finish(harness.program("sh").args(["-c", script])).expect(0).out, "alive\n");
}

#[test]
fn min_hold_keeps_the_lease_after_a_failed_command() {
    let harness = Harness::new();
    let start = Instant::now();
    harness.finish(&mut harness.job("--min-hold 1s", "exit 5")).expect(5);
    assert!(start.elapsed() >= Duration::from_secs(1));

    let job =
        harness.start(&mut harness.job("--min-hold 10m --ttl 6s", "echo ran >> runs; exit 5"));
    harness.await_lines("runs", 1);
    harness.finish(&mut harness.job("-w 7s", "true")).expect(75);
    job.signal(Signal::SIGTERM);
    job.end().expect(5);
    assert_eq!(harness.status()["held"], false);
}

#[test]
fn pipe_ends_when_the_command_closes_it() {
    let harness = Harness::new();
    let script = r#""$LEASE" run job --min-hold 10m -- echo done | { cat; echo closed; }"#;
    let pipeline = harness.start(harness.program("sh").args(["-c", script]));
    until("the reader sees the end", || pipeline.out() == "done\nclosed\n");
    pipeline.signal_group(Signal::SIGTERM);
}

#[test]
fn status_is_right_when_child_signals_were_ignored() {
    let harness = Harness::new();
    let words = [
        "--ignore-signal=CHLD",
        crate::harness::LEASE,
        "run",
        "job",
        "--",
        "sh",
        "-c",
        "sleep 60 & exit 7",
    ];
    harness.finish(harness.program("env").args(words)).expect(7);
}

#[test]
fn options_can_be_spelled_as_for_flock() {
    let harness = Harness::new();
    harness.finish(&mut harness.lease("run -x -w 5 job -- true")).expect(0);
    let _holder = harness.holder("--exclusive");
    for options in ["--nonblock", "--nb", "-xn", "-e -w 0", "--timeout .2", "--wait=0.2"] {
        harness.finish(&mut harness.job(options, "true")).expect(75);
    }
    let start = Instant::now();
    harness.finish(&mut harness.job("-w 1", "true")).expect(75);
    assert!(start.elapsed() >= Duration::from_secs(1));
    harness.finish(&mut harness.job("-w 99999999999", "true")).expect(2).saying("365 days");
}

#[test]
fn ttl_comes_from_the_flag_or_else_the_variable() {
    let harness = Harness::new();
    let status = r#""$LEASE" status job"#;
    for (options, shown) in [("", "ttl 45s"), ("--ttl 50s", "ttl 50s")] {
        let out =
            harness.finish(harness.job(options, status).env("LEASE_TTL", "45s")).expect(0).out;
        assert!(out.contains(shown), "{out}");
    }
    let mut unitless = harness.job("", "true");
    harness.finish(unitless.env("LEASE_TTL", "45")).expect(78).saying("LEASE_TTL: 45 needs a unit");
}

#[test]
fn quiet_says_only_what_went_wrong() {
    let harness = Harness::new();
    let _holder = harness.holder("");
    for options in ["--quiet -n", "-q -w 200ms"] {
        assert_eq!(harness.finish(&mut harness.job(options, "true")).expect(75).err, "");
    }
    harness.finish(&mut harness.lease("run other -q -- ./missing")).expect(127).saying("./missing");
}

#[test]
fn user_signals_do_not_end_a_wait() {
    let harness = Harness::new();
    let _holder = harness.holder("");
    let waiter = harness.start(&mut harness.job("", "echo ran"));
    waiter.await_saying("waiting");
    waiter.signal(Signal::SIGUSR1);
    waiter.signal(Signal::SIGUSR2);
    harness.touch("end");
    assert_eq!(waiter.end().expect(0).out, "ran\n");
}

#[test]
fn man_page_has_every_subcommand_and_needs_no_store() {
    let harness = Harness::new();
    let page = harness.finish(harness.lease("man").env_remove("LEASE_STORE")).expect(0).out;
    for part in [".TH lease 1", "lease run", r"\-\-min\-hold", "lease evict", "LEASE_TTL", "76"] {
        assert!(page.contains(part), "{part} is not in {page}");
    }
}
