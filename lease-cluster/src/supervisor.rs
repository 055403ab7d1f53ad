//! Runs a job under a guard, from its start to the release.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lease_core::LeaseGuard;
use tokio::time::{Instant, sleep};

use crate::job::{Job, JobResult};

/// How often a move waits for protected work, before the job is asked to stop and again after that.
const MAX_WAITS: usize = 3;

/// Protected work that ends within this time is no reason to put a move off further.
const SHORT_WORK: Duration = Duration::from_secs(1);

/// How a supervised job ended.
#[derive(Debug, PartialEq, Eq)]
pub enum JobOutcome {
    /// It returned `Ok` without being asked to.
    Finished,
    /// It returned an error, or panicked, without being asked to stop.
    Failed(String),
    /// It was asked to stop, or lost its lease.
    Stopped,
}

/// Runs `work` under `guard`, and releases the lease once nothing of the work runs any more.
///
/// The job is asked to stop when `stop` resolves or the guard winds down. It is aborted
/// `stop_timeout` after that, or when the grant ends. After `moved` it is the same, except that
/// protected work is waited for.
pub async fn supervise<F>(
    guard: LeaseGuard,
    stop: impl Future<Output = ()>,
    moved: impl Future<Output = ()>,
    stop_timeout: Duration,
    work: impl FnOnce(Job) -> F + Send + 'static,
) -> JobOutcome
where
    F: Future<Output = JobResult> + Send + 'static,
{
    let name = guard.settings().name.clone();
    let guard = Arc::new(guard);
    let job = Job::new(&guard);
    let task = job.spawn(run(job.clone(), work));
    let stop_now = async {
        tokio::select! {
            () = stop => {}
            () = guard.wind_down() => {}
        }
        job.request_stop();
        sleep(stop_timeout).await;
    };
    let stop_for_move = async {
        moved.await;
        stop_between_protected_work(&job, stop_timeout).await;
    };
    let overdue = async {
        tokio::select! {
            () = stop_now => {}
            () = stop_for_move => {}
        }
        tracing::warn!("the job of {name:?} did not stop within {stop_timeout:?}, and is aborted");
    };
    let exit = tokio::select! {
        biased;
        exit = task => exit.ok().flatten(),
        () = overdue => None,
        _ = guard.lost() => None,
    };
    job.abort().await;
    // If a check has the guard at this moment, that check drops it, which releases too.
    if let Some(guard) = Arc::into_inner(guard)
        && let Err(error) = Box::pin(guard.release()).await
    {
        tracing::warn!("{error}");
    }

    let Some(Exit { failure, was_stopping }) = exit else { return JobOutcome::Stopped };
    if let Some(why) = &failure {
        tracing::warn!("the job of {name:?} failed: {why}");
    }
    match failure {
        _ if was_stopping => JobOutcome::Stopped,
        Some(why) => JobOutcome::Failed(why),
        None => JobOutcome::Finished,
    }
}

/// Asks the job to stop at a time when that will not take long. It resolves when the job is overdue.
async fn stop_between_protected_work(job: &Job, stop_timeout: Duration) {
    // A job that is stopping takes no calls, so it serves on while its work is slow.
    for _ in 0..MAX_WAITS {
        let started = Instant::now();
        job.finish_protected_work().await;
        if started.elapsed() < SHORT_WORK {
            break;
        }
    }
    job.request_stop();
    sleep(stop_timeout).await;
    // Slow work may still have begun last, or have been let in for another job that is stopping.
    for _ in 0..MAX_WAITS {
        if !job.finish_protected_work().await {
            break;
        }
        sleep(stop_timeout).await;
    }
}

/// The end of a job that was not aborted.
struct Exit {
    failure: Option<String>,
    was_stopping: bool,
}

async fn run<F: Future<Output = JobResult>>(job: Job, work: impl FnOnce(Job) -> F) -> Exit {
    // Boxed, since each future around it would keep room for a copy.
    let result = AssertUnwindSafe(async { Box::pin(work(job.clone())).await }).catch_unwind().await;
    let failure = match result {
        Ok(Ok(())) => None,
        Ok(Err(error)) => Some(error.to_string()),
        Err(_) => Some("it panicked".to_owned()),
    };
    // A job may return because its own check was false, before it has been asked to stop.
    Exit { failure, was_stopping: job.is_stopping() || !job.check_lease() }
}
