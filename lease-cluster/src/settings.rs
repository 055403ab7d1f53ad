//! The settings of a node, and of its calls.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use lease_core::backend::{Address, Secret, Tls};
use lease_core::{Config, Result};
use serde::{Deserialize, Deserializer, de};

use crate::app_version::AppVersion;

/// Which cluster to join, and as what. Each field is also a key of the same name, with hyphens.
///
/// ```
/// let mut settings = lease_cluster::ClusterSettings::named("shop");
/// settings.roles.push("worker".to_owned());
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub struct ClusterSettings {
    /// The cluster's name, of 1 to 64 bytes. Clusters with different names can share a store.
    pub name: String,
    /// The path of the lease block whose store the cluster uses. If it is empty, that is the block
    /// of the `Leases` which the node joins from.
    pub use_lease: String,
    /// Labels of this node. A singleton or a group can be limited to the nodes with one of them.
    #[serde(default)]
    pub roles: Vec<String>,
    /// The version of your application. While the nodes' versions differ, shards move only to the
    /// newest. A node with none counts as the oldest.
    pub app_version: Option<AppVersion>,
    /// How the node takes calls, if it listens.
    #[serde(default)]
    pub transport: TransportSettings,
}

impl ClusterSettings {
    /// Returns the defaults for a cluster in the store of the lease block `use_lease`.
    pub fn new(name: impl Into<String>, use_lease: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            use_lease: use_lease.into(),
            roles: Vec::new(),
            app_version: None,
            transport: TransportSettings::default(),
        }
    }

    /// Returns the defaults for a cluster that is joined from `Leases`.
    pub fn named(name: impl Into<String>) -> Self {
        Self::new(name, "")
    }

    /// Reads the block at `path`.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if the block lacks `name` or `use-lease`, or has an
    /// unknown key or a bad value.
    pub fn from_config(config: &Config, path: &str) -> Result<Self> {
        config.read(path)
    }
}

impl From<&str> for ClusterSettings {
    fn from(name: &str) -> Self {
        Self::named(name)
    }
}

/// How a node takes calls.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
#[non_exhaustive]
pub struct TransportSettings {
    /// Where to listen: a free port on loopback by default. Any other IP address needs a `secret`.
    pub listen: SocketAddr,
    /// Where the other nodes reach this one, if not at `listen`. Port 0 stands for the bound port.
    #[serde(deserialize_with = "host_with_optional_port")]
    pub advertise: Option<Address>,
    /// What all nodes must know. It is never sent. Without `tls`, the keys that encrypt the calls are
    /// derived from it.
    pub secret: Option<Secret>,
    /// The secret that `secret` replaces. A node with both can work with nodes that have either.
    pub previous_secret: Option<Secret>,
    /// Mutual TLS, with a certificate for the advertised host: `tls-ca`, `tls-cert` and `tls-key`.
    pub tls: Option<Tls>,
    /// The most bytes in a message or a reply; 8 MiB by default.
    pub max_message_size: usize,
}

impl Default for TransportSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            advertise: None,
            secret: None,
            previous_secret: None,
            tls: None,
            max_message_size: 8 << 20,
        }
    }
}

fn host_with_optional_port<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Address>, D::Error> {
    let text = String::deserialize(deserializer)?;
    match Address::parse(text.trim(), 0) {
        Some(address) => Ok(Some(address)),
        None => Err(de::Error::custom("it is not HOST or HOST:PORT")),
    }
}

/// The limits on the calls of one singleton, shard group or endpoint, on each node.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
#[non_exhaustive]
pub struct CallSettings {
    /// The longest time from a call to its reply, the wait for a host included; 30s by default.
    pub call_timeout: Duration,
    /// How many calls may wait for a host; 1,000 by default.
    pub buffer_size: usize,
    /// How many calls may be running here, and how many on their way from here; 10,000 by default.
    pub max_calls: usize,
}

impl Default for CallSettings {
    fn default() -> Self {
        Self { call_timeout: Duration::from_secs(30), buffer_size: 1000, max_calls: 10_000 }
    }
}
