//! Calls to whichever node holds a lease.
//!
//! The listing of the holders only says where to try. A node admits a call only while its own check
//! of the lease is true, and otherwise says that the call did not run. Only such a call is sent again.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Either;
use lease_core::{OwnerName, Result};
use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{Call, CallError, Limit, Message, run_to_end};
use crate::transport::{Registration, Transport};
use crate::venue::{Holders, Venue};
use crate::{CallSettings, Cluster, Job, Member};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(500);

/// Routes calls to the holders of a venue's leases, which it knows by their numbers.
pub struct Switchboard<M, R> {
    transport: Arc<Transport>,
    route: String,
    node: OwnerName,
    call_timeout: Duration,
    desks: Vec<RwLock<Option<Desk<M, R>>>>,
    /// It is also touched when a desk opens here.
    hosts: watch::Sender<Vec<Option<Member>>>,
    waiting: Limit,
    sending: Limit,
    running: Limit,
    _follower: AbortOnDropHandle<()>,
}

/// Where this node takes the calls for one lease.
struct Desk<M, R> {
    job: Job,
    start: Box<dyn Fn(M, OwnedSemaphorePermit) -> Call<R> + Send + Sync>,
}

impl<M: Message, R: Message> Switchboard<M, R> {
    /// `number` gives a lease's number, below `count`, from its name within the venue.
    pub fn new(
        cluster: &Cluster,
        venue: &Venue,
        mut holders: Holders,
        (count, number): (usize, fn(&str) -> Option<usize>),
        settings: CallSettings,
    ) -> Result<Arc<Self>> {
        let transport = Arc::clone(cluster.transport()?);
        let hosts = watch::Sender::new(vec![None; count]);
        let (table, Venue { prefix, card, .. }) = (hosts.clone(), venue.clone());
        holders.mark_changed();
        let follower = tokio::spawn(async move {
            while holders.changed().await.is_ok() {
                let mut hosts = vec![None; count];
                let listing = Arc::clone(&holders.borrow_and_update());
                for holder in listing.iter().filter(|holder| card.objection(holder).is_none()) {
                    let number = holder.name.as_str().strip_prefix(&prefix).and_then(number);
                    if let Some(host) = number.and_then(|number| hosts.get_mut(number)) {
                        *host = Some(Member::of(holder));
                    }
                }
                table.send_replace(hosts);
            }
        });
        Ok(Arc::new(Self {
            transport,
            route: venue.prefix.clone(),
            node: venue.node.clone(),
            call_timeout: settings.call_timeout,
            desks: (0..count).map(|_| RwLock::default()).collect(),
            hosts,
            waiting: Limit::new(settings.buffer_size, "waiting for a host", "buffer-size"),
            sending: Limit::new(settings.max_calls, "on their way", "max-calls"),
            running: Limit::new(settings.max_calls, "running", "max-calls"),
            _follower: AbortOnDropHandle::new(follower),
        }))
    }

    /// Takes calls from the other nodes too, until the result is dropped.
    pub fn open(self: &Arc<Self>) -> Result<Opening<M, R>> {
        let board = Arc::clone(self);
        let admit = move |(number, message): (usize, M)| match board.admit(number, message) {
            Ok(call) => Ok(run_to_end(call?)),
            Err(_) => Err(CallError::NoHost("its host is handing over".to_owned())),
        };
        Ok(Opening {
            _served: self.transport.register(&self.route, admit)?,
            board: Arc::clone(self),
        })
    }

    /// Calls the holder of lease `number`, waiting for one if need be.
    pub async fn call(&self, number: usize, message: M) -> Result<R, CallError> {
        // A loop of calls that never wait must not keep the heartbeats from running.
        tokio::task::coop::consume_budget().await;
        match self.admit(number, message) {
            Ok(call) => match run_to_end(call?) {
                Either::Left(done) => done.await,
                Either::Right(reply) => {
                    timeout(self.call_timeout, reply).await.unwrap_or(Err(CallError::timed_out()))
                }
            },
            Err(message) => Box::pin(self.find_host(number, message)).await,
        }
    }

