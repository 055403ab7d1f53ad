//! Calls to whichever node holds a lease.
//!
//! The listing of the holders only says where to try. A node admits a call only while its own check
//! of the lease is true, and otherwise says that the call did not run. Only such a call is sent again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::Either;
use lease_core::{OwnerName, Result};
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::desk::{Calls, Desk, Lineage};
use super::{Call, CallError, Limit, Message, run_to_end};
use crate::transport::{Registration, Transport, route};
use crate::venue::{Holders, Venue};
use crate::{CallSettings, Cluster, Job, Member};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(500);

/// Routes calls to the holders of a venue's leases, which it knows by their numbers.
pub struct Switchboard<M, R> {
    transport: Arc<Transport>,
    route: hyper::Uri,
    node: OwnerName,
    is_open: AtomicBool,
    call_timeout: Duration,
    pub(super) desks: Vec<RwLock<Option<Desk<M, R>>>>,
    /// It is also touched when a desk opens here.
    pub(super) hosts: watch::Sender<Vec<Option<Member>>>,
    waiting: Limit,
    sending: Limit,
    running: Limit,
    _follower: AbortOnDropHandle<()>,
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
            // Under other terms, a number means something else.
            route: route(
                &venue.card.terms.values().try_fold(venue.clone(), |it, term| it.within(term))?,
            ),
            node: venue.node.clone(),
            is_open: AtomicBool::new(false),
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
        self.is_open.store(true, Relaxed);
        let board = Arc::clone(self);
        let admit = move |(number, lineage, message): (usize, Lineage, M)| match board
            .admit(number, &lineage, message)
        {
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
        match self.admit(number, &Lineage::current(self.call_timeout), message) {
            Ok(call) => match run_to_end(call?) {
                Either::Left(done) => done.await,
                Either::Right(reply) => {
                    timeout(self.call_timeout, reply).await.unwrap_or(Err(CallError::Timeout))
                }
            },
            Err(message) => Box::pin(self.find_host(number, message)).await,
        }
    }

    async fn find_host(&self, number: usize, mut message: M) -> Result<R, CallError> {
        let deadline = Instant::now() + self.call_timeout;
        let (mut hosts, mut retry) = (self.hosts.subscribe(), FIRST_RETRY);
        let mut why = "nobody holds the lease".to_owned();
        loop {
            let host = hosts.borrow_and_update()[number].clone();
            let lineage = Lineage::current(deadline.saturating_duration_since(Instant::now()));
            message = match self.admit(number, &lineage, message) {
                Ok(call) => {
                    let reply = timeout_at(deadline, run_to_end(call?)).await;
                    return reply.unwrap_or(Err(CallError::Timeout));
                }
                Err(message) => message,
            };
            // Unless this one is open, a host on this node is behind another switchboard.
            let remote =
                host.as_ref().filter(|it| it.id != self.node || !self.is_open.load(Relaxed));
            if let Some(remote) = remote {
                let (body, _room) =
                    (self.transport.encode(&(number, lineage, &message))?, self.sending.enter()?);
                match self.transport.send(remote, &self.route, body, deadline).await {
                    Err(CallError::NoHost(reason)) => why = reason,
                    result => return result,
                }
            }
            let _place = self.waiting.enter()?;
            let next_try = host.map_or(deadline, |_| deadline.min(Instant::now() + retry));
            retry = LAST_RETRY.min(retry * 2);
            let _ = timeout_at(next_try, hosts.changed()).await;
            if Instant::now() >= deadline {
                return Err(CallError::NoHost(format!(
                    "no host took it within `call-timeout` ({why})"
                )));
            }
        }
    }

    /// Gives the message back unless this node is the host.
    fn admit(
        &self,
        number: usize,
        lineage: &Lineage,
        message: M,
    ) -> Result<Result<Call<R>, CallError>, M> {
        let Some(desk) = self.desks.get(number) else { return Err(message) };
        // Under the lock, so that a desk that has closed has counted all its calls.
        match desk.read().as_ref().filter(|desk| desk.admits(lineage)) {
            Some(desk) => {
                Ok(self.running.enter().map(|room| (desk.start)(message, lineage.clone(), room)))
            }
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
