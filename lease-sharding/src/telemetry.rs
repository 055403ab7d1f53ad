//! The metrics of a group on one node.

use metrics::{Counter, Gauge, counter, gauge};

use crate::settings::ShardingSettings;

pub(crate) struct GroupMetrics {
    pub(crate) running: Gauge,
    pub(crate) starts: Counter,
    pub(crate) failures: Counter,
}

impl GroupMetrics {
    /// Registers them, so that a node with no shards reports zero.
    pub(crate) fn new(cluster: &str, settings: &ShardingSettings) -> Self {
        let labels = [
            ("cluster", cluster.to_owned()),
            ("kind", settings.kind.label().to_owned()),
            ("group", settings.name.clone()),
        ];
        gauge!("lease_shards_configured", &labels).set(settings.shards);
        Self {
            running: gauge!("lease_shards_running", &labels),
            starts: counter!("lease_shard_starts_total", &labels),
            failures: counter!("lease_shard_failures_total", &labels),
        }
    }
}
