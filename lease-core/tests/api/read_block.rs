//! `Config::read`.

use std::net::SocketAddr;
use std::time::Duration;

use lease_core::backend::{Secret, Tls};
use lease_core::{Config, Result};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Service {
    name: String,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    server: Server,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
struct Server {
    listen: Option<SocketAddr>,
    max_calls: u16,
    idle_timeout: Duration,
    secret: Option<Secret>,
    tls: Option<Tls>,
}

fn read(keys: &str) -> Result<Service> {
    Config::from_toml(&format!("[service]\n{keys}"))?.read("service")
}

#[test]
fn inner_structs_take_their_keys_from_the_same_block() {
    let keys = "name-env = 'CARGO_PKG_NAME'\ntags = 'a, b'\nlisten = ' 127.0.0.1:1'\n\
                max-calls = '7'\nidle-timeout = '1500ms'\ntls-ca = 'pem'";
    let Service { name, tags, server } = read(keys).unwrap();
    assert_eq!(name, "lease-core");
    assert_eq!(tags, ["a", "b"]);
    assert_eq!(server.listen.unwrap().port(), 1);
    assert_eq!(server.max_calls, 7);
    assert_eq!(server.idle_timeout, Duration::from_millis(1500));
    assert!(server.tls.is_some());
    assert!(read("name = 'a'\nmax-calls = 1").unwrap().server.tls.is_none());
}

#[test]
fn secret_is_read_only_when_it_is_used() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("secret");
    let service = read(&format!("name = 'a'\nsecret-file = {file:?}")).unwrap();
    std::fs::write(&file, "hunter2\n").unwrap();
    assert_eq!(service.server.secret.unwrap().reveal().unwrap(), "hunter2");
}

#[test]
fn mistakes_name_the_block_and_the_key() {
    let too_long = format!("name = '{}'", "x".repeat(5000));
    for (keys, problem) in [
        ("", "`name` is not set"),
        ("name = 1.10", "`name` must be a string in quotes"),
        (&too_long, "`name` is longer than the limit"),
        ("name = 'a'\nsecret = 7", "`secret` must be a string in quotes"),
        ("name = 'a'\nmax-call-env = 'X'", "did you mean `max-calls-env`?"),
        ("name = 'a'\nserver = 'b'", "unknown key \"server\""),
        ("name = 'a'\nmax-calls = 70000", "`max-calls`: number too large"),
        ("name = 'a'\nidle-timeout = 5", "`idle-timeout`: "),
        ("name = 'a'\nlisten = 'nowhere'", "`listen`: invalid socket address"),
        ("name = 'a'\ntls-key = 'pem'", "`tls-cert` and `tls-key` must be set together"),
    ] {
        let error = read(keys).unwrap_err().to_string();
        assert!(error.contains("block \"service\"") && error.contains(problem), "{error}");
    }
}
