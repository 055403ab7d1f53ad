//! What this client knows of the marker, and of the wait that follows a loss of data.
//!
//! The marker, in the prefix's state hash, names the epoch in which scripts last ran. If it is
//! missing or from another epoch, the server may have forgotten a holder. Nothing is then granted
//! for `restart-wait`. That is at least one TTL, so by its end each forgotten holder has either
//! written its grant back or stopped.

use std::time::Duration;

use lease_core::{Clock, Moment};
use parking_lot::Mutex;

pub(crate) struct RestartWait {
    /// Zero if it is off.
    pub(crate) length: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When a script last found the marker in order.
    last_marked: Option<Moment>,
    /// The start of the last wait, as the marker has it. It changes with each loss of data.
    wait_from: Option<Vec<u8>>,
    /// When the marker was last read.
    read_at: Option<Moment>,
    lost_at: Option<Moment>,
    ends_at: Option<Moment>,
}

impl RestartWait {
    pub(crate) fn new(length: Duration) -> Self {
        Self { length, state: Mutex::default() }
    }

    pub(crate) fn script_ran(&self) {
        self.state.lock().last_marked = Some(Clock::boot().now());
    }

    /// Says whether a marker that is missing now has been lost, and not merely never written.
    pub(crate) fn had_marker(&self) -> bool {
        self.state.lock().last_marked.is_some_and(|at| Clock::boot().now() - at < self.length)
    }

    /// Notes the marker's `wait_from_unix_ms`, or that there is no marker.
    pub(crate) fn saw_marker(&self, wait_from: Option<&[u8]>) {
        let now = Clock::boot().now();
        let mut state = self.state.lock();
        let read_before = state.read_at.replace(now);
        if state.wait_from.as_deref() == wait_from {
            return;
        }
        let earlier = std::mem::replace(&mut state.wait_from, wait_from.map(Vec::from));
        // After a longer absence the server's own wait may rightly be over, and has covered the loss.
        let is_recent = read_before.is_some_and(|before| now - before < self.length);
        if earlier.is_some() && (is_recent || self.length.is_zero()) {
            state.lost_at = Some(now);
        }
    }

    /// Returns when this client last saw the marker change.
    pub(crate) fn lost_at(&self) -> Option<Moment> {
        self.state.lock().lost_at
    }

    /// Notes what the server says is left of the wait. From here on this client's own clock counts
    /// it too, so that no step of the server's cuts it short.
    pub(crate) fn saw_wait(&self, left: Duration) {
        let mut state = self.state.lock();
        state.ends_at = state.ends_at.max(Some(Clock::boot().now() + left));
    }

    /// Returns what is left of the wait, by this client's clock.
    pub(crate) fn left(&self) -> Duration {
        self.state.lock().ends_at.map_or(Duration::ZERO, |end| end - Clock::boot().now())
    }
}
