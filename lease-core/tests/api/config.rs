use std::sync::{Arc, Mutex};
use std::time::Duration;

use lease_core::backend::{Backend, Block, LeaseFactory};
use lease_core::{
    Config, Error, HeartbeatTimeout, LeaseProvider, MemoryStore, Result, TimeoutSettings,
};

/// A class that notes the keys that it was given.
#[derive(Clone, Default)]
struct Spy(Arc<Mutex<String>>);

impl LeaseFactory for Spy {
    fn open(&self, block: &Block) -> Result<Backend> {
        let password = block.secret("password")?.map(|secret| secret.reveal()).transpose()?;
        let seen =
            [block.list("endpoints")?.map(|all| all.join("+")), block.text("user")?, password];
        *self.0.lock().unwrap() = seen.map(Option::unwrap_or_default).join("|");
        Ok(Backend::store(MemoryStore::new()))
    }

    fn keys(&self) -> &[&str] {
        &["endpoints", "user", "password"]
    }

    fn locate(&self, _: &str, location: &str) -> Result<Vec<(&'static str, String)>> {
        Ok(vec![("endpoints", location.to_owned())])
    }
}

fn open(config: Config, block: &str) -> Result<(TimeoutSettings, String)> {
    let spy = Spy::default();
    let provider =
        LeaseProvider::new(config).register("spy", spy.clone()).register("other", spy.clone());
    let timeouts = provider.get_lease("job", block, "a")?.settings().timeouts;
    Ok((timeouts, spy.0.lock().unwrap().clone()))
}

fn toml(text: &str) -> Result<(TimeoutSettings, String)> {
    open(Config::from_toml(text)?, "jobs")
}

fn seconds(timeouts: TimeoutSettings) -> [f64; 4] {
    let timeout = timeouts.heartbeat_timeout().finite().unwrap_or_default();
    let all = [
        timeout,
        timeouts.heartbeat_interval(),
        timeouts.operation_timeout(),
        timeouts.stop_grace(),
    ];
    all.map(|duration| duration.as_secs_f64())
}

#[test]
fn block_falls_back_on_the_common_block_and_then_the_defaults() {
    assert_eq!(seconds(toml("jobs.lease-class = 'memory'").unwrap().0), [120.0, 12.0, 5.0, 12.0]);
    let text = "
        [coordination.lease]
        lease-class = 'spy'
        endpoints = ['a', 'b']
        heartbeat-timeout = '60s'
        lease-operation-timeout = '2s'
        [jobs]
        heartbeat-timeout = '100s'";
    let (timeouts, keys) = toml(text).unwrap();
    assert_eq!((seconds(timeouts), keys.as_str()), ([100.0, 10.0, 2.0, 10.0], "a+b||"));

    let (timeouts, _) = toml("[jobs]\nurl = 'memory:?heartbeat-timeout=Infinite'").unwrap();
    assert_eq!(timeouts.heartbeat_timeout(), HeartbeatTimeout::Infinite);
    assert_eq!(timeouts.heartbeat_interval(), Duration::from_secs(12));
}

#[test]
fn one_class_does_not_inherit_anothers_password() {
    let text = "
        [coordination.lease]
        url = 'other://admin:hunter2@there?heartbeat-timeout=30s'
        [jobs]
        url = 'spy://here'";
    let (timeouts, keys) = toml(text).unwrap();
    assert_eq!((seconds(timeouts)[0], keys.as_str()), (30.0, "here||"));
}

#[test]
fn durations_are_read_as_people_type_them() {
    for (text, millis) in [
        ("90s", 90_000),
        ("2 minutes", 120_000),
        ("1.5s", 1500),
        (" 500 ms ", 500),
        ("1h 30m", 5_400_000),
        ("5M", 300_000),
    ] {
        assert_eq!(
            lease_core::parse_duration(text).unwrap(),
            Duration::from_millis(millis),
            "{text}"
        );
    }
}

#[test]
fn url_is_a_block_on_one_line() {
    let keys = |url| open(Config::from_url("jobs", url), "jobs").unwrap().1;
    assert_eq!(keys("spy://h1:1,h2:2"), "h1:1+h2:2||");
    assert_eq!(keys("SPY://app:p@ss/w+rd%3F@h"), "h|app|p@ss/w+rd?");
    assert_eq!(keys("spy:///a@b%20c?user=x&"), "/a@b c|x|");
    let config = Config::from_url("jobs", "spy://h?heartbeat-timeout=9s").with(
        "jobs",
        "heartbeat-timeout",
        "20s",
    );
    assert_eq!(seconds(open(config, "jobs").unwrap().0)[0], 20.0);
}

