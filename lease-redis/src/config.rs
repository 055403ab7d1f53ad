use std::time::Duration;

use humantime::format_duration;
use lease_core::backend::{Backend, Block, LeaseFactory};
use lease_core::{Error, Result};

use crate::settings::{PROTOCOLS, Settings};
use crate::store::RedisStore;

const DEFAULT_RESTART_WAIT: Duration = Duration::from_secs(120);

/// Opens the stores of the `redis` lease class.
///
/// ```
/// use lease_core::{Config, LeaseProvider};
/// use lease_redis::RedisFactory;
///
/// let config = Config::from_url("jobs", "redis://redis-1:6379?prefix=shop");
/// let provider = LeaseProvider::new(config).register("redis", RedisFactory);
/// let leases = provider.leases("jobs")?;
/// let lease = leases.lease("nightly-report")?;
/// # Ok::<(), lease_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct RedisFactory;

impl LeaseFactory for RedisFactory {
    fn open(&self, block: &Block) -> Result<Backend> {
        let settings = Settings::read(block)?;
        Ok(Backend::store(RedisStore::new(settings, restart_wait(block)?)))
    }

    fn keys(&self) -> &[&str] {
        &[
            "endpoints",
            "mode",
            "master-name",
            "database",
            "prefix",
            "restart-wait",
            "user",
            "password",
            "sentinel-user",
            "sentinel-password",
            "address-map",
            "tls",
            "tls-ca",
            "tls-cert",
            "tls-key",
        ]
    }

    fn schemes(&self) -> &[&str] {
        &[
            "rediss",
            "redis+sentinel",
            "rediss+sentinel",
            "redis+cluster",
            "rediss+cluster",
            "valkey",
            "valkeys",
            "valkey+sentinel",
            "valkeys+sentinel",
            "valkey+cluster",
            "valkeys+cluster",
        ]
    }

    fn locate(&self, scheme: &str, location: &str) -> Result<Vec<(&'static str, String)>> {
        let (protocol, mode) = scheme.split_once('+').unwrap_or((scheme, ""));
        let (hosts, path) = location.split_once('/').unwrap_or((location, ""));
        let (master, database) = match mode {
            "sentinel" => path.split_once('/').unwrap_or((path, "")),
            _ => ("", path),
        };
        if !database.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Error::Config(
                "the path of a Redis URL ends with a database number, if any".into(),
            ));
        }
        let tls = if PROTOCOLS.contains(&(protocol, true)) { "true" } else { "" };
        let keys = [
            ("endpoints", hosts),
            ("mode", mode),
            ("master-name", master),
            ("database", database),
            ("tls", tls),
        ];
        Ok(keys.map(|(key, value)| (key, value.to_owned())).into())
    }
}

/// Reads `restart-wait`. Zero stands for `off`.
fn restart_wait(block: &Block) -> Result<Duration> {
    if block.parse::<String>("restart-wait")?.is_some_and(|text| text.eq_ignore_ascii_case("off")) {
        return Ok(Duration::ZERO);
    }
    let wait = block.duration("restart-wait")?.unwrap_or(DEFAULT_RESTART_WAIT);
    match block.timeouts()?.heartbeat_timeout().finite() {
        Some(timeout) if timeout <= wait => Ok(wait),
        Some(timeout) => Err(block.error(format_args!(
            "`heartbeat-timeout` ({}) must not be above `restart-wait` ({}), or a holder that Redis \
             forgot could outlast the wait",
            format_duration(timeout),
            format_duration(wait)
        ))),
        None => Err(block.error(
            "an infinite `heartbeat-timeout` needs `restart-wait = \"off\"` and a server that persists",
        )),
    }
}
