//! Who is waiting for a call.
//!
//! A handler that drains takes no new work. But a call under way may itself be waiting for a call to
//! that handler, or to another that drains, and neither could then ever finish. So each call carries
//! the chain of handlers that wait for it.
//!
//! A chain does not learn of a drain that begins further up while it is under way, so two drains can
//! still wait for each other. One that takes long therefore also admits the chains that are about as old
//! as itself, or older. There are only so many of those, so it still ends.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout};

use crate::job::Job;
use crate::transport::CallError;

/// The most time that is set aside for telling a caller that its call has not run.
const REPLY_MARGIN: Duration = Duration::from_secs(1);

/// When a drain takes long. It is also the margin for a chain's age, which leaves out the time on the wire.
const LONG_DRAIN: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// The call whose handler is being polled.
    pub(super) static CURRENT_CALL: Arc<CallState>;

    /// Is set inside [`even_during_a_drain`].
    static PASSES_DRAINS: ();
}

/// Lets handlers that drain take the calls which `calls` makes.
///
/// It is for the calls that another process makes while a handler waits for it. They have no chain.
pub async fn even_during_a_drain<F: Future>(calls: F) -> F::Output {
    PASSES_DRAINS.scope((), calls).await
}

/// The handlers that wait for a call, and how long its caller will. It travels with the call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct CallChain {
    /// The ids of the handlers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    handlers: Vec<u64>,
    /// One of them was draining when it made its call.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    blocks_drain: bool,
    /// How much longer the caller would wait, when it sent the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    time_left: Option<Duration>,
    /// How long ago the first of the handlers took its call.
    #[serde(skip_serializing_if = "Option::is_none")]
    age: Option<Duration>,
}

impl CallChain {
    /// Returns the chain of a call that is made here, by a caller who waits for `time_left`.
    pub(super) fn current(time_left: Duration) -> Self {
        let mut chain = CURRENT_CALL.try_with(|call| call.chain_below()).unwrap_or_default();
        chain.blocks_drain |= PASSES_DRAINS.try_with(|()| ()).is_ok();
        chain.time_left = Some(time_left);
        chain
    }

    /// Says whether the handler with this id takes the call, after draining for so long.
    fn passes_drain(&self, handler: u64, draining_for: Duration) -> bool {
        let overdue = draining_for.checked_sub(LONG_DRAIN);
        let is_old = self.age.zip(overdue).is_some_and(|(age, overdue)| age >= overdue);
        self.blocks_drain || self.handlers.contains(&handler) || is_old
    }
}

/// The identity and the state of the handler that serves one job's calls.
pub(super) struct HandlerState {
    pub(super) id: u64,
    pub(super) job: Job,
    draining_since: OnceLock<Instant>,
}

impl HandlerState {
    pub(super) fn new(job: Job) -> Arc<Self> {
        Arc::new(Self { id: fastrand::u64(..), job, draining_since: OnceLock::new() })
    }

    pub(super) fn start_draining(&self) {
        self.draining_since.get_or_init(Instant::now);
    }

    /// Says whether a call may start. During a drain, only one that a drain may be waiting for may.
    pub(super) fn admits(&self, chain: &CallChain) -> bool {
        let passes = |since: &Instant| chain.passes_drain(self.id, since.elapsed());
        self.draining_since.get().is_none_or(passes) && self.job.check_lease()
    }
}

/// One call on its host.
pub(super) struct CallState {
    handler: Arc<HandlerState>,
    chain: CallChain,
    admitted_at: Instant,
    /// False until the handler is first polled, and while it [waits in a queue](wait_in_queue).
    has_started: AtomicBool,
    /// How long it has waited in queues.
    waited: Mutex<Duration>,
}

impl CallState {
    pub(super) fn new(handler: &Arc<HandlerState>, chain: CallChain) -> Arc<Self> {
        Arc::new(Self {
            handler: Arc::clone(handler),
            chain,
            admitted_at: Instant::now(),
            has_started: AtomicBool::new(false),
            waited: Mutex::default(),
        })
    }

    pub(super) fn mark_started(&self) {
        self.has_started.store(true, SeqCst);
    }

    /// Returns the error for a call that ended with its job.
    pub(super) fn stopped_error(&self) -> CallError {
        if self.has_started.load(SeqCst) {
            CallError::InDoubt("its host was stopped".to_owned())
        } else {
            CallError::NoHost("its host was stopped while it waited".to_owned())
        }
    }

    /// Returns the chain of a call that this one makes.
    fn chain_below(&self) -> CallChain {
        let own_id = self.handler.id;
        let others = self.chain.handlers.iter().copied().filter(|id| *id != own_id);
        CallChain {
            handlers: others.chain([own_id]).collect(),
            blocks_drain: self.chain.blocks_drain || self.handler.draining_since.get().is_some(),
            time_left: None,
            age: Some(
                self.chain.age.unwrap_or_default().saturating_add(self.admitted_at.elapsed()),
            ),
        }
    }
}

/// Waits for `its_turn`, in a handler that has done nothing yet. With no caller, it waits for `limit`.
///
/// The caller can then be told that its call did not run. So this gives up a little before the
/// caller would, and a host that stops meanwhile reports [`CallError::NoHost`].
pub async fn wait_in_queue<F: Future>(limit: Duration, its_turn: F) -> Result<F::Output, Elapsed> {
    let Ok(call) = CURRENT_CALL.try_with(Arc::clone) else { return timeout(limit, its_turn).await };
    let limit = match call.chain.time_left {
        Some(time_left) => time_left - REPLY_MARGIN.min(time_left / 5),
        None => limit,
    };
    call.has_started.store(false, SeqCst);
    let limit = limit.saturating_sub(*call.waited.lock());
    let started = Instant::now();
    let output = timeout(limit, its_turn).await;
    // A background task has no caller, and may take one turn after another.
    if call.chain.time_left.is_some() {
        *call.waited.lock() += started.elapsed();
    }
    call.mark_started();
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_drain_admits_the_chains_that_were_under_way_and_no_later_ones() {
        let passes = |age: Option<u64>, draining_for| {
            let chain = CallChain { age: age.map(Duration::from_millis), ..CallChain::default() };
            chain.passes_drain(7, Duration::from_millis(draining_for))
        };
        assert!(passes(Some(1100), 1000) && passes(Some(4500), 5000));
        assert!(!passes(Some(1100), 900), "most drains end without them");
        assert!(!passes(Some(3000), 5000), "new work could keep the drain from ending");
        assert!(!passes(None, 1000), "no handler waits for this call");
    }
}
