//! The time that timers and reminders follow, in milliseconds since 1970.

use std::time::{Duration, SystemTime};

use lease_core::backend::to_unix_millis;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(crate) enum Clock {
    Wall,
    /// It starts at the wall clock's time, and then follows Tokio's, which a test can pause.
    Tokio {
        start_millis: i64,
        start: Instant,
    },
}

impl Clock {
    pub(crate) fn tokio() -> Self {
        Self::Tokio { start_millis: Self::Wall.now(), start: Instant::now() }
    }

    pub(crate) fn now(self) -> i64 {
        match self {
            Self::Wall => to_unix_millis(SystemTime::now()),
            Self::Tokio { start_millis, start } => {
                start_millis + start.elapsed().as_millis() as i64
            }
        }
    }

    /// Returns how long to sleep before looking at this clock again.
    pub(crate) fn longest_sleep(self) -> Duration {
        match self {
            // It may be set meanwhile.
            Self::Wall => Duration::from_secs(10),
            Self::Tokio { .. } => Duration::from_secs(24 * 3600),
        }
    }
}
