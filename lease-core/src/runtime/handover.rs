//! Who has just released, and so lets the other waiters go first. It stands in for the queue on a
//! store that has none.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::types::names::fingerprint;
use crate::types::settings::LeaseSettings;

/// When each pause ends. It is kept per block because a loop may fetch a new handle each time round.
pub(super) struct HandoverPause {
    /// Long enough for a waiter elsewhere to learn of the release and claim.
    pause: Duration,
    until: Mutex<HashMap<u64, Instant>>,
}

impl HandoverPause {
    pub(super) fn new(pause: Duration) -> Self {
        Self { pause, until: Mutex::default() }
    }

    pub(super) fn released(&self, settings: &LeaseSettings) {
        let now = Instant::now();
        let mut until = self.until.lock();
        if until.len() == until.capacity() {
            until.retain(|_, until| *until > now);
            let room = until.len() * 2 + 16;
            until.shrink_to(room);
            until.reserve(room / 2);
        }
        until.insert(fingerprint(&settings.name, &settings.owner), now + self.pause);
    }

    /// Waits out the pause, if this name and owner have one.
    pub(super) async fn wait(&self, settings: &LeaseSettings) {
        let until = self.until.lock().get(&fingerprint(&settings.name, &settings.owner)).copied();
        if let Some(until) = until.filter(|until| *until > Instant::now()) {
            tokio::time::sleep_until(until).await;
        }
    }
}
