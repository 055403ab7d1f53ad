//! The time limit of a call that waits behind others of its block.
//!
//! That wait is this client's doing. So it does not count for as long as the store keeps answering
//! those ahead.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

#[derive(Default)]
pub(super) struct BacklogProgress {
    /// When the store last answered a request while others were waiting for room.
    last_advance: Mutex<Option<Instant>>,
}

impl BacklogProgress {
    pub(super) fn advanced(&self) {
        *self.last_advance.lock() = Some(Instant::now());
    }

    /// Awaits `call`. It gives `None` once `limit` has passed with no advance of the backlog.
    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = T>,
    ) -> Option<T> {
        let mut call = pin!(call);
        let mut start = Instant::now();
        loop {
            if let Ok(output) = timeout_at(start + limit, &mut call).await {
                return Some(output);
            }
            start = self.last_advance.lock().filter(|advance| *advance > start)?;
        }
    }
}
