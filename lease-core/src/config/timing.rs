//! Timing that is set in code, in place of a block's own.

use std::time::Duration;

use humantime::format_duration;

use super::block::Block;

/// Each `None` leaves the block's key as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Timing {
    pub(crate) ttl: Option<Duration>,
    pub(crate) heartbeat_interval: Option<Duration>,
    pub(crate) stop_grace: Option<Duration>,
    pub(crate) operation_timeout: Option<Duration>,
}

impl Timing {
    /// Returns these values, and those of `earlier` where there is none.
    pub(crate) fn over(self, earlier: Self) -> Self {
        Self {
            ttl: self.ttl.or(earlier.ttl),
            heartbeat_interval: self.heartbeat_interval.or(earlier.heartbeat_interval),
            stop_grace: self.stop_grace.or(earlier.stop_grace),
            operation_timeout: self.operation_timeout.or(earlier.operation_timeout),
        }
    }

    /// Writes the values into `block`, which checks them as it checks its own.
    pub(crate) fn apply(self, block: &mut Block) {
        for (key, value) in [
            ("heartbeat-timeout", self.ttl),
            ("heartbeat-interval", self.heartbeat_interval),
            ("stop-grace", self.stop_grace),
            ("lease-operation-timeout", self.operation_timeout),
        ] {
            if let Some(value) = value {
                block.set(key, format_duration(value).to_string());
            }
        }
    }
}
