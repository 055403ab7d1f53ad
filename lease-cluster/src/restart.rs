//! The wait before work that has failed is started again.

use std::time::Duration;

use lease_core::backend::Backoff;
use tokio::time::{Instant, sleep};

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(30);

/// Waits 1s after a failure, doubling up to 30s. After 30s without a failure it starts again at 1s.
#[derive(Debug)]
pub struct RestartDelay {
    backoff: Backoff,
    last_restart: Instant,
}

impl Default for RestartDelay {
    fn default() -> Self {
        Self { backoff: Backoff::without_jitter(FIRST, LONGEST), last_restart: Instant::now() }
    }
}

impl RestartDelay {
    /// Waits until the next start is due.
    pub async fn wait(&mut self) {
        if self.last_restart.elapsed() >= LONGEST {
            self.backoff.reset();
        }
        // Up to a fifth is added, so that shards which failed together do not start together.
        sleep(self.backoff.next_delay().mul_f64(1.0 + fastrand::f64() / 5.0)).await;
        self.last_restart = Instant::now();
    }
}
