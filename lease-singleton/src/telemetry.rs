//! The metrics of a singleton on one node.

use metrics::{Counter, Gauge, counter, gauge};

pub(crate) struct SingletonMetrics {
    pub(crate) running: Gauge,
    pub(crate) failures: Counter,
}

impl SingletonMetrics {
    /// Registers them, so that a node that never runs the singleton reports zero.
    pub(crate) fn new(cluster: &str, singleton: &str) -> Self {
        let labels = [("cluster", cluster.to_owned()), ("singleton", singleton.to_owned())];
        Self {
            running: gauge!("lease_singleton_running", &labels),
            failures: counter!("lease_singleton_failures_total", &labels),
        }
    }
}