#[test]
fn every_file_format_gives_the_same_block() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("secret"), "\u{feff}p w\r\n").unwrap();
    for (name, text) in [
        (
            "a.toml",
            "\u{feff}[app.Jobs]\r\nlease-class = 'spy'\r\nuser-env = 'CARGO_PKG_NAME'\r\npassword-file = 'secret'\r\n",
        ),
        ("a.conf", "['app.Jobs']\nurl = 'spy:?user-env=CARGO_PKG_NAME&password-file=secret'"),
        (
            "a.YML",
            "app:\n  Jobs:\n    lease-class: spy\n    user-env: CARGO_PKG_NAME\n    password-file: secret\n",
        ),
        (
            "a.json",
            r#"{"app": {"Jobs": {"lease-class": "spy", "user-env": "CARGO_PKG_NAME", "password-file": "secret"}}}"#,
        ),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
        let config = Config::from_file(folder.path().join(name)).unwrap();
        assert_eq!(open(config, "app.Jobs").unwrap().1, "|lease-core|p w", "{name}");
    }
}

#[test]
fn config_can_be_part_of_the_applications_own() {
    #[derive(serde::Deserialize)]
    struct App {
        leases: Config,
    }
    let app: App =
        serde_json::from_str(r#"{"port": 1, "leases": {"jobs": {"url": "spy://h"}}}"#).unwrap();
    assert_eq!(open(app.leases, "jobs").unwrap().1, "h||");
}

#[test]
fn each_mistake_is_named_and_no_secret_is_shown() {
    let spy = |rest: &str| format!("[jobs]\nlease-class = 'spy'\n{rest}");
    for (text, named) in [
        ("[job]\nlease-class = 'spy'".to_owned(), "no block \"jobs\"; it has `job`"),
        ("[jobs]\nlease_class = 'spy'".to_owned(), "did you mean `lease-class`"),
        ("[jobs]".to_owned(), "`lease-class` is not set"),
        ("jobs.lease-class = 'consul'".to_owned(), "are `memory`, `other`, `spy`"),
        ("jobs.lease-class = 'etcd'".to_owned(), "Cargo feature `etcd`"),
        ("jobs.url = 'spy://app:hunter2?x@h'".to_owned(), "%3F"),
        ("jobs.url = 'app:hunter2@h'".to_owned(), "unknown lease-class"),
        ("jobs.url = 'spy://h?user=a&user=b'".to_owned(), "`user` is set twice"),
        ("jobs.url = 'memory://h'".to_owned(), "no host or path"),
        (format!("heartbeat-timeout = '5s'\n{}", spy("")), "outside any block"),
        (spy("url = 'memory:'"), "different classes"),
        (spy("pasword = 'hunter2'"), "did you mean `password`"),
        (spy("colour = 'red'"), "the keys are `endpoints`"),
        (spy("[jobs.tls]\nkey = 'hunter2'"), "unknown key \"tls.key\""),
        (
            spy("[coordination.lease]\nheartbeat-timout = '5s'"),
            "\"coordination.lease\": unknown key",
        ),
        (
            spy("[coordination.leases]\nheartbeat-timeout = '5s'"),
            "did you mean `coordination.lease`",
        ),
        (
            spy("[coordination.lease]\nheartbeat.timeout = '5s'"),
            "unknown key \"heartbeat.timeout\"",
        ),
        (spy("[coordination]\nheartbeat-timeout = '5s'"), "did you mean `coordination.lease`"),
        (format!("heartbeat_timeout = '5s'\n{}", spy("")), "outside any block"),
        ("jobs.lease-class = 'spy://app:hunter2@h'".to_owned(), "unknown lease-class"),
        (spy("heartbeat-timeout = '18446744073709551615s 1000ms'"), "365 days"),
        (spy("heartbeat-timeout = 30"), "needs a unit"),
        (spy("heartbeat-timeout = '-5s'"), "not a duration"),
        (spy("heartbeat-timeout = '0s'"), "at least"),
        (spy("heartbeat-timeout = '99999999years'"), "365 days"),
        (spy("heartbeat-interval = '60s'"), "under half"),
        (spy("stop-grace = '96s'"), "told to stop between heartbeats"),
        (spy("token-offset = -1"), "negative"),
        (spy("password = 7"), "in quotes"),
        (spy("password = \"hunter2"), "line 3"),
        (spy("password = 'hunter2'\npassword-file = 'x'"), "set twice"),
        (spy("password-env = 'NO_SUCH_VARIABLE'"), "NO_SUCH_VARIABLE"),
        (spy("password-file = '/no/such/file'"), "/no/such/file"),
    ] {
        let error = toml(&text).unwrap_err();
        let message = format!("{error} {error:?}");
        assert!(matches!(error, Error::Config(_)), "{text}: {message}");
        assert!(message.contains(named) && !message.contains("hunter2"), "{text}: {message}");
    }
}

#[test]
fn debug_shows_no_value() {
    let config =
        Config::from_url("jobs", "spy://app:hunter2@h").with("jobs", "password", "hunter2");
    let provider = LeaseProvider::new(config);
    let error = provider.get_lease("job", "spy://app:hunter2@h", "a").unwrap_err();
    assert!(!format!("{provider:?} {error}").contains("hunter2"));
}

/// Saves `content` as the file `name`, and opens its block `jobs`.
fn file(name: &str, content: impl AsRef<[u8]>) -> Result<(TimeoutSettings, String)> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    open(Config::from_file(path)?, "jobs")
}

