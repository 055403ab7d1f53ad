//! Runs the engine on Tokio: one timer task per block, and one short task per request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

use super::telemetry::Telemetry;
use super::{Client, Instance, Tenure};
use crate::engine::{Engine, Event, Reply, Request, SlotId};
use crate::{Error, GrantId, Hints, LeaseName, LossCause, Moment, TimeoutSettings};

pub(crate) struct Driver {
    pub(crate) client: Arc<Client>,
    pub(crate) hints: Hints,
    telemetry: Telemetry,
    state: Mutex<State>,
    /// Tells the timer task that it would sleep too long.
    earlier: Notify,
}

pub(super) struct State {
    pub(super) engine: Engine,
    pub(super) busy: HashMap<SlotId, Busy>,
    /// When the timer task wakes next, if it is running.
    alarm: Option<Moment>,
    /// For steps that start outside any runtime, such as a guard dropped on a plain thread.
    runtime: Option<Handle>,
}

/// An instance that the engine has work for. This keeps it alive without a handle.
pub(super) struct Busy {
    pub(super) instance: Arc<Instance>,
    pub(super) tenure: Option<Arc<Tenure>>,
    pub(super) acquirer: Option<Arc<Notify>>,
    #[expect(clippy::box_collection, reason = "every held lease has this field, and few use it")]
    pub(super) releasers: Option<Box<Vec<oneshot::Sender<bool>>>>,
}

impl Busy {
    pub(super) fn await_settled(&mut self, releaser: oneshot::Sender<bool>) {
        let releasers = self.releasers.get_or_insert_default();
        releasers.retain(|releaser| !releaser.is_closed());
        releasers.push(releaser);
    }
}

/// Work that may run users' code, and so waits until the lock is free.
enum Deferred {
    Ended(Arc<Instance>, Arc<Tenure>, LossCause),
    Evicted(Arc<Instance>),
    CannotFree(LeaseName, Error),
    Idle(Option<Busy>),
    Unanswered(Duration),
    Send(Request),
    StartTimer,
}

impl Driver {
    pub(super) fn new(
        client: Client,
        timeouts: TimeoutSettings,
        reclaim: bool,
        telemetry: Telemetry,
    ) -> Self {
        let store = Arc::clone(&client.store);
        let engine = Engine::new(timeouts, store.pace(), reclaim, GrantId::random)
            .with_interval_limit(move |name| store.heartbeat_interval(name));
        let client = Arc::new(client);
        Self {
            hints: Hints::new(Arc::clone(&client), timeouts),
            client,
            telemetry,
            state: Mutex::new(State { engine, busy: HashMap::new(), alarm: None, runtime: None }),
            earlier: Notify::new(),
        }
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
            deferred.extend(state.apply(event));
        }
        while let Some(request) = state.engine.poll_request(now) {
            deferred.push(Deferred::Send(request));
        }
        if let Some(wake) = state.engine.next_wake()
            && state.alarm.is_none_or(|alarm| wake < alarm)
        {
            match state.alarm.replace(wake) {
                Some(_) => self.earlier.notify_one(),
                None => deferred.push(Deferred::StartTimer),
            }
        }
        if deferred.is_empty() {
            return output;
        }
        state.runtime = Handle::try_current().ok().or(state.runtime.take());
        let runtime = state.runtime.clone();
        drop(state);
        // Work only ever starts in an acquire, which runs on a runtime.
        if let Some(runtime) = runtime {
            deferred.into_iter().for_each(|work| self.carry_out(work, &runtime));
        }
        output
    }

    fn carry_out(self: &Arc<Self>, work: Deferred, runtime: &Handle) {
        match work {
            Deferred::Ended(instance, tenure, cause) => {
                tenure.announce(runtime);
                instance.ended(cause);
            }
            Deferred::Evicted(instance) => {
                tracing::warn!(
                    "lease {:?} was evicted; its work must stop",
                    instance.settings.name
                );
            }
            Deferred::CannotFree(name, error) => self.telemetry.cannot_free(&name, &error),
            Deferred::Idle(busy) => drop(busy),
            Deferred::Unanswered(waited) => self.client.store.unanswered(waited),
            Deferred::Send(request) => {
                runtime.spawn(Call { driver: Arc::clone(self), request: Some(request) }.run());
            }
            Deferred::StartTimer => {
                runtime.spawn(Timer { driver: Arc::clone(self), is_running: true }.run());
            }
        }
    }
}

