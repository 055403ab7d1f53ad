use std::time::Duration;

use lease_cluster::layer::{CALL_KEYS, Venue};
use lease_cluster::{CallSettings, Cluster};
use lease_core::{Config, Error, Result};

/// Each shard is a lease that every node lists.
const MAX_SHARDS: u32 = 4096;

/// Each field is also a key of the same name, with hyphens.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShardingSettings {
    /// The group's name: the same on all nodes, and 1 to 64 bytes.
    pub name: String,
    /// The path of a lease block, if not the cluster's.
    pub use_lease: Option<String>,
    /// Only nodes with this role host shards.
    pub role: Option<String>,
    /// 1 to 4,096, and 256 by default. It can change only while no node of the group runs.
    pub shards: u32,
    /// How long after the last of a burst of joins the shards move; 1s by default.
    pub settle: Duration,
    /// How long a shard may take to stop, with its lease kept, before it is aborted; 10s by default.
    pub drain_timeout: Duration,
    /// For messages to entities.
    pub calls: CallSettings,
}

impl ShardingSettings {
    /// The defaults.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            use_lease: None,
            role: None,
            shards: 256,
            settle: Duration::from_secs(1),
            drain_timeout: Duration::from_secs(10),
            calls: CallSettings::default(),
        }
    }

    /// Reads the block at `path`, which must set `name`.
    pub fn from_config(config: &Config, path: &str) -> Result<Self> {
        let own = ["name", "use-lease", "role", "shards", "settle", "drain-timeout"];
        let block = config.block(path, &[&own[..], &CALL_KEYS].concat())?;
        let usual = Self::new(block.text("name")?.ok_or_else(|| block.error("`name` is not set"))?);
        Ok(Self {
            use_lease: block.text("use-lease")?,
            role: block.text("role")?,
            shards: block.parse("shards")?.unwrap_or(usual.shards),
            settle: block.duration("settle")?.unwrap_or(usual.settle),
            drain_timeout: block.duration("drain-timeout")?.unwrap_or(usual.drain_timeout),
            calls: CallSettings::from_block(&block)?,
            ..usual
        })
    }

    pub(crate) fn venue(&self, cluster: &Cluster) -> Result<Venue> {
        if !(1..=MAX_SHARDS).contains(&self.shards) {
            let problem = format!("`shards` is {}; it must be 1 to {MAX_SHARDS}", self.shards);
            return Err(Error::Config(problem.into()));
        }
        let mut venue = cluster.venue().within("shards")?.within(&self.name)?;
        venue.card.terms.insert("shards".to_owned(), self.shards.to_string());
        Ok(venue.using(self.use_lease.clone()))
    }
}