fn yaml(keys: &str) -> Result<(TimeoutSettings, String)> {
    file("a.yaml", format!("jobs:\n  lease-class: spy\n  {keys}\n"))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, named: &str) {
    let error = result.unwrap_err();
    let message = error.to_string();
    assert!(message.len() < 1000, "the message has {} bytes", message.len());
    assert!(matches!(error, Error::Config(_)), "{message}");
    assert!(message.contains(named) && !message.contains("hunter2"), "{message}");
}

#[test]
fn text_key_takes_only_a_string() {
    for bare in ["1.10", "007", "0x10", "1e3", "+1", "True", ".inf"] {
        assert_refused(yaml(&format!("user: {bare}")), "`user` must be a string in quotes");
        assert_eq!(yaml(&format!("user: '{bare}'")).unwrap().1, format!("|{bare}|"));
    }
    for bare in ["1.10", "1_000", "0x10", "true", "2026-12-31 03:00:00Z"] {
        let text = format!("[jobs]\nlease-class = 'spy'\nuser = {bare}");
        assert_refused(toml(&text), "`user` must be a string in quotes");
    }
    let json = r#"{"jobs": {"lease-class": "spy", "user": 1.10}}"#;
    assert_refused(file("a.json", json), "`user` must be a string in quotes");
    assert_refused(open(serde_json::from_str(json).unwrap(), "jobs"), "in quotes");
    assert_eq!(yaml("user: off").unwrap().1, "|off|");
}

#[test]
fn list_takes_only_strings() {
    assert_refused(yaml("endpoints: [a, 1.10]"), "item 2 of `endpoints` must be a string");
    assert_refused(yaml("endpoints: 1.10"), "`endpoints` must be a string");
}

#[test]
fn path_takes_only_a_string() {
    let config = Config::from_toml("state.path = 1.10").unwrap();
    assert_refused(config.block("state", &["path"]).unwrap().path("path"), "in quotes");
}

#[test]
fn numbers_and_flags_need_no_quotes() {
    let config = Config::from_toml("a = { shards = 1_024, tls = true }").unwrap();
    let block = config.block("a", &["shards", "tls"]).unwrap();
    assert_eq!(block.parse("shards").unwrap(), Some(1024));
    assert_eq!(block.parse("tls").unwrap(), Some(true));
    yaml("token-offset: 010").unwrap();
}

#[test]
fn block_is_named_as_it_is_spelled() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.yaml");
    let names = ["007", "0x10", "1.10", "1.1", "True"];
    let blocks = names.map(|name| format!("{name}: {{url: 'spy://{name}'}}\n"));
    std::fs::write(&path, blocks.concat()).unwrap();
    for name in names {
        let config = Config::from_file(&path).unwrap();
        assert_eq!(open(config, name).unwrap().1, format!("{name}||"));
    }
}

