//! Runs the engine on Tokio: one timer task per block, and one short task per request.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

use super::client::Client;
use super::contender::Contender;
use super::context::BlockContext;
use super::guard_state::GuardState;
use super::sweeping::{sweep_fully, until_next_sweep};
use super::watcher::Watcher;
use crate::backend::claim::Claimed;
use crate::backend::queue::QueueSupport;
use crate::backend::sweep::Sweep;
use crate::engine::Engine;
use crate::engine::messages::{Event, Reply, Request};
use crate::engine::slot::SlotId;
use crate::types::clock::Moment;
use crate::types::error::{Error, LossCause};
use crate::types::grant::GrantId;
use crate::types::names::LeaseName;

pub(crate) struct Driver {
    pub(crate) client: Client,
    pub(crate) watcher: Arc<Watcher>,
    pub(crate) context: Arc<BlockContext>,
    state: Mutex<State>,
    /// Tells the timer task that it would sleep too long.
    wake_earlier: Notify,
}

pub(super) struct State {
    pub(super) engine: Engine,
    pub(super) active: HashMap<SlotId, ActiveInstance>,
    /// When the timer task wakes next, if it is running.
    next_wake: Option<Moment>,
    /// For steps that start outside any runtime, such as a guard dropped on a plain thread.
    runtime: Option<Handle>,
    has_started_sweeps: bool,
}

/// An instance that the engine has work for, and those who wait for that work.
pub(super) struct ActiveInstance {
    instance: Arc<dyn Contender>,
    pub(super) guard_state: Option<Arc<GuardState>>,
    pub(super) acquirer: Option<Arc<Notify>>,
    releasers: Vec<oneshot::Sender<bool>>,
}

impl ActiveInstance {
    pub(super) fn new(instance: &Arc<dyn Contender>) -> Self {
        Self {
            instance: Arc::clone(instance),
            guard_state: None,
            acquirer: None,
            releasers: Vec::new(),
        }
    }

    /// Tells `releaser`, once nothing is in doubt any more, whether a release freed the grant.
    pub(super) fn await_settled(&mut self, releaser: oneshot::Sender<bool>) {
        self.releasers.retain(|releaser| !releaser.is_closed());
        self.releasers.push(releaser);
    }

    fn settled(&mut self, mut freed: bool) {
        for releaser in self.releasers.drain(..) {
            // Only the first one who still listens has freed it.
            if releaser.send(freed).is_ok() {
                freed = false;
            }
        }
    }
}

/// Work that may run users' code, and so waits until the lock is free.
enum Deferred {
    Ended(Arc<dyn Contender>, Arc<GuardState>, LossCause),
    Evicted(LeaseName),
    CannotFree(LeaseName, Error),
    Drop(ActiveInstance),
    Unanswered(Duration),
    Send(Request),
    SendBatch,
    StartSweeps(Duration),
    StartTimer,
}

impl Driver {
    pub(super) fn new(client: Client, context: Arc<BlockContext>) -> Self {
        let store = Arc::clone(&client.store);
        let watcher =
            Arc::new(Watcher::new(Arc::clone(&store), context.timeouts.operation_timeout()));
        let for_ids = Arc::clone(&store);
        let new_id = move || for_ids.grant_id(GrantId::random());
        let engine = Engine::new(context.timeouts, store.pace(), context.reclaim, new_id)
            .with_batches_of(store.max_batch())
            .with_interval_limit(move |name| store.heartbeat_interval(name));
        let state = State {
            engine,
            active: HashMap::new(),
            next_wake: None,
            runtime: None,
            has_started_sweeps: false,
        };
        Self { client, watcher, context, state: Mutex::new(state), wake_earlier: Notify::new() }
    }

    /// Says whether a releaser must pause, since no queue can keep it behind the waiters.
    pub(super) fn needs_handover_pause(&self) -> bool {
        self.context.queue && self.client.store.queue_support() == QueueSupport::None
    }

    /// Ends the heartbeats and the watch. Grants that are left end at their deadlines.
    pub(super) fn stop(&self) {
        self.peek(|state| state.engine.stop());
        self.watcher.stop();
    }

    /// Looks at the state, or changes it in a way that gives the engine nothing to do.
    pub(super) fn peek<T>(&self, look: impl FnOnce(&mut State) -> T) -> T {
        look(&mut self.state.lock())
    }

