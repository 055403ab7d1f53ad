use std::time::Duration;

use lease_cluster::layer::{CALL_KEYS, Venue};
use lease_cluster::{CallSettings, Cluster};
use lease_core::{Config, Result};

/// Each field is also a key of the same name, with hyphens.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SingletonSettings {
    /// The same on all nodes, and 1 to 64 bytes.
    pub name: String,
    /// The path of a lease block, if not the cluster's.
    pub use_lease: Option<String>,
    /// Only nodes with this role run it.
    pub role: Option<String>,
    /// It does not start, and it stops, while the cluster has fewer live nodes; 1 by default.
    pub min_members: usize,
    /// How long the job may take to stop, with the lease kept, before it is aborted; 30s by default.
    pub stop_timeout: Duration,
    /// For the proxy.
    pub calls: CallSettings,
}

impl SingletonSettings {
    /// The defaults.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            use_lease: None,
            role: None,
            min_members: 1,
            stop_timeout: Duration::from_secs(30),
            calls: CallSettings::default(),
        }
    }

    /// Reads the block at `path`, which must set `name`.
    pub fn from_config(config: &Config, path: &str) -> Result<Self> {
        let own = ["name", "use-lease", "role", "min-members", "stop-timeout"];
        let block = config.block(path, &[&own[..], &CALL_KEYS].concat())?;
        let usual = Self::new(block.text("name")?.ok_or_else(|| block.error("`name` is not set"))?);
        Ok(Self {
            use_lease: block.text("use-lease")?,
            role: block.text("role")?,
            min_members: block.parse("min-members")?.unwrap_or(usual.min_members),
            stop_timeout: block.duration("stop-timeout")?.unwrap_or(usual.stop_timeout),
            calls: CallSettings::from_block(&block)?,
            ..usual
        })
    }

    pub(crate) fn venue(&self, cluster: &Cluster) -> Result<Venue> {
        Ok(cluster.venue().within("singletons")?.within(&self.name)?.using(self.use_lease.clone()))
    }
}
