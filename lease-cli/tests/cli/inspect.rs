//! `status`, `list`, `watch`, `evict`, `check` and `completions`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::{Rig, until};

#[test]
fn status_shows_the_holder_and_not_its_arguments() {
    let rig = Rig::new();
    let earlier = rig.use_up_a_token();
    assert_eq!(rig.finish(&mut rig.lease("status job")).expect(0).out, "job is free\n");
    let free = rig.status();
    assert_eq!(
        [&free["name"], &free["held"], &free["owner"]],
        [&json!("job"), &json!(false), &Value::Null]
    );

    let _holder = rig.holder("--owner blue --ttl 90s");
    let held = rig.status();
    assert_eq!(
        [&held["held"], &held["token"], &held["note"], &held["ttl"]],
        [&json!(true), &json!(earlier + 1), &json!("sh"), &json!("1m 30s")]
    );
    assert!(held["owner"].as_str().unwrap().starts_with("blue@") && held["since"].is_string());
}

#[test]
fn list_filters_by_prefix_and_escapes_what_could_steer_a_terminal() {
    let rig = Rig::new();
    rig.use_up_a_token();
    assert_eq!(rig.finish(&mut rig.lease("list --json")).expect(0).out, "[]\n");
    let hostile = "job/\x1b[2J\nfake";
    let _other = rig.hold_in_process(hostile, "\x07");
    let _holder = rig.holder("");

    let table = rig.finish(&mut rig.lease("list")).expect(0).out;
    assert_eq!(table.lines().count(), 3, "{table}");
    assert!(table.contains(r"job/\u{1b}[2J\nfake") && !table.contains(['\x1b', '\x07']), "{table}");
    let listed: Value =
        serde_json::from_str(&rig.finish(&mut rig.lease("list job/ --json")).out).unwrap();
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["name"]), (1, &json!(hostile)));
}

#[test]
fn mistyped_file_is_neither_free_nor_created() {
    let rig = Rig::new();
    for words in ["status job", "list", "evict job"] {
        let ended = rig.finish(&mut rig.lease(words)).expect(78).saying("does not exist");
        assert_eq!(ended.out, "");
    }
    rig.start(&mut rig.lease("watch job")).await_saying("does not exist");
    assert!(!rig.path("leases.db").exists());
    assert_eq!(rig.finish(&mut rig.lease("status job --local")).expect(0).out, "job is free\n");
}

#[test]
fn watch_prints_a_line_per_change() {
    let rig = Rig::new();
    let watch = rig.start(&mut rig.lease("watch job --json"));
    let await_line =
        |count| until("a change is printed", || watch.out().matches('\n').count() >= count);
    await_line(1);
    let _holder = rig.holder("--ttl 3s");
    await_line(2);
    rig.touch("end");
    await_line(3);
    let held = |line| serde_json::from_str::<Value>(line).unwrap()["held"].clone();
    assert_eq!(watch.out().lines().map(held).collect::<Vec<_>>(), [false, true, false]);
}

#[test]
fn evict_with_a_token_frees_only_that_grant() {
    let rig = Rig::new();
    let holder = rig.holder("--ttl infinite");
    holder.signal(Signal::SIGKILL);
    let token = &rig.status()["token"];
    let evict_it = format!("evict job --token {token}");
    rig.finish(&mut rig.lease("evict job --token 7")).expect(75).saying(&format!("token {token}"));
    assert_eq!(rig.status()["held"], true);
    let evict = rig.finish(&mut rig.lease(&evict_it)).expect(0).saying("--force");
    assert!(evict.out.starts_with("evicted "));
    assert_eq!(rig.status()["held"], true);
    rig.finish(&mut rig.lease(&format!("{evict_it} --force"))).expect(0);
    assert_eq!(rig.finish(&mut rig.lease("evict job")).expect(0).out, "job is free\n");
}

#[test]
fn check_passes_and_completions_need_no_store() {
    let rig = Rig::new();
    assert!(rig.finish(&mut rig.lease("check")).expect(0).out.starts_with("ok: "));
    let script = rig.finish(rig.lease("completions bash").env_remove("LEASE_STORE")).expect(0).out;
    assert!(script.contains("--min-hold"));
}

#[test]
fn config_file_names_the_same_store_from_any_folder() {
    let rig = Rig::new();
    std::fs::write(
        rig.path("lease.toml"),
        "[app.jobs]\nlease-class = 'sqlite'\npath = 'leases.db'\n",
    )
    .unwrap();
    std::fs::create_dir(rig.path("elsewhere")).unwrap();
    let _holder = rig.holder("");
    let mut by_flags = rig.job("-n --config ../lease.toml --use app.jobs", "true");
    rig.finish(by_flags.current_dir(rig.path("elsewhere")).env("LEASE_STORE", "memory:"))
        .expect(75);
    let mut by_variables = rig.job("-n", "true");
    by_variables
        .env_remove("LEASE_STORE")
        .env("LEASE_CONFIG", "lease.toml")
        .env("LEASE_USE", "app.jobs");
    rig.finish(&mut by_variables).expect(75);
}