    /// Gives the engine one input, and carries out all that follows from it.
    pub(super) fn step<T>(self: &Arc<Self>, input: impl FnOnce(&mut State, Moment) -> T) -> T {
        let mut deferred = Vec::new();
        let mut state = self.state.lock();
        // Read under the lock, so the engine never sees time go backwards.
        let now = self.client.clock.now();
        let output = input(&mut state, now);

        // Before any request, so that no heartbeat is sent for a grant that is already over.
        state.engine.handle_time(now);
        while let Some(event) = state.engine.poll_event() {
            deferred.extend(state.apply(event, self));
        }
        while let Some(request) = state.engine.poll_request(now) {
            deferred.push(Deferred::Send(request));
        }
        if state.engine.poll_batch() {
            deferred.push(Deferred::SendBatch);
        }
        if let Some(wake) = state.engine.next_wake()
            && state.next_wake.is_none_or(|next_wake| wake < next_wake)
        {
            match state.next_wake.replace(wake) {
                Some(_) => self.wake_earlier.notify_one(),
                None => deferred.push(Deferred::StartTimer),
            }
        }
        if deferred.is_empty() {
            return output;
        }
        if !std::mem::replace(&mut state.has_started_sweeps, true) {
            deferred.extend(self.context.sweep_after.map(Deferred::StartSweeps));
        }
        state.runtime = Handle::try_current().ok().or(state.runtime.take());
        let runtime = state.runtime.clone();
        drop(state);
        // Work only ever starts in an acquire, which runs on a runtime.
        if let Some(runtime) = runtime {
            for work in deferred {
                self.carry_out(work, &runtime);
            }
        }
        output
    }

    fn carry_out(self: &Arc<Self>, work: Deferred, runtime: &Handle) {
        let telemetry = &self.context.telemetry;
        match work {
            Deferred::Ended(instance, guard_state, cause) => {
                guard_state.announce(runtime);
                telemetry.ended(instance.settings(), cause);
            }
            Deferred::Evicted(name) => telemetry.evicted(&name),
            Deferred::CannotFree(name, error) => telemetry.cannot_free(&name, &error),
            Deferred::Drop(instance) => drop(instance),
            Deferred::Unanswered(waited) => self.client.store.unanswered(waited),
            Deferred::Send(request) => {
                runtime.spawn(Call { driver: Arc::clone(self), request: Some(request) }.run());
            }
            Deferred::SendBatch => {
                runtime.spawn(AnnouncedBatch { driver: Arc::clone(self), is_taken: false }.run());
            }
            Deferred::StartSweeps(after) => {
                let closing = self.context.closing.clone();
                let sweeps = keep_sweeping(Arc::downgrade(self), after);
                runtime.spawn(closing.run_until_cancelled_owned(sweeps));
            }
            Deferred::StartTimer => {
                runtime.spawn(Timer { driver: Arc::clone(self), is_running: true }.run());
            }
        }
    }
}

impl State {
    /// Passes an event on, and returns what must wait until the lock is free.
    fn apply(&mut self, event: Event, driver: &Driver) -> Option<Deferred> {
        match event {
            Event::Answered(slot) => {
                self.active.get(&slot)?.acquirer.as_ref()?.notify_one();
                None
            }
            Event::Extended(slot) => {
                self.active.get(&slot)?.guard_state.as_ref()?.renewed();
                None
            }
            Event::Evicted(slot) => {
                let active = self.active.get(&slot)?;
                if !active.instance.has_guard() {
                    // Only a guard can signal a grace. Others must hear of the end at once.
                    self.engine.skip_grace(slot);
                    return None;
                }
                active.guard_state.as_ref()?.notify_deadline_moved();
                Some(Deferred::Evicted(active.instance.settings().name.clone()))
            }
            Event::Ended(slot, cause) => {
                let active = self.active.get_mut(&slot)?;
                let guard_state = active.guard_state.take()?;
                // Under the lock: an old guard must read as ended before a new deadline is set.
                guard_state.end(cause);
                Some(Deferred::Ended(Arc::clone(&active.instance), guard_state, cause))
            }
            Event::Settled { slot, freed } => {
                let active = self.active.get_mut(&slot)?;
                if freed && driver.needs_handover_pause() {
                    driver.context.handover.released(active.instance.settings());
                }
                active.settled(freed);
                None
            }
            Event::CannotFree(slot) => {
                let name = self.active.get(&slot)?.instance.settings().name.clone();
                Some(Deferred::CannotFree(name, self.engine.clean_up_error(slot)?))
            }
            Event::Idle(slot) => self.active.remove(&slot).map(Deferred::Drop),
            Event::Unanswered(waited) => Some(Deferred::Unanswered(waited)),
        }
    }
}

