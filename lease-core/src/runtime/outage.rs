//! One warning for an outage, however many leases and tries it fails.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The least time between two warnings of one kind, for a store that answers now and then.
const QUIET: Duration = Duration::from_secs(10);

/// Says which of a block's failures are news.
#[derive(Default)]
pub(super) struct Outages {
    /// A failure was news, and the store has not answered since.
    is_ongoing: AtomicBool,
    failures: Throttle,
    waits: Throttle,
}

impl Outages {
    /// Notes a failed request, and says whether it begins an outage.
    pub(super) fn failed(&self) -> bool {
        let is_news = !self.is_ongoing.load(Relaxed) && self.failures.admits(QUIET);
        self.is_ongoing.fetch_or(is_news, Relaxed);
        is_news
    }

    /// Notes an answer, and says whether it ends an outage.
    pub(super) fn answered(&self) -> bool {
        self.is_ongoing.load(Relaxed) && self.is_ongoing.swap(false, Relaxed)
    }

    /// Notes that the store grants nothing for `length`, and says whether that wait is a new one.
    pub(super) fn waits(&self, length: Duration) -> bool {
        self.waits.admits(length.max(QUIET))
    }
}

#[derive(Default)]
struct Throttle {
    closed_until: Mutex<Option<Instant>>,
}

impl Throttle {
    /// Says whether a warning may be logged now. If so, it suppresses others for `span`.
    fn admits(&self, span: Duration) -> bool {
        let now = Instant::now();
        let mut closed_until = self.closed_until.lock();
        let is_open = closed_until.is_none_or(|end| now >= end);
        if is_open {
            *closed_until = now.checked_add(span);
        }
        is_open
    }
}
