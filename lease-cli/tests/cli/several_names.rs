//! `lease run A B`.

use crate::harness::{Harness, UNTIL_END};

const NOTHING_HELD: &str = "[]\n";

fn held(harness: &Harness) -> String {
    harness.finish(&mut harness.lease("list --json")).expect(0).out
}

#[test]
fn command_gets_each_name_and_its_token_in_the_order_given() {
    let harness = Harness::new();
    let script = r#"
        echo $LEASE_NAME $LEASE_TOKEN; echo $LEASE_NAME_1 $LEASE_TOKEN_1; echo $LEASE_NAME_2 $LEASE_TOKEN_2
        "$LEASE" list --json > listed
        "$LEASE" run inner -- sh -c 'echo $LEASE_NAME_1 $LEASE_NAME_2 $LEASE_TOKEN_2'"#;
    let out = harness.finish(&mut harness.job("backup", script)).expect(0).out;
    let listed: serde_json::Value =
        serde_json::from_str(&harness.lines("listed").concat()).unwrap();
    let [backup, job] = [0, 1].map(|index| &listed[index]["token"]);
    assert_eq!(out, format!("job {job}\njob {job}\nbackup {backup}\ninner\n"));
    assert_eq!(listed[0]["owner"], listed[1]["owner"]);
    assert_eq!(held(&harness), NOTHING_HELD);
}

#[test]
fn name_that_is_taken_is_named_and_waited_for() {
    let harness = Harness::new();
    let _holder = harness.holder("");
    harness.finish(&mut harness.job("backup -n", "true")).expect(75).saying("job is held");
    harness.finish(&mut harness.lease("run backup -n -- true")).expect(0);

    let waiter = harness.start(&mut harness.job("backup", "echo ran"));
    waiter.await_saying("waiting: job is held");
    harness.touch("end");
    assert_eq!(waiter.end().expect(0).out, "ran\n");
}

#[test]
fn eviction_from_one_name_stops_the_command_and_frees_all() {
    let harness = Harness::new();
    let script = format!("echo up > holders; {UNTIL_END}");
    let holder = harness.start(&mut harness.job("other --ttl 20s", &script));
    harness.await_lines("holders", 1);
    harness.finish(&mut harness.lease("evict other")).expect(0);
    holder.end().expect(76);
    assert_eq!(held(&harness), NOTHING_HELD);
}

#[test]
fn waiting_for_any_name_of_an_enclosing_run_is_refused() {
    let harness = Harness::new();
    let script = r#""$LEASE" run free other -- echo ran"#;
    harness.finish(&mut harness.job("other", script)).expect(2).saying("other is held by the");
}

#[test]
fn bad_names_touch_no_store() {
    let harness = Harness::new();
    let many: Vec<_> = (0..64).map(|number| number.to_string()).collect();
    for (more, named) in [
        ("other job", "\"job\" is given twice"),
        (&many.join(" "), "1 to 64"),
        ("j\u{200b}ob", "200b"),
    ] {
        harness.finish(&mut harness.job(more, "true")).expect(2).saying(named);
    }
    assert!(!harness.path("leases.db").exists());
}
