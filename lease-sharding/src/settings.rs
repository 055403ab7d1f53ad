//! The settings of a shard group.

use std::time::Duration;

use lease_cluster::internal::{Namespace, node_of};
use lease_cluster::{CallSettings, Cluster};
use lease_core::{Config, Error, Result};
use serde::Deserialize;

use crate::shared_config::GroupConfig;

/// Each shard is a lease that every node lists.
const MAX_SHARDS: u32 = 4096;

/// How a group's shards are placed. Each field is also a key of the same name, with hyphens.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub struct ShardingSettings {
    /// The group's name: the same on all nodes, and 1 to 64 bytes.
    pub name: String,
    /// The path of a lease block, if not the cluster's.
    pub use_lease: Option<String>,
    /// Only nodes with this role host shards.
    pub role: Option<String>,
    /// How many shards there are: 1 to 4,096, and 256 by default. It can change only while no node
    /// of the group runs.
    #[serde(default = "default_shards")]
    pub shards: u32,
    /// How long after the last of a burst of joins the shards move; 1s by default.
    #[serde(default = "default_settle")]
    pub settle: Duration,
    /// How long a shard may take to stop, with its lease kept, before it is aborted; 10s by default.
    #[serde(default = "default_drain_timeout")]
    pub drain_timeout: Duration,
    /// The limits on messages to entities.
    #[serde(default)]
    pub calls: CallSettings,
    #[serde(skip)]
    pub(crate) kind: GroupKind,
}

/// What a group is for. The names of the two kinds do not collide.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum GroupKind {
    #[default]
    Jobs,
    ActorType,
}

impl GroupKind {
    /// Returns its name in metrics and in the names of leases.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Jobs => "shards",
            Self::ActorType => "actor-shards",
        }
    }
}

/// The most that a configuration file takes for any duration.
const LONGEST_SETTLE: Duration = Duration::from_secs(365 * 24 * 3600);

fn default_shards() -> u32 {
    256
}

fn default_settle() -> Duration {
    Duration::from_secs(1)
}

fn default_drain_timeout() -> Duration {
    Duration::from_secs(10)
}

impl ShardingSettings {
    /// Returns the defaults for the group `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            use_lease: None,
            role: None,
            shards: default_shards(),
            settle: default_settle(),
            drain_timeout: default_drain_timeout(),
            calls: CallSettings::default(),
            kind: GroupKind::Jobs,
        }
    }

    /// Reads the block at `path`.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the block lacks `name`, or has an unknown key or a bad value.
    pub fn from_config(config: &Config, path: &str) -> Result<Self> {
        config.read(path)
    }

    /// Returns these settings for the shards of one actor type.
    #[doc(hidden)]
    #[must_use]
    pub fn for_actor_type(&self, name: &str) -> Self {
        Self { name: name.to_owned(), kind: GroupKind::ActorType, ..self.clone() }
    }

    pub(crate) fn namespace(&self, cluster: &Cluster) -> Result<Namespace<GroupConfig>> {
        if !(1..=MAX_SHARDS).contains(&self.shards) {
            let problem = format!("`shards` is {}; it must be 1 to {MAX_SHARDS}", self.shards);
            return Err(Error::Config(problem.into()));
        }
        if self.settle > LONGEST_SETTLE {
            return Err(Error::Config("`settle` must be at most 365 days".into()));
        }
        let namespace = node_of(cluster).namespace().child(self.kind.label())?.child(&self.name)?;
        let config = GroupConfig { shards: self.shards };
        Ok(namespace.in_block(self.use_lease.clone()).with_config(config))
    }
}
