//! Metrics and log events. The only labels are the block and the cause of a loss.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, counter, gauge, histogram};

use super::outage::Outages;
use crate::types::error::{Error, LossCause};
use crate::types::names::LeaseName;
use crate::types::settings::LeaseSettings;

pub(crate) struct Telemetry {
    block: Arc<str>,
    outages: Outages,
}

fn losses(block: &Arc<str>, cause: LossCause) -> Counter {
    let label = match cause {
        LossCause::Expired => "expired",
        LossCause::Removed => "removed",
        LossCause::Superseded => "superseded",
        LossCause::Released => return Counter::noop(),
    };
    counter!("lease_lost_total", "block" => Arc::clone(block), "cause" => label)
}

impl Telemetry {
    /// Starts each series at zero. An alert would miss the first rise of one that began at 1.
    pub(super) fn new(block: &str) -> Self {
        let block = Arc::<str>::from(block);
        gauge!("lease_held", "block" => block.clone()).increment(0);
        for name in ["lease_acquired_total", "lease_heartbeat_failures_total"] {
            counter!(name, "block" => block.clone()).increment(0);
        }
        for cause in [LossCause::Expired, LossCause::Removed, LossCause::Superseded] {
            losses(&block, cause).increment(0);
        }
        Self { block, outages: Outages::default() }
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
        if cause == LossCause::Released {
            return tracing::debug!(lease = ?name, ?owner, "released");
        }
        losses(&self.block, cause).increment(1);
        tracing::warn!(lease = ?name, ?owner, "{cause}");
    }

    pub(super) fn heartbeat(&self, took: Duration, error: Option<&Error>) {
        let block = self.block.clone();
        match error {
            None => {
                histogram!("lease_heartbeat_duration_seconds", "block" => block).record(took);
                self.answered();
            }
            Some(error) => {
                counter!("lease_heartbeat_failures_total", "block" => block).increment(1);
                self.retrying(format_args!("a heartbeat failed: {error}"));
            }
        }
    }

    pub(super) fn evicted(&self, name: &LeaseName) {
        tracing::warn!(block = ?self.block, "lease {name:?} was evicted; its work must stop");
    }

    /// Logs a release or a clean-up that failed, and that no later try can be expected to mend.
    pub(super) fn cannot_free(&self, name: &LeaseName, error: &Error) {
        tracing::warn!(block = ?self.block, "lease {name:?} could not be freed: {error}");
    }

    /// Logs a failure that will be tried again. Only the first of an outage is a warning.
    pub(crate) fn retrying(&self, problem: impl Display) {
        if self.outages.failed() {
            tracing::warn!(block = ?self.block, "{problem}; trying again");
        } else {
            tracing::debug!(block = ?self.block, "{problem}; trying again");
        }
    }

    /// Logs that the store grants nothing for `length`, once for each such wait.
    pub(super) fn waiting(&self, reason: impl Display, length: Duration) {
        if self.outages.waits(length) {
            tracing::warn!(block = ?self.block, "{reason}; waiting");
        } else {
            tracing::debug!(block = ?self.block, "{reason}; waiting");
        }
    }

    pub(crate) fn answered(&self) {
        if self.outages.answered() {
            tracing::info!(block = ?self.block, "the store answers again");
        }
    }
}
