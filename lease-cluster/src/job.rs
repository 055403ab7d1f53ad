//! Work that runs only while a lease is held.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use lease_core::{FencingToken, LeaseGuard, Result};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// What a job returns. After an error it is started again.
pub type JobResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// One run of a singleton or a shard, under one grant.
///
/// The job's future is not polled once the grant has ended, not even after a pause of the process.
#[derive(Clone, Debug)]
pub struct Job(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// A clone of the job that the user keeps must not keep the lease.
    guard: Weak<LeaseGuard>,
    token: Result<FencingToken>,
    stop: CancellationToken,
    abort: CancellationToken,
    /// The same as `abort`, and readable without a lock.
    is_aborted: AtomicBool,
    tasks: TaskTracker,
}

impl Job {
    /// The grant's fencing token. It fails only for a lease class without tokens.
    pub fn token(&self) -> Result<FencingToken> {
        self.0.token.clone()
    }

    /// Whether the job may still act at this instant. It never blocks.
    pub fn check_lease(&self) -> bool {
        let is_held = self.0.guard.upgrade().is_some_and(|guard| guard.check_lease());
        is_held && !self.0.is_aborted.load(SeqCst)
    }

    /// Resolves when the job is asked to finish its work and return.
    pub async fn stopping(&self) {
        self.0.stop.cancelled().await;
    }

    /// Whether [`stopping`](Self::stopping) has resolved.
    pub fn is_stopping(&self) -> bool {
        self.0.stop.is_cancelled()
    }

    /// Spawns a task that ends with the job, and gives `None` if it was cut short by that. A task from
    /// `tokio::spawn` would run on while another node has the lease.
    pub fn spawn<F>(&self, task: F) -> JoinHandle<Option<F::Output>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        tokio::spawn(self.confine(task))
    }

    /// The future that [`spawn`](Self::spawn) would run. The lease is not released while it exists.
    pub fn confine<F: Future>(&self, work: F) -> impl Future<Output = Option<F::Output>> + use<F> {
        let (job, running) = (self.clone(), self.0.tasks.token());
        async move {
            let _until_the_work_is_dropped = running;
            let (mut work, mut aborted) = (pin!(work), pin!(job.0.abort.cancelled()));
            poll_fn(|context| {
                if !job.check_lease() {
                    job.0.stop.cancel();
                    return Poll::Ready(None);
                }
                match work.as_mut().poll(context) {
                    Poll::Ready(output) => Poll::Ready(Some(output)),
                    Poll::Pending => aborted.as_mut().poll(context).map(|()| None),
                }
            })
            .await
        }
    }
}

/// How a supervised job ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// It returned `Ok` without being asked to.
    Finished,
    /// It returned an error, or panicked, without being asked to stop.
    Failed(String),
    /// It was asked to stop, or lost its lease.
    Stopped,
}

/// Runs `work` under `guard`, and releases once nothing of it runs any more.
///
/// It is signalled when `stop` resolves or the guard winds down. It is aborted `limit` after that, or
/// when the grant ends.
pub async fn supervise<F>(
    guard: LeaseGuard,
    stop: impl Future<Output = ()>,
    limit: Duration,
    work: impl FnOnce(Job) -> F + Send + 'static,
) -> Ending
where
    F: Future<Output = JobResult> + Send + 'static,
{
    let (name, guard) = (guard.settings().name.clone(), Arc::new(guard));
    let job = Job(Arc::new(Shared {
        guard: Arc::downgrade(&guard),
        token: guard.token(),
        stop: CancellationToken::new(),
        abort: CancellationToken::new(),
        is_aborted: AtomicBool::new(false),
        tasks: TaskTracker::new(),
    }));
    let own = job.clone();
    let task = job.spawn(async move {
        let result = AssertUnwindSafe(async { work(own.clone()).await }).catch_unwind().await;
        let failure = match result {
            Ok(result) => result.err().map(|error| error.to_string()),
            Err(_) => Some("it panicked".to_owned()),
        };
        // A job may return because its own check was false, before it has been signalled.
        (failure, own.is_stopping() || !own.check_lease())
    });
    let overdue = async {
        tokio::select! {
            () = stop => {}
            () = guard.wind_down() => {}
        }
        job.0.stop.cancel();
        sleep(limit).await;
        tracing::warn!("the job of {name:?} did not stop within {limit:?}, and is aborted");
    };
    let outcome = tokio::select! {
        biased;
        outcome = task => outcome.ok().flatten(),
        () = overdue => None,
        _ = guard.lost() => None,
    };
    job.0.stop.cancel();
    job.0.is_aborted.store(true, SeqCst);
    job.0.abort.cancel();
    job.0.tasks.close();
    job.0.tasks.wait().await;
    // If a check has it at this moment, that one drops it, which releases too.
    if let Some(guard) = Arc::into_inner(guard)
        && let Err(error) = guard.release().await
    {
        tracing::warn!("{error}");
    }

    let (failure, was_asked) = outcome.unwrap_or((None, true));
    failure.iter().for_each(|why| tracing::warn!("the job of {name:?} failed: {why}"));
    if was_asked { Ending::Stopped } else { failure.map_or(Ending::Finished, Ending::Failed) }
}

/// Jittered waits between failures, from one second up to thirty. A long calm starts it again.
#[derive(Debug, Default)]
pub struct Backoff {
    /// The last wait's length, and its end.
    last: Option<(Duration, Instant)>,
}

impl Backoff {
    const LONGEST: Duration = Duration::from_secs(30);

    /// Waits.
    pub async fn wait(&mut self) {
        let recent = self.last.filter(|(_, end)| end.elapsed() < Self::LONGEST);
        let wait = recent.map_or(Duration::from_secs(1), |(last, _)| (last * 2).min(Self::LONGEST));
        sleep(wait.mul_f64(1.0 + fastrand::f64() / 5.0)).await;
        self.last = Some((wait, Instant::now()));
    }
}
