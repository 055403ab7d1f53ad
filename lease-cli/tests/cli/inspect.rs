//! `status`, `list`, `watch`, `evict`, `check` and `completions`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Harness, until};

#[test]
fn status_shows_the_holder_and_not_its_arguments() {
    let harness = Harness::new();
    let earlier = harness.use_up_a_token();
    assert_eq!(harness.finish(&mut harness.lease("status job")).expect(0).out, "job is free\n");
    let free = harness.status();
    assert_eq!(
        [&free["name"], &free["held"], &free["owner"]],
        [&json!("job"), &json!(false), &Value::Null]
    );

    let _holder = harness.holder("--owner blue --ttl 90s");
    let held = harness.status();
    assert_eq!(
        [&held["held"], &held["token"], &held["note"], &held["ttl"]],
        [&json!(true), &json!(earlier + 1), &json!("sh"), &json!("1m 30s")]
    );
    assert!(held["owner"].as_str().unwrap().starts_with("blue@") && held["since"].is_string());
}

#[test]
fn list_filters_by_prefix_and_escapes_what_could_steer_a_terminal() {
    let harness = Harness::new();
    harness.use_up_a_token();
    assert_eq!(harness.finish(&mut harness.lease("list --json")).expect(0).out, "[]\n");
    let hostile = "job/\x1b[2J\nfake";
    let _other = harness.hold_in_process(hostile, "\x07");
    let _holder = harness.holder("");

    let table = harness.finish(&mut harness.lease("list")).expect(0).out;
    assert_eq!(table.lines().count(), 3, "{table}");
    assert!(table.contains(r"job/\u{1b}[2J\nfake") && !table.contains(['\x1b', '\x07']), "{table}");
    let listed: Value =
        serde_json::from_str(&harness.finish(&mut harness.lease("list job/ --json")).out).unwrap();
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["name"]), (1, &json!(hostile)));
}

#[test]
fn mistyped_file_is_neither_free_nor_created() {
    let harness = Harness::new();
    for words in ["status job", "list", "evict job"] {
        let ended = harness.finish(&mut harness.lease(words)).expect(78).saying("does not exist");
        assert_eq!(ended.out, "");
    }
    harness.start(&mut harness.lease("watch job")).await_saying("does not exist");
    assert!(!harness.path("leases.db").exists());
    assert_eq!(
        harness.finish(&mut harness.lease("status job --local")).expect(0).out,
        "job is free\n"
    );
}

#[test]
fn watch_prints_a_line_per_change() {
    let harness = Harness::new();
    let watch = harness.start(&mut harness.lease("watch job --json"));
    let await_line =
        |count| until("a change is printed", || watch.out().matches('\n').count() >= count);
    await_line(1);
    let _holder = harness.holder("--ttl 3s");
    await_line(2);
    harness.touch("end");
    await_line(3);
    let held = |line| serde_json::from_str::<Value>(line).unwrap()["held"].clone();
    assert_eq!(watch.out().lines().map(held).collect::<Vec<_>>(), [false, true, false]);
}

#[test]
fn evict_with_a_token_frees_only_that_grant() {
    let harness = Harness::new();
    let holder = harness.holder("--ttl infinite");
    holder.signal(Signal::SIGKILL);
    let token = &harness.status()["token"];
    let evict_it = format!("evict job --token {token}");
    harness
        .finish(&mut harness.lease("evict job --token 7"))
        .expect(75)
        .saying(&format!("token {token}"));
    assert_eq!(harness.status()["held"], true);
    let evict = harness.finish(&mut harness.lease(&evict_it)).expect(0).saying("--force");
    assert!(evict.out.starts_with("evicted "));
    assert_eq!(harness.status()["held"], true);
    harness.finish(&mut harness.lease(&format!("{evict_it} --force"))).expect(0);
    assert_eq!(harness.finish(&mut harness.lease("evict job")).expect(0).out, "job is free\n");
}

#[test]
fn check_passes_and_completions_need_no_store() {
    let harness = Harness::new();
    assert!(harness.finish(&mut harness.lease("check")).expect(0).out.starts_with("ok: "));
    let script =
        harness.finish(harness.lease("completions bash").env_remove("LEASE_STORE")).expect(0).out;
    assert!(script.contains("--min-hold"));
}

#[test]
fn config_file_names_the_same_store_from_any_folder() {
    let harness = Harness::new();
    std::fs::write(
        harness.path("lease.toml"),
        "[app.jobs]\nlease-class = 'sqlite'\npath = 'leases.db'\n",
    )
    .unwrap();
    std::fs::create_dir(harness.path("elsewhere")).unwrap();
    let _holder = harness.holder("");
    let mut by_flags = harness.job("-n --config ../lease.toml --use app.jobs", "true");
    harness
        .finish(by_flags.current_dir(harness.path("elsewhere")).env("LEASE_STORE", "memory:"))
        .expect(75);
    let mut by_variables = harness.job("-n", "true");
    by_variables
        .env_remove("LEASE_STORE")
        .env("LEASE_CONFIG", "lease.toml")
        .env("LEASE_USE", "app.jobs");
    harness.finish(&mut by_variables).expect(75);
}

#[test]
fn status_shows_the_waiters_in_the_order_in_which_they_then_run() {
    let harness = Harness::new();
    let holder = harness.holder("");
    let labels = ["two", "three", "five", "six", "seven"];
    let count_waiters = || harness.status()["waiters"].as_array().unwrap().len();
    let mut waiters = Vec::new();
    for label in labels {
        let script = format!("echo {label} >> turns");
        waiters.push(harness.start(&mut harness.job(&format!("--owner {label}"), &script)));
        until("the waiter is shown", || count_waiters() == waiters.len());
    }
    let text = harness.finish(&mut harness.lease("status job")).expect(0).out;
    assert!(text.lines().nth(2).unwrap().starts_with("  waiter 2: three@"), "{text}");
    assert!(harness.status()["waiters"][4]["owner"].as_str().unwrap().starts_with("seven@"));

    harness.touch("end");
    for process in [holder].into_iter().chain(waiters) {
        process.end().expect(0);
    }
    assert_eq!(harness.lines("turns"), labels);
}
