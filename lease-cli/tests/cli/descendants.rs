//! No descendant of the command outlives the grant.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{
    Harness, IGNORES_TERM, Running, UNTIL_END, children_of, is_alive, state_of, until,
};

/// Starts a job that ignores TERM and a rival, injects a fault, and checks that the rival found all
/// of the job dead.
pub(crate) fn rival_finds_no_survivor(
    harness: &Harness,
    holder_options: &str,
    inject_fault: impl FnOnce(&Running),
) -> Running {
    let holder =
        harness.start(&mut harness.job(&format!("--ttl 10s {holder_options}"), IGNORES_TERM));
    harness.await_lines("pids", 2);
    let rival = harness.start(&mut harness.job("--ttl 4s", IGNORES_TERM));
    rival.await_saying("waiting");
    inject_fault(&holder);

    let tokens: Vec<u64> =
        harness.await_lines("tokens", 2).iter().map(|it| it.parse().unwrap()).collect();
    assert_eq!(harness.lines("overlaps"), [""; 0], "these were alive when the rival started");
    assert!(tokens[0] < tokens[1]);
    holder
}

pub(crate) fn assert_term_came_first(harness: &Harness) {
    assert_eq!(
        harness.lines("terms").first(),
        harness.lines("tokens").first(),
        "the holder got no TERM"
    );
}

/// Stops the holder at a moment when it does not have the file's write lock.
fn stop(harness: &Harness, holder: &Running, send: fn(&Running, Signal)) {
    let file = rusqlite::Connection::open(harness.path("leases.db")).unwrap();
    file.execute_batch("BEGIN IMMEDIATE").unwrap();
    send(holder, Signal::SIGSTOP);
    until("it has stopped", || state_of(holder.pid()) == Some('T'));
}

#[test]
fn when_lease_is_killed() {
    let harness = Harness::new();
    rival_finds_no_survivor(&harness, "", |holder| holder.signal(Signal::SIGKILL));
    assert_term_came_first(&harness);
}

#[test]
fn when_the_whole_process_group_is_killed() {
    rival_finds_no_survivor(&Harness::new(), "", |holder| holder.signal_group(Signal::SIGKILL));
}

#[test]
fn when_lease_is_stopped() {
    let harness = Harness::new();
    let holder =
        rival_finds_no_survivor(&harness, "", |holder| stop(&harness, holder, Running::signal));
    assert_term_came_first(&harness);
    holder.signal(Signal::SIGCONT);
    holder.end().expect(76).saying("lost");
    assert_eq!(
        harness.status()["token"].to_string(),
        harness.lines("tokens")[1],
        "the successor is untouched"
    );
}

#[test]
fn when_the_whole_process_group_is_stopped() {
    let harness = Harness::new();
    rival_finds_no_survivor(&harness, "", |holder| stop(&harness, holder, Running::signal_group));
}

#[test]
fn when_the_watchdog_is_killed() {
    let harness = Harness::new();
    let holder = rival_finds_no_survivor(&harness, "", |holder| {
        let children = children_of(holder.pid());
        assert_eq!(children.len(), 1);
        kill(children[0], Signal::SIGKILL).unwrap();
    });
    holder.end().expect(137).saying("watchdog");
}

/// Kills those of `root` and its descendants whose name or command line has one of the patterns.
/// All are stopped first, so that none can act on another's death.
fn kill_matching(root: Pid, patterns: &[&str]) {
    let mut tree = vec![root];
    let mut next = 0;
    while let Some(&parent) = tree.get(next) {
        tree.extend(children_of(parent));
        next += 1;
    }
    tree.retain(|pid| {
        let read =
            |file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let text = read("comm") + &read("cmdline").replace('\0', " ");
        patterns.iter().any(|pattern| text.contains(pattern))
    });
    assert!(tree.contains(&root));
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        for &pid in &tree {
            let _ = kill(pid, signal);
        }
    }
}

#[test]
fn when_all_that_match_the_job_are_killed() {
    rival_finds_no_survivor(&Harness::new(), "", |holder| {
        kill_matching(holder.pid(), &["overlaps"])
    });
}

