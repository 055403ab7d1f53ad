//! Metrics and log events. The only labels are the block and the cause of a loss.

use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, gauge, histogram};

use crate::{Error, LeaseSettings, LossCause};

#[derive(Clone)]
pub(crate) struct Telemetry {
    block: Arc<str>,
}

impl Telemetry {
    pub(super) fn new(block: &str) -> Self {
        Self { block: block.into() }
    }

    pub(super) fn acquired(&self, LeaseSettings { name, owner, .. }: &LeaseSettings) {
        counter!("lease_acquired_total", "block" => self.block.clone()).increment(1);
        gauge!("lease_held", "block" => self.block.clone()).increment(1);
        tracing::debug!(lease = ?name, ?owner, "acquired");
    }

    pub(super) fn ended(
        &self,
        LeaseSettings { name, owner, .. }: &LeaseSettings,
        cause: LossCause,
    ) {
        gauge!("lease_held", "block" => self.block.clone()).decrement(1);
        let label = match cause {
            LossCause::Released => return tracing::debug!(lease = ?name, ?owner, "released"),
            LossCause::Expired => "expired",
            LossCause::Removed => "removed",
            LossCause::Superseded => "superseded",
        };
        counter!("lease_lost_total", "block" => self.block.clone(), "cause" => label).increment(1);
        tracing::warn!(lease = ?name, ?owner, "{cause}");
    }

    pub(super) fn heartbeat(&self, took: Duration, error: Option<&Error>) {
        let block = self.block.clone();
        match error {
            None => histogram!("lease_heartbeat_duration_seconds", "block" => block).record(took),
            Some(error) => {
                counter!("lease_heartbeat_failures_total", "block" => block).increment(1);
                tracing::warn!(block = ?self.block, "a heartbeat failed: {error}");
            }
        }
    }
}
