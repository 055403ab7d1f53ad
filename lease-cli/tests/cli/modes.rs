//! `lease run --shared` and `--limit`.

use serde_json::json;

use crate::harness::{Harness, UNTIL_END, until};

#[test]
fn readers_run_together_and_a_writer_waits_for_them() {
    let harness = Harness::new();
    let readers = [harness.holder("--shared"), harness.holder("-s")];
    harness.finish(&mut harness.job("-n", "true")).expect(75).saying("shared");
    harness.finish(&mut harness.job("-n --limit 5", "true")).expect(75);
    let writer = harness.start(&mut harness.job("", "echo ran"));
    writer.await_saying("waiting");
    assert_eq!(writer.out(), "");
    until("the writer waits", || harness.status()["waiters"] != json!([]));
    harness.finish(&mut harness.job("-s -w 0.2", "true")).expect(75).saying("first in the queue");
    harness.touch("end");
    assert_eq!(writer.end().expect(0).out, "ran\n");
    for reader in readers {
        reader.end().expect(0);
    }
}

#[test]
fn limit_admits_that_many_and_no_other_limit() {
    let harness = Harness::new();
    let _holders = [harness.holder("--limit 2"), harness.holder("--limit 2")];
    harness.finish(&mut harness.job("-n --limit 2", "true")).expect(75).saying("limit 2");
    for other in ["--limit 3", "--limit 1 -n"] {
        harness.finish(&mut harness.job(other, "true")).expect(2).saying("held with limit 2");
    }
    let waiter = harness.start(&mut harness.job("--limit 2", "echo ran"));
    waiter.await_saying("waiting");
    harness.touch("end");
    assert_eq!(waiter.end().expect(0).out, "ran\n");
}

#[test]
fn status_and_list_show_the_mode_and_each_holder() {
    let harness = Harness::new();
    let _holders = ["blue", "green"].map(|it| harness.holder(&format!("--limit 3 --owner {it}")));
    let status = harness.status();
    assert_eq!((&status["mode"], &status["limit"]), (&json!("semaphore"), &json!(3)));
    assert_eq!(status["holders"].as_array().unwrap().len(), 2);
    assert_eq!(status["owner"], status["holders"][0]["owner"]);
    let listed = harness.finish(&mut harness.lease("list --json")).expect(0).out;
    let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
    assert_eq!(listed[0]["holders"][1]["token"], status["holders"][1]["token"]);
    for words in ["status job", "list"] {
        let out = harness.finish(&mut harness.lease(words)).expect(0).out;
        let lines: Vec<_> = out.lines().filter(|line| line.contains("limit 3")).collect();
        assert!(lines[0].contains("blue@") && lines[1].contains("green@"), "{out}");
    }
}

#[test]
fn eviction_names_one_holder_or_takes_all() {
    let harness = Harness::new();
    let [first, second, mut third, fourth] = [(); 4].map(|()| harness.holder("-s --ttl 20s"));
    let holders = harness.status()["holders"].clone();
    let by_token = format!("evict job --token {}", holders[0]["token"]);
    harness.finish(&mut harness.lease(&by_token)).expect(0);
    harness
        .finish(harness.lease("evict job --holder").arg(holders[1]["owner"].as_str().unwrap()))
        .expect(0);
    first.end().expect(76);
    second.end().expect(76);
    harness.finish(&mut harness.lease(&by_token)).expect(75).saying("nothing evicted");
    harness.finish(&mut harness.lease("evict job --holder blue")).expect(75).saying("whole owner");
    assert!(third.is_running());

    harness.finish(&mut harness.lease("evict job")).expect(0);
    third.end().expect(76);
    fourth.end().expect(76);
    assert_eq!(harness.status()["held"], false);
}

#[test]
fn run_inside_another_is_refused_only_if_it_could_never_start() {
    let harness = Harness::new();
    for (outer, inner, code) in [
        ("-s", "", 2),
        ("", "-s", 2),
        ("--limit 1", "--limit 1", 2),
        ("--limit 2", "--limit 2", 0),
        ("-s", "-s", 0),
    ] {
        let script = format!(r#""$LEASE" run job {inner} -- true"#);
        harness.finish(&mut harness.job(outer, &script)).expect(code);
    }
}

#[test]
fn run_inside_another_of_its_mode_does_not_wait_behind_a_writer() {
    for mode in ["-s", "--limit 2"] {
        let harness = Harness::new();
        let script =
            format!(r#"echo up > holders; {UNTIL_END}; "$LEASE" run job {mode} -- echo inner"#);
        let reader = harness.start(&mut harness.job(mode, &script));
        harness.await_lines("holders", 1);
        let writer = harness.start(&mut harness.job("", "true"));
        until("the writer waits", || harness.status()["waiters"] != json!([]));
        harness.touch("end");
        assert_eq!(reader.end().expect(0).out, "inner\n");
        writer.end().expect(0);
    }
}

#[test]
fn bad_modes_touch_no_store() {
    let harness = Harness::new();
    for (options, named) in [
        ("--limit 0", "1 to 10000"),
        ("--limit 10001", "1 to 10000"),
        ("--limit three", "--limit"),
        ("-s -x", "cannot be used with"),
        ("-s --limit 2", "cannot be used with"),
        ("other -s", "only one lease name"),
    ] {
        harness.finish(&mut harness.job(options, "true")).expect(2).saying(named);
    }
    assert!(!harness.path("leases.db").exists());
}
