//! Calls to whichever node holds a lease.
//!
//! The listing of the holders only says where to try. A node admits a call only while its own check
//! of the lease is true, and otherwise says that the call did not run. Only such a call is sent again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use lease_core::backend::Backoff;
use lease_core::{OwnerName, Result};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::chain::CallChain;
use super::handler::LocalHandler;
use super::hosts::{Host, Targets, follow_hosts};
use super::limit::CallLimit;
use super::running::StartedCall;
use super::telemetry::CallMetrics;
use crate::member::Member;
use crate::metadata::SharedConfig;
use crate::namespace::{Holders, Namespace};
use crate::node::Node;
use crate::settings::CallSettings;
use crate::transport::{CallError, Message, Peer, Registration, Transport, route};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_millis(500);

/// How long a reply may take after its host has lost the lease. A host that hands over replies first,
/// but the news from the store can overtake that.
const LATE_REPLY: Duration = Duration::from_secs(1);

/// No call waits longer, so that its deadline can be computed.
pub(super) const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// A call on the wire.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Envelope<M> {
    /// The number of the lease whose holder should answer.
    target: usize,
    #[serde(default)]
    chain: CallChain,
    message: M,
}

/// What becomes of a call that is offered to this node.
enum Admission<M, R> {
    Started(StartedCall<R>),
    /// This node is the host, and too many calls are running.
    Rejected(CallError),
    /// This node is not the host, or is draining. The message is given back.
    NotHere(M),
}

/// Routes calls to the holders of a namespace's leases.
pub struct Dispatcher<M, R> {
    /// A node that is alone has none.
    transport: Option<Arc<Transport>>,
    route: hyper::Uri,
    node_id: OwnerName,
    is_listening: AtomicBool,
    /// For each target, its handler if it runs here.
    handlers: Vec<RwLock<Option<LocalHandler<M, R>>>>,
    /// For each target, its holder. Receivers are also woken when a handler is added here.
    hosts: watch::Sender<Vec<Host>>,
    waiting: CallLimit,
    sending: CallLimit,
    running: CallLimit,
    metrics: CallMetrics,
    _follower: AbortOnDropHandle<()>,
}

impl<M: Message, R: Message> Dispatcher<M, R> {
    /// Creates the dispatcher for `targets` in `namespace`, whose holders are `holders`.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if the node does not listen.
    pub fn new<C: SharedConfig>(
        node: &Node,
        namespace: &Namespace<C>,
        holders: Holders,
        targets: Targets,
        settings: CallSettings,
    ) -> Result<Arc<Self>> {
        let transport = if node.is_alone { None } else { Some(Arc::clone(node.transport()?)) };
        let route = match targets {
            Targets::One(_) => route(namespace.prefix()),
            // With another count, a number means something else.
            Targets::Numbered(count) => route(namespace.child(&count.to_string())?.prefix()),
        };
        let handlers = (0..targets.count()).map(|_| RwLock::default()).collect();
        let hosts = watch::Sender::new(vec![Host::Nobody; targets.count()]);
        let follower = follow_hosts(namespace.clone(), targets, holders, hosts.clone());
        Ok(Arc::new(Self {
            transport,
            route,
            node_id: namespace.node_id().clone(),
            is_listening: AtomicBool::new(false),
            handlers,
            hosts,
            waiting: CallLimit::waiting(&settings),
            sending: CallLimit::sending(&settings),
            running: CallLimit::running(&settings),
            metrics: CallMetrics::new(namespace.prefix()),
            _follower: AbortOnDropHandle::new(tokio::spawn(follower)),
        }))
    }

    /// Calls the holder of the lease with the number `target`. It waits for one, and for the reply,
    /// for up to `timeout`.
    pub async fn call(&self, target: usize, message: M, timeout: Duration) -> Result<R, CallError> {
        // A loop of calls that never wait must not keep the heartbeats from running.
        tokio::task::coop::consume_budget().await;
        let timeout = timeout.min(LONGEST_TIMEOUT);
        let result = match self.admit(target, &CallChain::current(timeout), message) {
            Admission::Started(StartedCall::Finished(result)) => result,
            Admission::Started(call) => reply_by(Instant::now() + timeout, call).await,
            Admission::Rejected(error) => Err(error),
            Admission::NotHere(message) => {
                let started = Instant::now();
                let result = Box::pin(self.forward(target, message, started + timeout)).await;
                self.metrics.forwarded(started.elapsed());
                result
            }
        };
        self.metrics.count(&result);
        result
    }

    /// Makes a call only if this node is its host at this instant. It waits for the reply.
    pub async fn call_here(&self, target: usize, message: M) -> Option<Result<R, CallError>> {
        let result = match self.admit(target, &CallChain::current(LONGEST_TIMEOUT), message) {
            Admission::Started(call) => call.reply().await,
            Admission::Rejected(error) => Err(error),
            Admission::NotHere(_) => return None,
        };
        self.metrics.count(&result);
        Some(result)
    }

