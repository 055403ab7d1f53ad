//! Answers the calls for a job, and drains them when it stops.

use std::sync::Arc;

use lease_core::Result;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use super::chain::{CURRENT_CALL, CallChain, CallState, HandlerState};
use super::dispatcher::Dispatcher;
use super::handler::LocalHandler;
use crate::job::Job;
use crate::transport::{Message, Registration};

/// Lets a dispatcher take the calls of other nodes, until it is dropped.
pub struct Listener<M, R> {
    dispatcher: Arc<Dispatcher<M, R>>,
    _registration: Option<Registration>,
}

impl<M: Message, R: Message> Listener<M, R> {
    /// Serves the dispatcher's route.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if this node serves that route already.
    pub fn new(dispatcher: &Arc<Dispatcher<M, R>>) -> Result<Self> {
        Ok(Self { _registration: dispatcher.register()?, dispatcher: Arc::clone(dispatcher) })
    }

    /// Returns the calls for the job that holds the lease with the number `target`.
    pub fn calls(&self, target: usize, job: &Job) -> Calls<M, R> {
        Calls { dispatcher: Arc::clone(&self.dispatcher), target, job: job.clone() }
    }
}

impl<M, R> Drop for Listener<M, R> {
    fn drop(&mut self) {
        self.dispatcher.stop_listening();
    }
}

/// The calls that come for one run of a singleton or a shard. They wait until they are served.
pub struct Calls<M, R> {
    dispatcher: Arc<Dispatcher<M, R>>,
    target: usize,
    job: Job,
}

impl<M: Message, R: Message> Calls<M, R> {
    /// Answers calls, many at once, until the job is asked to stop. It then lets those under way
    /// finish, with the calls that they make, and returns. Later ones wait for the next host.
    ///
    /// A call that has started runs to its end even if its caller gives up. It ends with the job.
    pub async fn serve<F>(self, handler: impl Fn(M) -> F + Send + Sync + 'static)
    where
        F: Future<Output = R> + Send + 'static,
    {
        serve_with_background(self, handler, |_| async {}).await;
    }
}

/// [Serves](Calls::serve) calls and runs `background`. The drain lasts until that has ended too.
pub async fn serve_with_background<M: Message, R: Message, F, B>(
    calls: Calls<M, R>,
    handler: impl Fn(M) -> F + Send + Sync + 'static,
    background: impl FnOnce(BackgroundTasks) -> B,
) where
    F: Future<Output = R> + Send + 'static,
    B: Future<Output = ()>,
{
    let Calls { dispatcher, target, job } = calls;
    if job.is_stopping() {
        return;
    }
    let state = HandlerState::new(job);
    let in_flight = TaskTracker::new();
    let handler = LocalHandler::new(Arc::clone(&state), in_flight.clone(), handler);
    dispatcher.add_handler(target, handler);
    let installed = RemoveOnDrop { dispatcher, target, handler_id: state.id };

    let start_draining = async {
        state.job.stopping().await;
        state.start_draining();
        in_flight.close();
    };
    let tasks = BackgroundTasks { handler: Arc::clone(&state), in_flight: in_flight.clone() };
    tokio::join!(start_draining, background(tasks));
    in_flight.wait().await;
    drop(installed);
    // One more call may have come in just before the handler was removed.
    in_flight.wait().await;
}

/// Work that a job starts by itself, and that a drain treats as a call under way.
pub struct BackgroundTasks {
    handler: Arc<HandlerState>,
    in_flight: TaskTracker,
}

impl BackgroundTasks {
    /// Spawns a task that ends with the job, as [`Job::spawn`] does.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<Option<()>> {
        let work = CURRENT_CALL.scope(CallState::new(&self.handler, CallChain::default()), work);
        self.handler.job.spawn(self.in_flight.track_future(work))
    }

    /// Resolves once the drain has begun, and no call or task is under way.
    pub async fn drained(&self) {
        self.in_flight.wait().await;
    }
}

/// Removes a handler from its dispatcher, also when the job is aborted.
struct RemoveOnDrop<M, R> {
    dispatcher: Arc<Dispatcher<M, R>>,
    target: usize,
    handler_id: u64,
}

impl<M, R> Drop for RemoveOnDrop<M, R> {
    fn drop(&mut self) {
        self.dispatcher.remove_handler(self.target, self.handler_id);
    }
}