#[test]
fn when_all_that_match_lease_or_its_arguments_are_killed() {
    let patterns = ["lease", "run", "job", "ttl", "watch"];
    rival_finds_no_survivor(&Harness::new(), "", |holder| kill_matching(holder.pid(), &patterns));
}

/// `killall /usr/bin/lease` and `pidof lease` go by the program file.
#[test]
fn watchdog_does_not_show_its_program_file() {
    let harness = Harness::new();
    let script =
        r#"readlink /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/exe; readlink /proc/$PPID/exe"#;
    // As an ordinary user, whoever runs the tests.
    let mut command = harness.program("unshare");
    command.args([
        "--map-user=1000",
        crate::harness::LEASE,
        "run",
        "job",
        "--",
        "sh",
        "-c",
        script,
    ]);
    let files = harness.finish(&mut command).out;
    assert_eq!(files.lines().count(), 1, "{files}");
}

#[test]
fn when_the_command_ends_and_leaves_a_daemon() {
    let harness = Harness::new();
    let script = r#"(setsid sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 60' &)
        until [ -s pids ]; do sleep 0.01; done"#;
    harness.finish(&mut harness.job("--ttl 5s", script)).expect(0);
    assert!(!is_alive(&harness.lines("pids")[0]));
}

pub(crate) fn eviction_stops_the_holder_before_the_rival_starts(harness: &Harness) {
    let evict = |_: &Running| {
        harness.finish(&mut harness.lease("evict job")).expect(0);
    };
    let holder = rival_finds_no_survivor(harness, "", evict);
    assert_term_came_first(harness);
    holder.end().expect(76).saying("evicted");
}

#[test]
fn when_the_lease_is_evicted() {
    eviction_stops_the_holder_before_the_rival_starts(&Harness::new());
}

#[test]
fn children_that_lease_inherited_are_not_the_commands() {
    let harness = Harness::new();
    let script =
        r#"sleep 60 & echo $! > pids; exec "$LEASE" run job -- sh -c 'kill -KILL $PPID; sleep 60'"#;
    harness.finish(harness.program("sh").args(["-c", script])).expect(137);
    let pid = Pid::from_raw(harness.lines("pids")[0].parse().unwrap());
    assert!(is_alive(pid));
    kill(pid, Signal::SIGKILL).unwrap();
}

/// As in a virtual machine that is paused: on waking, the command may end before it is killed.
#[test]
fn command_that_ends_after_the_deadline_is_no_success() {
    let harness = Harness::new();
    let holder =
        harness.start(&mut harness.job("--ttl 6s", &format!("echo $PPID $$ > pids; {UNTIL_END}")));
    let pids = harness.await_lines("pids", 1).remove(0);
    let (watchdog, command) = pids.split_once(' ').unwrap();
    let watchdog = Pid::from_raw(watchdog.parse().unwrap());
    kill(watchdog, Signal::SIGSTOP).unwrap();
    stop(&harness, &holder, Running::signal);
    until("the lease has expired", || harness.status()["held"] == false);

    harness.touch("end");
    until("the command has ended", || !is_alive(command));
    kill(watchdog, Signal::SIGCONT).unwrap();
    until("the watchdog has ended", || !is_alive(watchdog));
    holder.signal(Signal::SIGCONT);
    holder.end().expect(76);
}

#[test]
fn watchdog_that_is_killed_during_the_wait_is_replaced() {
    let harness = Harness::new();
    let holder = harness.holder("");
    let waiter = harness.start(&mut harness.job("", "echo ran"));
    waiter.await_saying("waiting");
    let [watchdog] = children_of(waiter.pid())[..] else { panic!("it has no watchdog yet") };
    kill(watchdog, Signal::SIGKILL).unwrap();
    until("the watchdog is dead", || !is_alive(watchdog));

    holder.signal(Signal::SIGTERM);
    assert_eq!(waiter.end().expect(0).out, "ran\n");
}