/// A request at the store. It runs to its end even if the caller who caused it has gone.
struct Call {
    driver: Arc<Driver>,
    /// Until it has been answered.
    request: Option<Request>,
}

impl Call {
    async fn run(mut self) {
        let Some(request) = &self.request else { return };
        let reply = self.driver.client.perform(request).await;
        for (request, reply) in request.parts().iter().zip(reply.parts()) {
            self.report(request, reply);
        }
        self.request = None;
        let driver = &self.driver;
        driver.step(|state, now| {
            if reply.makes_room() && state.engine.has_backlog() {
                driver.client.backlog.advanced();
            }
            state.engine.handle_reply(reply, now);
        });
    }

    /// Tells the log, the metrics and this client's waiters of a reply.
    fn report(&self, request: &Request, reply: &Reply) {
        let driver = &self.driver;
        let telemetry = &driver.context.telemetry;
        let hints = &driver.watcher.hints;
        match (request, reply) {
            (Request::Renew(.., sent_at), Reply::Renew(_, result)) => {
                telemetry.heartbeat(driver.client.clock.now() - *sent_at, result.as_ref().err());
            }
            (Request::Claim(_, claim), Reply::Claim(_, Ok(Claimed::Granted { .. }))) => {
                hints.left_here(&claim.name, claim.id);
            }
            (
                Request::Leave(_, name, id) | Request::Abandon(_, name, id),
                Reply::CleanUp(_, Ok(_)),
            ) => {
                hints.left_here(name, *id);
            }
            (Request::Release(_, grant), Reply::CleanUp(_, Ok(true))) => {
                hints.freed_here(&grant.name)
            }
            (Request::Release(_, grant), Reply::CleanUp(_, Err(error))) if error.is_transient() => {
                let name = &grant.name;
                telemetry.retrying(format_args!("lease {name:?} is not yet freed: {error}"));
            }
            (_, Reply::CleanUp(_, Err(error))) => tracing::debug!("a clean-up failed: {error}"),
            _ => {}
        }
    }
}

impl Drop for Call {
    /// Notes that the runtime is shutting down. Nothing can be spawned, but a later one may pick up
    /// from here.
    fn drop(&mut self) {
        if let Some(request) = self.request.take() {
            let reply = request.failed(Error::Unavailable("the runtime has shut down".into()));
            self.driver
                .peek(|state| state.engine.handle_reply(reply, self.driver.client.clock.now()));
        }
    }
}

/// A batch that is taken only when its task first runs. The callers that were woken together with
/// its first have made their calls by then.
struct AnnouncedBatch {
    driver: Arc<Driver>,
    is_taken: bool,
}

impl AnnouncedBatch {
    async fn run(mut self) {
        self.is_taken = true;
        let request = self.driver.step(|state, now| state.engine.take_batch(now));
        Call { driver: Arc::clone(&self.driver), request }.run().await;
    }
}

impl Drop for AnnouncedBatch {
    fn drop(&mut self) {
        if !self.is_taken {
            self.driver.peek(|state| state.engine.cancel_batch());
        }
    }
}

/// Removes the records that have been unused for `after`, for as long as the block is open.
async fn keep_sweeping(driver: Weak<Driver>, after: Duration) {
    let sweep = Sweep::new("", after);
    loop {
        tokio::time::sleep(until_next_sweep(after)).await;
        let Some(driver) = driver.upgrade() else { return };
        if let Err(error) = sweep_fully(&driver.client, &sweep).await {
            tracing::debug!("cannot remove unused records: {error}");
        }
    }
}

/// Wakes the engine when it asks to be, and ends when it has nothing left to wait for.
struct Timer {
    driver: Arc<Driver>,
    is_running: bool,
}

impl Timer {
    async fn run(mut self) {
        let driver = &self.driver;
        loop {
            driver.step(|_, _| ());
            let next_wake = driver.peek(|state| {
                state.next_wake = state.engine.next_wake();
                state.next_wake
            });
            let Some(next_wake) = next_wake else { break };
            let delay = driver.client.clock.sleep_towards(next_wake);
            let _ = tokio::time::timeout(delay, driver.wake_earlier.notified()).await;
        }
        self.is_running = false;
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.is_running {
            self.driver.peek(|state| state.next_wake = None);
        }
    }
}
