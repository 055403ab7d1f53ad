//! The settings of a singleton.

use std::time::Duration;

use lease_cluster::internal::{Namespace, node_of};
use lease_cluster::{CallSettings, Cluster};
use lease_core::{Config, Result};
use serde::Deserialize;

/// Where and when a singleton runs. Each field is also a key of the same name, with hyphens.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub struct SingletonSettings {
    /// The singleton's name: the same on all nodes, and 1 to 64 bytes.
    pub name: String,
    /// The path of a lease block, if not the cluster's.
    pub use_lease: Option<String>,
    /// Only nodes with this role run it.
    pub role: Option<String>,
    /// It does not start, and it stops, while the cluster has fewer live nodes; 1 by default.
    #[serde(default = "default_min_members")]
    pub min_members: usize,
    /// How long the job may take to stop, with the lease kept, before it is aborted; 30s by default.
    #[serde(default = "default_stop_timeout")]
    pub stop_timeout: Duration,
    /// The limits on calls through its proxy.
    #[serde(default)]
    pub calls: CallSettings,
}

fn default_min_members() -> usize {
    1
}

fn default_stop_timeout() -> Duration {
    Duration::from_secs(30)
}

impl SingletonSettings {
    /// Returns the defaults for the singleton `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            use_lease: None,
            role: None,
            min_members: default_min_members(),
            stop_timeout: default_stop_timeout(),
            calls: CallSettings::default(),
        }
    }

    /// Reads the block at `path`.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if the block lacks `name`, or has an unknown key or a
    /// bad value.
    pub fn from_config(config: &Config, path: &str) -> Result<Self> {
        config.read(path)
    }

    pub(crate) fn namespace(&self, cluster: &Cluster) -> Result<Namespace> {
        let namespace = node_of(cluster).namespace().child("singletons")?.child(&self.name)?;
        Ok(namespace.in_block(self.use_lease.clone()))
    }
}
