use std::collections::HashMap;
use std::time::Duration;

use humantime::format_duration;
use lease_core::backend::{Address, Backend, Block, LeaseFactory, Secret, Tls};
use lease_core::{Error, Result};

use crate::record::Keys;
use crate::store::RedisStore;

const DEFAULT_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const DEFAULT_RESTART_WAIT: Duration = Duration::from_secs(120);
/// What a URL or an endpoint may start with, and whether that means TLS.
const PROTOCOLS: [(&str, bool); 4] =
    [("redis", false), ("rediss", true), ("valkey", false), ("valkeys", true)];

/// The `redis` lease class.
#[derive(Clone, Copy, Debug, Default)]
pub struct RedisFactory;

/// How to reach a deployment.
pub(crate) struct Settings {
    pub(crate) endpoints: Vec<Address>,
    pub(crate) mode: Mode,
    pub(crate) tls: Option<Tls>,
    pub(crate) login: Login,
    /// From an address that a server announces to the one that reaches it from here.
    pub(crate) address_map: HashMap<Address, Address>,
    pub(crate) keys: Keys,
    pub(crate) heartbeat_interval: Duration,
}

pub(crate) enum Mode {
    Standalone,
    Sentinel { master: String, login: Login },
    Cluster,
}

#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<Secret>,
    pub(crate) database: u16,
}

impl LeaseFactory for RedisFactory {
    fn open(&self, block: &Block) -> Result<Backend> {
        Ok(Backend::store(RedisStore::new(Settings::read(block)?, restart_wait(block)?)))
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

/// Zero stands for `off`.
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

impl Login {
    fn read(block: &Block, user: &str, password: &str, database: u16) -> Result<Self> {
        let login = Self { user: block.text(user)?, password: block.secret(password)?, database };
        if login.user.is_some() && login.password.is_none() {
            return Err(block.error(format_args!("`{user}` needs `{password}`")));
        }
        Ok(login)
    }
}

impl Settings {
    fn read(block: &Block) -> Result<Self> {
        let login = Login::read(block, "user", "password", block.parse("database")?.unwrap_or(0))?;
        let sentinel_login = Login::read(block, "sentinel-user", "sentinel-password", 0)?;
        let mode = match (block.text("mode")?.as_deref(), block.text("master-name")?) {
            (None | Some("sentinel"), Some(master)) => {
                Mode::Sentinel { master, login: sentinel_login }
            }
            (Some("sentinel"), None) => {
                return Err(
                    block.error("Sentinel needs `master-name`, which a URL has as its path")
                );
            }
            (_, master) if master.is_some() || sentinel_login.password.is_some() => {
                return Err(
                    block.error("`master-name` and the `sentinel-` keys are for Sentinel only")
                );
            }
            (None | Some("standalone"), _) => Mode::Standalone,
            (Some("cluster"), _) if login.database == 0 => Mode::Cluster,
            (Some("cluster"), _) => return Err(block.error("a Cluster has only `database` 0")),
            _ => return Err(block.error("`mode` must be standalone, sentinel or cluster")),
        };
        let port = if matches!(mode, Mode::Sentinel { .. }) { SENTINEL_PORT } else { DEFAULT_PORT };
        let (endpoints, tls) = block.endpoints(port, &PROTOCOLS)?;
        if matches!(mode, Mode::Standalone) && endpoints.len() > 1 {
            return Err(block.error("several `endpoints` need Sentinel or Cluster; separate servers would each grant the lease"));
        }
        let pair = |text: &String| {
            let (announced, reached) = text.split_once('=')?;
            Address::parse(announced.trim(), DEFAULT_PORT)
                .zip(Address::parse(reached.trim(), DEFAULT_PORT))
        };
        let address_map =
            block.list("address-map")?.unwrap_or_default().iter().map(pair).collect::<Option<_>>();
        let address_map = address_map
            .ok_or_else(|| block.error("each item of `address-map` must be HOST:PORT=HOST:PORT"))?;
        let keys = Keys::new(block.text("prefix")?.as_deref().unwrap_or("leasehold"))
            .ok_or_else(|| block.error("`prefix` must not be empty, and cannot have braces"))?;
        let heartbeat_interval = block.timeouts()?.heartbeat_interval();
        Ok(Self { endpoints, mode, tls, login, address_map, keys, heartbeat_interval })
    }

    pub(crate) fn describe(&self) -> String {
        let endpoints = Address::join(&self.endpoints);
        match &self.mode {
            Mode::Standalone => format!("Redis at {endpoints}"),
            Mode::Sentinel { master, .. } => {
                format!("Redis {master:?} behind the Sentinels at {endpoints}")
            }
            Mode::Cluster => format!("Redis Cluster at {endpoints}"),
        }
    }

    pub(crate) fn reachable(&self, announced: Address) -> Address {
        self.address_map.get(&announced).cloned().unwrap_or(announced)
    }
}