#[test]
fn key_that_is_written_twice_is_refused() {
    let twice = r#"{"jobs": {"url": "spy://a", "url": "spy://b"}}"#;
    assert_refused(file("a.json", twice), "set twice");
    let two_blocks = r#"{"jobs": {"url": "spy://a"}, "jobs": {"lease-class": "spy"}}"#;
    assert_refused(file("a.json", two_blocks), "set twice");
    assert_refused(toml("'jobs.url' = 'spy://a'\n[jobs]\nurl = 'spy://b'"), "set twice");
    assert_refused(yaml("user: a\n  user: b"), "set twice");
}

#[test]
fn text_with_a_stray_character_is_refused() {
    let with = |key, value| open(Config::from_url("jobs", "spy:").with("jobs", key, value), "jobs");
    assert_refused(with("user", "app\r"), r"'\r'");
    assert_refused(with("user", "app "), "ends with a space");
    assert_refused(with("user", "a\u{200b}pp"), r"'\u{200b}'");
    assert_refused(with("endpoints", "a,b\u{2060}"), r"'\u{2060}'");
    assert_refused(with("url", "spy:?user=app\u{feff}"), r"'\u{feff}'");
    assert_refused(yaml("user: |\n    app"), r"'\n'");
    assert_eq!(with("user", "नमस्ते app").unwrap().1, "|नमस्ते app|");
    assert_eq!(with("password", " p\tw ").unwrap().1, "|| p\tw ");
}

#[test]
fn file_saved_as_utf_16_is_read_and_another_encoding_is_named() {
    let text = "\u{feff}[jobs]\r\nurl = 'spy:?user=zoë'\r\n";
    let utf_16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(file("a.toml", utf_16).unwrap().1, "|zoë|");
    assert_refused(file("a.toml", b"[jobs]\nurl = 'spy:?user=zo\xeb'"), "line 2 is not UTF-8");
}

#[test]
fn nested_aliases_are_refused() {
    let mut text = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..9 {
        let aliases = vec![format!("*a{}", level - 1); 9].join(", ");
        text += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    assert_refused(file("a.yaml", text), "the limit");
}

#[test]
fn aliases_of_a_long_text_are_refused() {
    let text = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(1000));
    assert_refused(file("a.yaml", text), "the limit");
}

