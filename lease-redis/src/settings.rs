//! A block's keys, read and checked.

use std::collections::HashMap;

use lease_core::backend::{Address, Block, Secret, Tls};
use lease_core::{Result, TimeoutSettings};

use crate::record::Keys;

const DEFAULT_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
/// What a URL or an endpoint may start with, and whether that means TLS.
pub(crate) const PROTOCOLS: [(&str, bool); 4] =
    [("redis", false), ("rediss", true), ("valkey", false), ("valkeys", true)];

/// How to reach a deployment.
pub(crate) struct Settings {
    pub(crate) endpoints: Vec<Address>,
    pub(crate) mode: Mode,
    pub(crate) tls: Option<Tls>,
    pub(crate) login: Login,
    /// From an address that a server announces to the one that reaches it from here.
    pub(crate) address_map: HashMap<Address, Address>,
    pub(crate) keys: Keys,
    pub(crate) timeouts: TimeoutSettings,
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
    pub(crate) fn read(block: &Block) -> Result<Self> {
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
        let address_map = read_address_map(block)?;
        let keys = Keys::new(block.text("prefix")?.as_deref().unwrap_or("leasehold"))
            .ok_or_else(|| block.error("`prefix` must not be empty, and cannot have braces"))?;
        let timeouts = block.timeouts()?;
        Ok(Self { endpoints, mode, tls, login, address_map, keys, timeouts })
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

    /// Returns the address that leads from here to a server that announces itself so.
    pub(crate) fn reachable(&self, announced: Address) -> Address {
        self.address_map.get(&announced).cloned().unwrap_or(announced)
    }
}

fn read_address_map(block: &Block) -> Result<HashMap<Address, Address>> {
    let parse_item = |text: &String| {
        let (announced, reached) = text.split_once('=')?;
        let announced = Address::parse(announced.trim(), DEFAULT_PORT)?;
        let reached = Address::parse(reached.trim(), DEFAULT_PORT)?;
        Some((announced, reached))
    };
    let items = block.list("address-map")?.unwrap_or_default();
    let map: Option<_> = items.iter().map(parse_item).collect();
    map.ok_or_else(|| block.error("each item of `address-map` must be HOST:PORT=HOST:PORT"))
}