    async fn find_host(&self, number: usize, mut message: M) -> Result<R, CallError> {
        let deadline = Instant::now() + self.call_timeout;
        let (mut hosts, mut encoded, mut place) = (self.hosts.subscribe(), None, None);
        let (mut retry, mut why) = (FIRST_RETRY, "nobody holds the lease".to_owned());
        loop {
            let host = hosts.borrow_and_update()[number].clone().filter(|it| it.id != self.node);
            message = match self.admit(number, message) {
                Ok(call) => {
                    let reply = timeout_at(deadline, run_to_end(call?)).await;
                    return reply.unwrap_or(Err(CallError::timed_out()));
                }
                Err(message) => message,
            };
            let mut next_try = deadline;
            if let Some(host) = host {
                let body = match &encoded {
                    Some(body) => body,
                    None => encoded.insert(self.transport.encode(&(number, &message))?),
                };
                let _room = self.sending.enter()?;
                match self.transport.send(&host, &self.route, body.clone(), deadline).await {
                    Err(CallError::NoHost(reason)) => why = reason,
                    result => return result,
                }
                next_try = deadline.min(Instant::now() + retry);
                retry = LAST_RETRY.min(retry * 2);
            }
            if place.is_none() {
                place = Some(self.waiting.enter()?);
            }
            let _ = timeout_at(next_try, hosts.changed()).await;
            if Instant::now() >= deadline {
                return Err(CallError::NoHost(format!(
                    "no host took it within `call-timeout` ({why})"
                )));
            }
        }
    }

    /// Gives the message back unless this node is the host.
    fn admit(&self, number: usize, message: M) -> Result<Result<Call<R>, CallError>, M> {
        let Some(desk) = self.desks.get(number) else { return Err(message) };
        // Under the lock, so that a desk that has closed has counted all its calls.
        match desk.read().as_ref().filter(|desk| desk.job.check_lease()) {
            Some(desk) => Ok(self.running.enter().map(|room| (desk.start)(message, room))),
            None => Err(message),
        }
    }
}

/// A switchboard that takes the calls of other nodes.
pub struct Opening<M, R> {
    board: Arc<Switchboard<M, R>>,
    _served: Registration,
}

impl<M, R> Opening<M, R> {
    /// The calls for the job that holds lease `number`.
    pub fn calls(&self, number: usize, job: &Job) -> Calls<M, R> {
        Calls { board: Arc::clone(&self.board), number, job: job.clone() }
    }
}

/// The calls that come for one run of a singleton or a shard. They wait until they are served.
pub struct Calls<M, R> {
    board: Arc<Switchboard<M, R>>,
    number: usize,
    job: Job,
}

impl<M: Message, R: Message> Calls<M, R> {
    /// Answers calls, many at once, until the job is asked to stop. It then lets those under way
    /// finish, and returns; later ones wait for the next host.
    ///
    /// A call that has started runs to its end even if its caller gives up. It ends with the job.
    pub async fn serve<F>(self, handler: impl Fn(M) -> F + Send + Sync + 'static)
    where
        F: Future<Output = R> + Send + 'static,
    {
        let (handler, under_way) = (Arc::new(handler), TaskTracker::new());
        let (job, tracker) = (self.job.clone(), under_way.clone());
        let start = move |message, room| {
            let (handler, counted) = (Arc::clone(&handler), tracker.token());
            let call = async move { (handler(message).await, room, counted).0 };
            let outcome = |outcome: Option<Result<R, _>>| match outcome {
                Some(reply) => reply.map_err(|_| CallError::panicked()),
                None => Err(CallError::InDoubt("its host was stopped".to_owned())),
            };
            job.confine(AssertUnwindSafe(call).catch_unwind()).map(outcome).boxed()
        };
        let job = self.job.clone();
        if job.is_stopping() {
            return;
        }
        *self.board.desks[self.number].write() =
            Some(Desk { job: job.clone(), start: Box::new(start) });
        self.board.hosts.send_modify(|_| ());
        let open = OpenDesk(self);
        job.stopping().await;
        drop(open);
        under_way.close();
        under_way.wait().await;
    }
}

/// Closes the desk, also when the job is aborted.
struct OpenDesk<M, R>(Calls<M, R>);

impl<M, R> Drop for OpenDesk<M, R> {
    fn drop(&mut self) {
        let Calls { board, number, job } = &self.0;
        // One that is served outside its job's tasks can outlast it, and must spare a later one's desk.
        let desk = board.desks[*number].write().take_if(|desk| desk.job.is(job));
        drop(desk);
    }
}
