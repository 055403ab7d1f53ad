//! Where a node takes the calls for one lease.
//!
//! A desk that drains takes no new work. But a call under way may itself be waiting for a call to that
//! desk, or to another that drains, and neither could then ever finish. So each call carries its lineage.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::error::Elapsed;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::{Call, CallError, Message, Room, Switchboard};
use crate::Job;

/// The most time that is set aside for telling a caller that its call has not run.
const REPLY_MARGIN: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// The call whose handler is being polled.
    static INSIDE: Arc<CallState>;
}

struct CallState {
    desk: Arc<Status>,
    lineage: Lineage,
    /// False until the handler is first polled, and while it [waits in a queue](wait_in_queue).
    has_started: AtomicBool,
}

impl CallState {
    fn new(desk: &Arc<Status>, lineage: Lineage) -> Arc<Self> {
        Arc::new(Self { desk: Arc::clone(desk), lineage, has_started: AtomicBool::new(false) })
    }

    /// The error for a call that ended with its job.
    fn stopped(&self) -> CallError {
        if self.has_started.load(SeqCst) {
            CallError::InDoubt("its host was stopped".to_owned())
        } else {
            CallError::NoHost("its host was stopped while it waited".to_owned())
        }
    }
}

/// Waits for `its_turn` for up to `limit`, in a handler that has done nothing yet.
///
/// The caller can then be told that its call did not run. So this gives up a little before the
/// caller would, and a host that stops meanwhile reports [`CallError::NoHost`].
pub async fn wait_in_queue<F: Future>(limit: Duration, its_turn: F) -> Result<F::Output, Elapsed> {
    let Ok(call) = INSIDE.try_with(Arc::clone) else { return timeout(limit, its_turn).await };
    let limit = match call.lineage.time_left {
        Some(time_left) => limit.min(time_left - REPLY_MARGIN.min(time_left / 5)),
        None => limit,
    };
    call.has_started.store(false, SeqCst);
    let output = timeout(limit, its_turn).await;
    call.has_started.store(true, SeqCst);
    output
}

/// Who is waiting for a call, and for how long.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Lineage {
    /// The desks whose handlers are waiting.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    desks: Vec<u64>,
    /// One of them was draining when it passed the call on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    holds_up_a_drain: bool,
    /// How much longer the caller would wait, when it sent the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    time_left: Option<Duration>,
}

impl Lineage {
    /// Returns the lineage of a call that is made here, by a caller who waits for `time_left`.
    pub(super) fn current(time_left: Duration) -> Self {
        let mut lineage = Self { time_left: Some(time_left), ..Self::default() };
        let _outside_a_handler = INSIDE.try_with(|call| {
            let CallState { desk, lineage: above, .. } = &**call;
            lineage.desks.extend(above.desks.iter().filter(|id| **id != desk.id));
            lineage.desks.push(desk.id);
            lineage.holds_up_a_drain = above.holds_up_a_drain || desk.is_draining.load(SeqCst);
        });
        lineage
    }
}

struct Status {
    id: u64,
    is_draining: AtomicBool,
    job: Job,
}

pub(super) struct Desk<M, R> {
    status: Arc<Status>,
    pub(super) start: Box<dyn Fn(M, Lineage, Room) -> Call<R> + Send + Sync>,
}

impl<M, R> Desk<M, R> {
    pub(super) fn admits(&self, lineage: &Lineage) -> bool {
        let Status { id, is_draining, job } = &*self.status;
        let is_awaited = || lineage.holds_up_a_drain || lineage.desks.contains(id);
        (!is_draining.load(SeqCst) || is_awaited()) && job.check_lease()
    }
}

/// The calls that come for one run of a singleton or a shard. They wait until they are served.
pub struct Calls<M, R> {
    pub(super) board: Arc<Switchboard<M, R>>,
    pub(super) number: usize,
    pub(super) job: Job,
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
        self.serve_beside(handler, |_| async {}).await;
    }

    /// For a layer: [`serve`](Self::serve), with the drain lasting until `own_work` has ended too.
    pub async fn serve_beside<F, W>(
        self,
        handler: impl Fn(M) -> F + Send + Sync + 'static,
        own_work: impl FnOnce(Errands) -> W,
    ) where
        F: Future<Output = R> + Send + 'static,
        W: Future<Output = ()>,
    {
        if self.job.is_stopping() {
            return;
        }
        let status = Arc::new(Status {
            id: fastrand::u64(..),
            is_draining: false.into(),
            job: self.job.clone(),
        });
        let (handler, under_way) = (Arc::new(handler), TaskTracker::new());
        let (desk, tracker) = (Arc::clone(&status), under_way.clone());
        let start = move |message, lineage, room| {
            let handler = Arc::clone(&handler);
            let counted = tracker.token();
            let state = CallState::new(&desk, lineage);
            let call = async move {
                let _room = room;
                let _counted = counted;
                INSIDE.with(|state| state.has_started.store(true, SeqCst));
                handler(message).await
            };
            let call = AssertUnwindSafe(INSIDE.scope(Arc::clone(&state), call)).catch_unwind();
            let outcome = move |outcome: Option<Result<R, _>>| match outcome {
                Some(reply) => reply.map_err(|_| CallError::panicked()),
                None => Err(state.stopped()),
            };
            desk.job.confine(call).map(outcome).boxed()
        };
        *self.board.desks[self.number].write() =
            Some(Desk { status: Arc::clone(&status), start: Box::new(start) });
        self.board.hosts.send_modify(|_| ());
        let open = OpenDesk(self, status.id);

        let start_draining = async {
            status.job.stopping().await;
            status.is_draining.store(true, SeqCst);
            under_way.close();
        };
        tokio::join!(start_draining, own_work(Errands(Arc::clone(&status), under_way.clone())));
        under_way.wait().await;
        drop(open);
        // One more may have come in just before the desk closed.
        under_way.wait().await;
    }
}

/// Work that a job starts by itself, and that counts as a call under way.
pub struct Errands(Arc<Status>, TaskTracker);

impl Errands {
    /// As [`Job::spawn`].
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<Option<()>> {
        let work = INSIDE.scope(CallState::new(&self.0, Lineage::default()), work);
        self.0.job.spawn(self.1.track_future(work))
    }

    /// Resolves once the drain has begun, and no call or errand is under way.
    pub async fn drained(&self) {
        self.1.wait().await;
    }
}

/// Closes the desk with this id, also when the job is aborted.
struct OpenDesk<M, R>(Calls<M, R>, u64);

impl<M, R> Drop for OpenDesk<M, R> {
    fn drop(&mut self) {
        let Calls { board, number, .. } = &self.0;
        // One that is served outside its job's tasks can outlast it, and must spare a later one's desk.
        let desk = board.desks[*number].write().take_if(|desk| desk.status.id == self.1);
        drop(desk);
    }
}