    /// Offers a call to each holder in turn, until one takes it, and waits for the reply.
    async fn forward(
        &self,
        target: usize,
        mut message: M,
        deadline: Instant,
    ) -> Result<R, CallError> {
        let mut hosts = self.hosts.subscribe();
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        let mut why = "nobody holds the lease".to_owned();
        loop {
            let host = hosts.borrow_and_update()[target].clone();
            let chain = CallChain::current(deadline.saturating_duration_since(Instant::now()));
            message = match self.admit(target, &chain, message) {
                Admission::Started(call) => return reply_by(deadline, call).await,
                Admission::Rejected(error) => return Err(error),
                Admission::NotHere(message) => message,
            };
            match (&host, &self.transport) {
                (Host::Member(member), Some(transport)) if self.needs_the_network(member) => {
                    let body = transport.encode(&Envelope { target, chain, message: &message })?;
                    let _permit = self.sending.try_acquire()?;
                    let moved = self.moved_away(target, member);
                    match transport.send(Peer::of(member), &self.route, body, deadline, moved).await
                    {
                        Err(CallError::NoHost(reason)) => why = reason,
                        result => return result,
                    }
                }
                (Host::Incompatible(conflict), _) => why.clone_from(conflict),
                (Host::Member(_) | Host::Nobody, _) => {}
            }

            let _permit = self.waiting.try_acquire()?;
            let delay = backoff.next_delay();
            let next_try = match host {
                Host::Member(_) => deadline.min(Instant::now() + delay),
                // Only a change of the holder can help.
                Host::Nobody | Host::Incompatible(_) => deadline,
            };
            let _ = timeout_at(next_try, hosts.changed()).await;
            if Instant::now() >= deadline {
                let why = format!("no host took it within `call-timeout` ({why})");
                return Err(CallError::NoHost(why));
            }
        }
    }

    /// Resolves when `host` has lost the lease, and no reply can be expected of it any more.
    async fn moved_away(&self, target: usize, host: &Member) {
        let is_there =
            |hosts: &[Host]| matches!(&hosts[target], Host::Member(holder) if holder.id == host.id);
        let mut hosts = self.hosts.subscribe();
        loop {
            let _ = hosts.wait_for(|hosts| !is_there(hosts)).await;
            sleep(LATE_REPLY).await;
            // It may only have started its job again.
            if !is_there(&hosts.borrow()) {
                return;
            }
        }
    }

    /// Says whether `host` is another node, or another dispatcher on this node.
    fn needs_the_network(&self, host: &Member) -> bool {
        host.id != self.node_id || !self.is_listening.load(Relaxed)
    }

    /// Starts a call, if this node is its host.
    fn admit(&self, target: usize, chain: &CallChain, message: M) -> Admission<M, R> {
        let Some(slot) = self.handlers.get(target) else { return Admission::NotHere(message) };
        // The call is counted under the lock, so a handler that was removed has counted all its calls.
        let call = match slot.read().as_ref().filter(|handler| handler.state.admits(chain)) {
            Some(handler) => match self.running.try_acquire() {
                Ok(permit) => handler.call(message, chain.clone(), permit),
                Err(busy) => return Admission::Rejected(busy),
            },
            None => return Admission::NotHere(message),
        };
        Admission::Started(StartedCall::new(call))
    }

    /// Takes the calls of other nodes too, until the result is dropped.
    pub(super) fn register(self: &Arc<Self>) -> Result<Option<Registration>> {
        self.is_listening.store(true, Relaxed);
        let Some(transport) = &self.transport else { return Ok(None) };
        let dispatcher = Arc::clone(self);
        let start = move |envelope: Envelope<M>| {
            let Envelope { target, chain, message } = envelope;
            match dispatcher.admit(target, &chain, message) {
                Admission::Started(call) => Ok(call.reply()),
                Admission::Rejected(error) => Err(error),
                Admission::NotHere(_) => {
                    Err(CallError::NoHost("its host is handing over".to_owned()))
                }
            }
        };
        transport.register(&self.route, start).map(Some)
    }
}

impl<M, R> Dispatcher<M, R> {
    /// Notes that the calls for this node's leases are now taken by another dispatcher, if by any.
    pub(super) fn stop_listening(&self) {
        self.is_listening.store(false, Relaxed);
    }

    pub(super) fn add_handler(&self, target: usize, handler: LocalHandler<M, R>) {
        *self.handlers[target].write() = Some(handler);
        self.hosts.send_modify(|_| ());
    }

    /// Removes the handler with this id. One that is served outside its job's tasks can outlast the
    /// job, and must then spare the handler of a later one.
    pub(super) fn remove_handler(&self, target: usize, id: u64) {
        // It is dropped outside the lock.
        let _handler = self.handlers[target].write().take_if(|handler| handler.state.id == id);
    }
}

async fn reply_by<R: Message>(deadline: Instant, call: StartedCall<R>) -> Result<R, CallError> {
    timeout_at(deadline, call.reply()).await.unwrap_or(Err(CallError::Timeout))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn envelope_is_pinned_and_opens_with_fields_from_a_later_release() {
        let time = json!({"secs": 3, "nanos": 0});
        let chain = json!({"handlers": [9], "blocks_drain": true, "time_left": time, "age": time});
        let pinned = json!({"target": 7, "chain": chain, "message": "hello"});
        let mut later = pinned.clone();
        later["trace"] = json!([1]);
        later["chain"]["priority"] = json!(1);

        let received = rmp_serde::to_vec_named(&later).unwrap();
        let envelope: Envelope<String> = rmp_serde::from_slice(&received).unwrap();
        let sent = rmp_serde::to_vec_named(&envelope).unwrap();
        assert_eq!(rmp_serde::from_slice::<Value>(&sent).unwrap(), pinned);
    }
}