#[test]
fn deep_nesting_is_refused() {
    let brackets = "[".repeat(3000) + &"]".repeat(3000);
    let dotted = vec!["a"; 70].join(".");
    let dotted_tables = format!("{dotted} = {{ ").repeat(70) + &"}".repeat(70);
    for (name, text) in [
        ("a.yaml", format!("a:\n{}x", "- ".repeat(3000))),
        ("a.yaml", format!("a: {brackets}")),
        ("a.json", format!(r#"{{"a": {brackets}}}"#)),
        ("a.toml", format!("a = {brackets}")),
        ("a.toml", format!("{} = 1", vec!["a"; 3000].join("."))),
        ("a.toml", dotted_tables),
    ] {
        assert_refused(file(name, text), "the limit of 32 levels");
    }
    let deep = (0..100).fold(serde_json::json!(1), |inner, _| serde_json::json!({ "a": inner }));
    let error = serde_json::from_value::<Config>(deep).unwrap_err();
    assert!(error.to_string().contains("the limit of 32 levels"), "{error}");
}

#[test]
fn large_input_is_refused() {
    let large = "#".repeat(2 << 20);
    assert_refused(file("a.toml", &large), "the limit of 1 MiB");
    assert_refused(toml(&large), "the limit of 1 MiB");
    let url = format!("spy:?password={large}");
    assert_refused(open(Config::from_url("jobs", url), "jobs"), "the limit of 1 MiB");
    let many = format!(r#"{{"a": [{}0]}}"#, "0,".repeat(60_000));
    assert_refused(file("a.json", many), "the limit of 50000 values");
}

#[cfg(unix)]
#[test]
fn endless_file_is_refused() {
    assert_refused(Config::from_file("/dev/zero"), "the limit of 1 MiB");
    assert_refused(yaml("password-file: /dev/zero"), "the limit of 1 MiB");
}

#[test]
fn large_file_below_the_limits_is_read() {
    let mut text = "jobs: &jobs {lease-class: spy, user: app}\n".to_owned();
    text.extend((0..2000).map(|number| format!("block-{number}: *jobs\n")));
    assert_eq!(file("a.yaml", text).unwrap().1, "|app|");
}

#[test]
fn no_message_repeats_a_huge_text() {
    let huge = "x".repeat(100_000);
    let from_url = |url: String| open(Config::from_url("jobs", url), "jobs");
    let many_blocks: String = (0..2000).map(|number| format!("b{number}.url = 'spy:'\n")).collect();
    assert_refused(toml(&format!("[jobs]\nurl = 'spy:'\n{huge} = 1")), "the limit of 1024 bytes");
    assert_refused(toml(&many_blocks), "no block");
    assert_refused(from_url(format!("spy:?{huge}=1")), "unknown key");
    assert_refused(from_url(format!("{huge}:")), "unknown lease-class");
    assert_refused(from_url(format!("spy:?user={huge}")), "the limit of 4096 bytes");
    assert_refused(from_url(format!("spy:?user-env={huge}")), "not set");
    assert_refused(from_url(format!("spy:?user-file={huge}")), "cannot be read");
    assert_refused(open(Config::new(), &huge), "no block");
    assert_refused(open(Config::from_url(&huge, "x"), &huge), "must start with");
    assert_refused(Config::from_file(&huge), "cannot read");
}

#[test]
fn mistyped_yaml_shows_no_secret() {
    assert_refused(file("a.yaml", "jobs: {url: 'spy:', password:hunter2}"), "unknown key");
    assert_refused(file("a.yaml", "hunter2"), "must be a table of blocks");
    assert_refused(yaml("password: 'hunter2"), "line");
    assert_refused(yaml("password: *hunter2"), "line 3");
    assert_refused(yaml("password-file: \"-----BEGIN KEY-----\\nhunter2\""), "cannot be read");
}

#[test]
fn accent_that_is_a_character_of_its_own_is_refused() {
    assert_refused(yaml("user: zoe\u{308}"), r"'\u{308}'");
    let path = |text| Config::new().with("a", "path", text).block("a", &["path"])?.path("path");
    assert_refused(path("/var/zoe\u{308}.db"), r"'\u{308}'");
    // A folder is what it is, and a wrong one is not created.
    path("/home/zoe\u{308}/leases.db").unwrap();
}

#[test]
fn yaml_merge_keys_are_followed() {
    let text = "
        defaults: &defaults {lease-class: spy, user: app, endpoints: [a]}
        secret: &secret {password: pw}
        jobs:
          <<: [*defaults, *secret]
          endpoints: [b]";
    assert_eq!(file("a.yaml", text).unwrap().1, "b|app|pw");
}

#[test]
fn empty_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("empty");
    for content in ["", "\r\n"] {
        std::fs::write(&path, content).unwrap();
        for key in ["password-file", "user-file"] {
            assert_refused(yaml(&format!("{key}: {path:?}")), "which is empty");
        }
    }
}

#[test]
fn secret_follows_its_file_and_keeps_the_last_good_value() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("secret");
    let config = Config::new().with("a", "password-file", path.to_str().unwrap());
    let secret = config.block("a", &["password"]).unwrap().secret("password").unwrap().unwrap();
    for (content, expected) in [("one", "one"), ("two", "two"), ("", "two")] {
        std::fs::write(&path, content).unwrap();
        assert_eq!(secret.reveal().unwrap(), expected);
    }
    std::fs::remove_file(&path).unwrap();
    assert_eq!(secret.reveal().unwrap(), "two");
}

#[cfg(unix)]
#[test]
fn pipe_serves_every_block_and_every_connection() {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"pw\n").unwrap();
    drop(writer);
    let text = format!(
        "coordination.lease = {{ lease-class = 'spy', password-file = '/dev/fd/{}' }}\n[a]\n[b]",
        reader.as_raw_fd()
    );
    let config = Config::from_toml(&text).unwrap();
    for block in ["a", "b", "a"] {
        assert_eq!(open(config.clone(), block).unwrap().1, "||pw");
    }
}

#[test]
fn unknown_scheme_of_a_registered_class_advises_no_feature() {
    let open = |url| {
        let provider = LeaseProvider::new(Config::from_url("jobs", url));
        provider.register("etcd", Spy::default()).get_lease("job", "jobs", "a")
    };
    assert_refused(open("etcd+srv://h"), "the URL schemes of `etcd` are `etcd`");
    assert_refused(open("rediss://h"), "Cargo feature `redis`");
}
