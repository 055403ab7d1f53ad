//! Waiting for a condition, with a limit that only a real failure reaches.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long [`soon`] and [`eventually`] wait.
pub const WAIT_LIMIT: Duration = Duration::from_secs(30);

/// Awaits `future`, and panics with `what` if it takes longer than [`WAIT_LIMIT`].
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    within(WAIT_LIMIT, what, future).await
}

/// Polls `condition` until it is true, and panics with `what` after [`WAIT_LIMIT`].
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !condition().await {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

pub(crate) async fn within<T>(limit: Duration, what: &str, future: impl Future<Output = T>) -> T {
    timeout(limit, future).await.unwrap_or_else(|_| panic!("not within {limit:?}: {what}"))
}
