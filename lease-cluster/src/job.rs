//! Work that runs only while a lease is held.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::Poll;

use lease_core::{FencingToken, LeaseGuard, Result};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// What a job returns. After an error it is started again.
pub type JobResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// One run of a singleton or a shard, under one grant of its lease.
///
/// The job's future is not polled once the grant has ended, not even after a pause of the process.
///
/// ```
/// use lease_cluster::{Job, JobResult};
///
/// async fn send_invoices(job: Job) -> JobResult {
///     while !job.is_stopping() {
///         println!("sending a batch with token {}", job.token()?);
///         tokio::time::sleep(std::time::Duration::from_secs(1)).await;
///     }
///     Ok(())
/// }
/// ```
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
    /// The work that a move waits for, and that has begun since the last such wait began.
    protected: Mutex<TaskTracker>,
}

impl Job {
    /// Returns the grant's fencing token.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](lease_core::Error::Unsupported) for a lease class without tokens.
    pub fn token(&self) -> Result<FencingToken> {
        self.0.token.clone()
    }

    /// Says whether the job may still act at this instant. It never blocks.
    pub fn check_lease(&self) -> bool {
        let is_held = self.0.guard.upgrade().is_some_and(|guard| guard.check_lease());
        is_held && !self.0.is_aborted.load(SeqCst)
    }

    /// Resolves when the job is asked to finish its work and return.
    pub async fn stopping(&self) {
        self.0.stop.cancelled().await;
    }

    /// Says whether [`stopping`](Self::stopping) has resolved.
    pub fn is_stopping(&self) -> bool {
        self.0.stop.is_cancelled()
    }

    /// Spawns a task that ends with the job, and gives `None` if it was cut short by that. A task from
    /// `tokio::spawn` would run on while another node has the lease.
    pub fn spawn<F>(&self, task: F) -> JoinHandle<Option<F::Output>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        tokio::spawn(self.while_held(task))
    }

    pub(crate) fn new(guard: &Arc<LeaseGuard>) -> Self {
        Self(Arc::new(Shared {
            guard: Arc::downgrade(guard),
            token: guard.token(),
            stop: CancellationToken::new(),
            abort: CancellationToken::new(),
            is_aborted: AtomicBool::new(false),
            tasks: TaskTracker::new(),
            protected: Mutex::default(),
        }))
    }

    /// Wraps `work` so that it is polled only while the lease is held. The lease is not released
    /// while the returned future exists.
    pub(crate) fn while_held<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        let job = self.clone();
        let tracked = self.0.tasks.token();
        async move {
            let _tracked = tracked;
            let mut work = pin!(work);
            let mut aborted = pin!(job.0.abort.cancelled());
            poll_fn(|context| {
                if !job.check_lease() {
                    job.request_stop();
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

    /// Asks the job to stop.
    #[doc(hidden)]
    pub fn request_stop(&self) {
        self.0.stop.cancel();
    }

    /// Keeps a move to another node from aborting the job, until the result is dropped. The work that
    /// this protects must have a time limit of its own.
    #[doc(hidden)]
    pub fn protect_from_move(&self) -> TaskTrackerToken {
        self.0.protected.lock().token()
    }

    /// Waits for the [protected](Self::protect_from_move) work that is under way now, and says whether
    /// there was any.
    pub(crate) async fn finish_protected_work(&self) -> bool {
        let under_way = std::mem::take(&mut *self.0.protected.lock());
        let has_any = !under_way.is_empty();
        under_way.close();
        under_way.wait().await;
        has_any
    }

    /// Drops all of the job's work, and waits until nothing of it is left.
    pub(crate) async fn abort(&self) {
        self.request_stop();
        self.0.is_aborted.store(true, SeqCst);
        self.0.abort.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }
}
