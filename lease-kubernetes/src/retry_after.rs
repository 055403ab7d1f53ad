//! The pause that a busy API server asks for with `Retry-After`.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Method, Response, StatusCode};
use kube::core::Status;
use lease_core::HeartbeatTimeout;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const SHORTEST: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(60);

/// Holds back all of a block's requests, on whichever connection.
pub(crate) struct RetryAfter {
    /// A heartbeat is an update, and a longer pause could cost a lease that the server would renew.
    longest_for_updates: Duration,
    pause: Mutex<Option<Pause>>,
}

#[derive(Clone, Copy)]
struct Pause {
    start: Instant,
    length: Duration,
}

impl RetryAfter {
    pub(crate) fn new(ttl: HeartbeatTimeout) -> Self {
        let longest_for_updates = ttl.finite().map_or(LONGEST, |ttl| ttl / 4);
        Self { longest_for_updates, pause: Mutex::default() }
    }

    /// Starts the pause that `response` asks for, and says whether it asks for one.
    pub(crate) fn note<B>(&self, response: &Response<B>) -> bool {
        let Some(length) = requested_pause(response) else { return false };
        *self.pause.lock() = Some(Pause { start: Instant::now(), length });
        true
    }

    /// Waits until a request may be sent. If that is after `limit`, it fails at once, as a 429.
    pub(crate) async fn wait(&self, method: &Method, limit: Instant) -> kube::Result<()> {
        let Some(Pause { start, length }) = *self.pause.lock() else { return Ok(()) };
        let longest = if method == Method::PUT { self.longest_for_updates } else { LONGEST };
        let end = start + length.min(longest);
        if end <= Instant::now() {
            return Ok(());
        }
        if end > limit {
            let message =
                format!("it is busy, and answered with `Retry-After: {}`", length.as_secs());
            let status = Status::failure(&message, "TooManyRequests");
            return Err(kube::Error::Api(status.with_code(429).boxed()));
        }
        sleep_until(end).await;
        Ok(())
    }
}

/// Returns the pause that a response asks for. Like kubectl, this takes the header as seconds, with
/// status 429 or 5xx.
fn requested_pause<B>(response: &Response<B>) -> Option<Duration> {
    let status = response.status();
    if status != StatusCode::TOO_MANY_REQUESTS && !status.is_server_error() {
        return None;
    }
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).max(SHORTEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn heartbeat_waits_at_most_a_quarter_of_the_ttl() {
        let retry_after = RetryAfter::new(HeartbeatTimeout::Finite(Duration::from_secs(16)));
        let busy = Response::builder().status(429).header(RETRY_AFTER, "30").body(()).unwrap();
        let start = Instant::now();
        assert!(retry_after.note(&busy));
        for (method, seconds) in [(Method::PUT, 4), (Method::GET, 30)] {
            retry_after.wait(&method, start + LONGEST).await.unwrap();
            assert_eq!(start.elapsed(), Duration::from_secs(seconds));
        }
    }
}
