//! `lease run` under `lease run`.

use nix::sys::signal::Signal;

use crate::harness::{Harness, UNTIL_END};

const OWN_ANCESTOR: &str = "held by the `lease run` that this one runs under";

#[test]
fn waiting_for_an_enclosing_run_is_refused() {
    let harness = Harness::new();
    for script in [
        r#""$LEASE" run job -- echo ran"#,
        r#""$LEASE" run job -E 0 -- echo ran"#,
        r#""$LEASE" run other -- "$LEASE" run third -- "$LEASE" run job -- echo ran"#,
        r#"exec env -i "$LEASE" run job --store sqlite:./leases.db -- echo ran"#,
    ] {
        assert_eq!(
            harness.finish(&mut harness.job("", script)).expect(2).saying(OWN_ANCESTOR).out,
            ""
        );
    }
}

#[test]
fn limited_wait_for_an_enclosing_run_is_over_at_once() {
    let harness = Harness::new();
    let limited = r#""$LEASE" run job -w 1h -E 9 -- true"#;
    harness.finish(&mut harness.job("", limited)).expect(9).saying(OWN_ANCESTOR);
    harness.finish(&mut harness.job("", r#""$LEASE" run job -n -- true"#)).expect(75);
}

#[test]
fn same_name_in_another_store_is_waited_for() {
    let harness = Harness::new();
    let _holder = harness.holder("--store sqlite:other.db");
    let inner = r#""$LEASE" run job --store sqlite:other.db -- echo ran"#;
    let nested = harness.start(&mut harness.job("", inner));
    nested.await_saying("waiting");
    harness.touch("end");
    assert_eq!(nested.end().expect(0).out, "ran\n");
}

#[test]
fn process_that_has_only_a_runs_variables_waits() {
    let harness = Harness::new();
    let script = format!("export -p > variables; echo up > holders; {UNTIL_END}");
    let holder = harness.start(&mut harness.job("--ttl 4s", &script));
    harness.await_lines("holders", 1);
    // As `at` and `tmux` start a command.
    let script = r#". ./variables; exec "$LEASE" run job -- echo ran"#;
    let beside = harness.start(harness.program("sh").args(["-c", script]));
    beside.await_saying("waiting");
    holder.signal(Signal::SIGKILL);
    let afterwards = harness.start(harness.program("sh").args(["-c", script]));
    assert_eq!(beside.end().expect(0).out, "ran\n");
    assert_eq!(afterwards.end().expect(0).out, "ran\n");
}