impl State {
    fn apply(&mut self, event: Event) -> Option<Deferred> {
        match event {
            Event::Answered(slot) => self.busy.get(&slot)?.acquirer.as_ref()?.notify_one(),
            Event::Extended(slot) => self.busy.get(&slot)?.tenure.as_ref()?.announce_deadline(),
            Event::Evicted(slot) => {
                let busy = self.busy.get(&slot)?;
                if !busy.instance.has_guard() {
                    // Only a guard can signal a grace. Others must hear of the end at once.
                    self.engine.skip_grace(slot);
                    return None;
                }
                busy.tenure.as_ref()?.announce_deadline();
                return Some(Deferred::Evicted(Arc::clone(&busy.instance)));
            }
            Event::Ended(slot, cause) => {
                let busy = self.busy.get_mut(&slot)?;
                let tenure = busy.tenure.take()?;
                // Under the lock: an old guard must read as ended before a new deadline is set.
                tenure.end(cause);
                return Some(Deferred::Ended(Arc::clone(&busy.instance), tenure, cause));
            }
            Event::Settled { slot, mut freed } => {
                let busy = self.busy.get_mut(&slot)?;
                if freed {
                    busy.instance.scope.courtesy.released(&busy.instance.settings);
                }
                for releaser in busy.releasers.take().into_iter().flat_map(|releasers| *releasers) {
                    // Only the first one who still listens has freed it.
                    freed &= releaser.send(freed).is_err();
                }
            }
            Event::CannotFree(slot) => {
                let name = self.busy.get(&slot)?.instance.settings.name.clone();
                return Some(Deferred::CannotFree(name, self.engine.clean_up_error(slot)?));
            }
            Event::Idle(slot) => return Some(Deferred::Idle(self.busy.remove(&slot))),
            Event::Unanswered(waited) => return Some(Deferred::Unanswered(waited)),
        }
        None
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
        let driver = &self.driver;
        let reply = driver.client.perform(request).await;
        match (request, &reply) {
            (Request::Renew(.., sent_at), Reply::Renew(_, result)) => {
                driver
                    .telemetry
                    .heartbeat(driver.client.clock.now() - *sent_at, result.as_ref().err());
            }
            (Request::Release(_, grant), Reply::CleanUp(_, Ok(true))) => {
                driver.hints.freed_here(&grant.name);
            }
            (Request::Release(_, grant), Reply::CleanUp(_, Err(error))) if error.is_transient() => {
                let name = &grant.name;
                driver.telemetry.retrying(format_args!("lease {name:?} is not yet freed: {error}"));
            }
            (_, Reply::CleanUp(_, Err(error))) => tracing::debug!("a clean-up failed: {error}"),
            _ => {}
        }
        self.request = None;
        driver.step(|state, now| {
            if reply.makes_room() && state.engine.has_queue() {
                driver.client.queue.advanced();
            }
            state.engine.handle_reply(reply, now);
        });
    }
}

impl Drop for Call {
    /// The runtime is shutting down. Nothing can be spawned, but a later one may pick up from here.
    fn drop(&mut self) {
        if let Some(request) = self.request.take() {
            let reply = request.failed(Error::Unavailable("the runtime has shut down".into()));
            self.driver
                .peek(|state| state.engine.handle_reply(reply, self.driver.client.clock.now()));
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
            let alarm = driver.peek(|state| {
                state.alarm = state.engine.next_wake();
                state.alarm
            });
            let Some(alarm) = alarm else { break };
            let nap = driver.client.clock.nap_towards(alarm);
            let _ = tokio::time::timeout(nap, driver.earlier.notified()).await;
        }
        self.is_running = false;
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.is_running {
            self.driver.peek(|state| state.alarm = None);
        }
    }
}
