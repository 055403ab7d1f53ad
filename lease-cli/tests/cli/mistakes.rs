//! Bad input gets an error that names its cause, and runs nothing.

use crate::harness::Harness;

#[test]
fn without_a_store_it_shows_the_choices() {
    let harness = Harness::new();
    let ended = harness.finish(harness.job("", "echo ran").env("LEASE_STORE", "")).expect(78);
    assert_eq!(ended.saying("--store").saying("--config").saying("--local").out, "");
}

#[test]
fn each_mistake_is_named_and_touches_no_store() {
    let harness = Harness::new();
    let with = |query: &str| format!("--store {}?{query}", harness.store);
    for (options, code, named) in [
        ("--store memory:".to_owned(), 78, "--local"),
        ("--store consul://x".to_owned(), 78, "unknown lease-class \"consul\""),
        ("--store leases.db".to_owned(), 78, "must start with a lease class"),
        (with("heartbeat-timout=5s"), 78, "did you mean `heartbeat-timeout`"),
        (with("heartbeat-interval=5s") + " --ttl 10s", 78, "under half"),
        ("--config missing.toml --use a".to_owned(), 78, "missing.toml"),
        ("--config missing.toml".to_owned(), 2, "--use"),
        ("--local --store memory:".to_owned(), 2, "only one"),
        ("--ttl 30".to_owned(), 2, "needs a unit"),
        ("-n -w 5s".to_owned(), 2, "cannot be used with"),
        (format!("--owner {}", "x".repeat(512)), 2, "owner name is too long"),
    ] {
        assert_eq!(
            harness.finish(&mut harness.job(&options, "echo ran")).expect(code).saying(named).out,
            ""
        );
    }
    for name in [String::new(), "x".repeat(513)] {
        harness
            .finish(harness.lease("run").args([&name, "--", "true"]))
            .expect(2)
            .saying("1 to 512 bytes");
    }
    harness
        .finish(harness.job("", "true").env("LEASE_CONFIG", "a.toml"))
        .expect(78)
        .saying("both set");
    assert!(!harness.path("leases.db").exists());
}

#[test]
fn name_with_a_stray_character_is_refused_and_the_character_is_shown() {
    let harness = Harness::new();
    for (name, shown) in [
        ("job\r", r"'\r'"),
        ("job\n", r"'\n'"),
        ("job ", "ends with a space"),
        (" job", "starts with a space"),
        ("\u{feff}job", r"'\u{feff}'"),
        ("my\u{a0}job", r"'\u{a0}'"),
        ("j\u{200b}ob", r"'\u{200b}'"),
        ("job\u{3164}", r"'\u{3164}'"),
        ("zoe\u{308}", r"'\u{308}'"),
        ("job\u{fe0f}", r"'\u{fe0f}'"),
    ] {
        let ended = harness.finish(harness.lease("run").args([name, "--", "echo", "ran"]));
        assert_eq!(ended.expect(2).saying(shown).out, "");
    }
    assert!(!harness.path("leases.db").exists());
    for name in ["my job", "größe/日本語", "नमस्ते"] {
        harness.finish(harness.lease("run").args([name, "--", "true"])).expect(0);
    }
    for subcommand in ["status", "evict", "list", "watch"] {
        harness.finish(harness.lease(subcommand).arg("job\r")).expect(2).saying(r"'\r'");
    }
}

#[test]
fn lease_that_a_program_holds_under_such_a_name_can_be_looked_up() {
    let harness = Harness::new();
    let _held = harness.hold_in_process("job\u{200b}", "program");
    let status = harness.finish(harness.lease("status").arg("job\u{200b}")).expect(0).out;
    assert!(status.starts_with(r"job\u{200b} is held by program"), "{status}");
}

#[test]
fn damaged_record_is_named_and_left_as_it_is() {
    let harness = Harness::new();
    drop(harness.holder(""));
    let file = rusqlite::Connection::open(harness.path("leases.db")).unwrap();
    file.execute("UPDATE leasehold_leases SET grant_id = 'torn'", []).unwrap();
    for words in ["run job -- true", "status job", "evict job", "watch job"] {
        harness.finish(&mut harness.lease(words)).expect(65).saying("\"job\"").saying("damaged");
    }
    let listed = harness.finish(&mut harness.lease("list")).expect(0).out;
    assert!(
        listed.lines().any(|line| line.starts_with("job") && line.contains("damaged")),
        "{listed}"
    );
    let kept =
        file.query_one("SELECT grant_id FROM leasehold_leases", [], |row| row.get::<_, String>(0));
    assert_eq!(kept.unwrap(), "torn");
}

#[test]
fn help_shows_no_secret_from_the_environment() {
    let harness = Harness::new();
    let help = harness
        .finish(harness.lease("run --help").env("LEASE_STORE", "etcd://app:hunter2@h"))
        .expect(0)
        .out;
    assert!(help.contains("LEASE_STORE") && !help.contains("hunter2"));
}

#[cfg(feature = "redis")]
#[test]
fn redis_on_a_unix_socket_is_named() {
    let harness = Harness::new();
    let ended =
        harness.finish(&mut harness.lease("check --store redis+unix://./redis.sock")).expect(78);
    assert!(!ended.saying("Unix socket").err.contains("Cargo"));
}

#[test]
fn empty_variable_behind_a_key_is_named() {
    let harness = Harness::new();
    let mut check = harness.lease("check --store sqlite:?path-env=FILE");
    harness.finish(check.env("FILE", "")).expect(78).saying("\"FILE\", which is empty");
}
