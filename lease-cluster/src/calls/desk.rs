//! Where a node takes the calls for one lease.
//!
//! A desk that drains takes no new work. But a call under way may itself be waiting for a call to that
//! desk, or to another that drains, and neither could then ever finish. So each call carries its lineage.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use super::{Call, CallError, Message, Room, Switchboard};
use crate::Job;

tokio::task_local! {
    /// The desk whose handler is being polled, and the lineage of its call.
    static INSIDE: (Arc<Status>, Lineage);
}

/// The desks whose handlers are waiting for a call.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Lineage {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    desks: Vec<u64>,
    /// One of them was draining when it passed the call on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    holds_up_a_drain: bool,
}

impl Lineage {
    /// Of a call that is made here.
    pub(super) fn current() -> Self {
        let extend = |(desk, above): &(Arc<Status>, Self)| Self {
            desks: above
                .desks
                .iter()
                .copied()
                .filter(|id| *id != desk.id)
                .chain([desk.id])
                .collect(),
            holds_up_a_drain: above.holds_up_a_drain || desk.is_draining.load(SeqCst),
        };
        INSIDE.try_with(extend).unwrap_or_default()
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
            let (handler, counted) = (Arc::clone(&handler), tracker.token());
            let call = async move { (handler(message).await, room, counted).0 };
            let call =
                AssertUnwindSafe(INSIDE.scope((Arc::clone(&desk), lineage), call)).catch_unwind();
            let outcome = |outcome: Option<Result<R, _>>| match outcome {
                Some(reply) => reply.map_err(|_| CallError::panicked()),
                None => Err(CallError::InDoubt("its host was stopped".to_owned())),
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
        let work = INSIDE.scope((Arc::clone(&self.0), Lineage::default()), work);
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
