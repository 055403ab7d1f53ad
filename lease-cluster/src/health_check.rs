//! A test of something that a node needs, made again and again.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::health::HealthState;
use crate::job::JobResult;

/// However long the TTL is, a check that has failed for this long is a problem.
const LONGEST_TOLERANCE: Duration = Duration::from_secs(15);

/// A check from [`Cluster::add_health_check`](crate::Cluster::add_health_check). Dropping it ends
/// the check.
#[derive(Debug)]
#[must_use = "dropping it ends the check"]
pub struct HealthCheck {
    _stop_on_drop: DropGuard,
}

impl HealthCheck {
    /// Runs `check` in the background, until `stop`.
    pub(crate) fn start<F>(
        state: Arc<HealthState>,
        ttl: Duration,
        stop: CancellationToken,
        name: String,
        check: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let tolerance = ttl.min(LONGEST_TOLERANCE);
        let checks = keep_checking(state, tolerance, name, check);
        tokio::spawn(stop.clone().run_until_cancelled_owned(checks));
        Self { _stop_on_drop: stop.drop_guard() }
    }
}

/// Reports a problem whenever `check` has not passed for `tolerance`.
async fn keep_checking<F: Future<Output = JobResult>>(
    state: Arc<HealthState>,
    tolerance: Duration,
    name: String,
    check: impl Fn() -> F,
) {
    let mut last_pass = Instant::now();
    let mut failures = 0_u32;
    let mut problem = None;
    loop {
        match try_once(&check, tolerance / 2).await {
            Ok(()) => {
                last_pass = Instant::now();
                failures = 0;
                problem = None;
            }
            Err(why) => {
                failures = failures.saturating_add(1);
                // One failure is not enough, since the process may have been paused during it.
                if failures > 1 && last_pass.elapsed() >= tolerance {
                    problem.get_or_insert_with(|| state.report(&name, why));
                }
            }
        }
        sleep(tolerance / 4).await;
    }
}

async fn try_once<F: Future<Output = JobResult>>(
    check: &impl Fn() -> F,
    limit: Duration,
) -> Result<(), String> {
    let attempt = AssertUnwindSafe(async { check().await }).catch_unwind();
    match timeout(limit, attempt).await {
        Ok(Ok(result)) => result.map_err(|error| error.to_string()),
        Ok(Err(_panic)) => Err("the check panicked".to_owned()),
        Err(_) => Err(format!("no answer within {limit:?}")),
    }
}
