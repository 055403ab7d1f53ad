//! One name and owner in one block, whether the engine drives it or a hand-written lease.

use std::sync::Arc;

use humantime::format_duration;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use super::contender::{Attempt, Contender};
use super::context::BlockContext;
use super::custom::Custom;
use super::guard_state::GuardState;
use super::managed::Managed;
use super::registry::Registration;
use crate::backend::lease::LossCallback;
use crate::types::error::{Error, Result};
use crate::types::grant::FencingToken;
use crate::types::settings::LeaseSettings;

pub(crate) struct Instance {
    pub(crate) settings: LeaseSettings,
    pub(crate) context: Arc<BlockContext>,
    kind: Kind,
    /// One permit, which a guard, or a caller waiting to become one, has.
    pub(crate) guard_permit: Semaphore,
    /// Acquires take turns.
    turn: Mutex<()>,
    _registration: Registration<Self>,
}

pub(super) enum Kind {
    Managed(Managed),
    Custom(Arc<Custom>),
}

impl Contender for Instance {
    fn settings(&self) -> &LeaseSettings {
        &self.settings
    }

    fn has_guard(&self) -> bool {
        self.guard_permit.available_permits() == 0
    }
}

impl Instance {
    pub(super) fn new(
        settings: LeaseSettings,
        context: Arc<BlockContext>,
        kind: Kind,
        registration: Registration<Self>,
    ) -> Self {
        let guard_permit = Semaphore::new(1);
        Self {
            settings,
            context,
            kind,
            guard_permit,
            turn: Mutex::new(()),
            _registration: registration,
        }
    }

    /// Says whether the lease is held at this instant.
    #[inline]
    pub(crate) fn check(&self) -> bool {
        match &self.kind {
            Kind::Managed(managed) => managed.deadline().is_some(),
            Kind::Custom(custom) => custom.check(),
        }
    }

    pub(crate) fn token(&self) -> Result<FencingToken> {
        match &self.kind {
            Kind::Managed(managed) => managed.token(),
            Kind::Custom(custom) => custom.lease.token(),
        }
    }

    /// Returns the engine's side of this instance. A hand-written lease has none.
    pub(crate) fn managed(&self) -> Option<&Managed> {
        match &self.kind {
            Kind::Managed(managed) => Some(managed),
            Kind::Custom(_) => None,
        }
    }

    /// Returns the same, or an error that says `what` a hand-written lease cannot do.
    pub(crate) fn require_managed(&self, what: &str) -> Result<&Managed> {
        self.managed().ok_or_else(|| self.context.unsupported(what))
    }

    /// Tries once to take the lease.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        callback: Option<LossCallback>,
    ) -> Result<Attempt> {
        let contender: Arc<dyn Contender> = self.clone();
        let attempt = async {
            let _turn = self.turn.lock().await;
            match &self.kind {
                Kind::Managed(managed) => managed.acquire(&contender, callback).await,
                Kind::Custom(custom) => custom.acquire(&contender, callback).await,
            }
        };
        let result = tokio::select! {
            biased;
            () = self.context.closing.cancelled() => Err(Error::ShutDown),
            result = self.in_time(attempt) => result.flatten(),
        };
        self.context.note_acquire(&result);
        let name = &self.settings.name;
        result.map_err(|error| error.and(format_args!("lease {name:?} was not acquired")))
    }

    /// Releases the grant; with `only`, just if it is that one.
    pub(crate) async fn release(self: &Arc<Self>, only: Option<&GuardState>) -> Result<bool> {
        let result = match &self.kind {
            Kind::Managed(managed) => managed.release(only).await,
            Kind::Custom(custom) => {
                custom.give_up(only);
                let (report, first_try) = oneshot::channel();
                Handle::current().spawn(Arc::clone(self).keep_releasing(Some(report)));
                first_try.await.unwrap_or(Err(Error::ShutDown))
            }
        };
        let name = &self.settings.name;
        result.map_err(|error| error.and(format_args!("lease {name:?} may or may not be free yet")))
    }

    pub(crate) fn release_in_background(self: &Arc<Self>, only: &GuardState) {
        match &self.kind {
            Kind::Managed(managed) => managed.release_in_background(only),
            Kind::Custom(custom) => {
                if let Some(runtime) = custom.give_up(Some(only)) {
                    runtime.spawn(Arc::clone(self).keep_releasing(None));
                }
            }
        }
    }

    /// Tells a hand-written lease of a release until it has heard, whatever becomes of the caller.
    async fn keep_releasing(self: Arc<Self>, mut first_try: Option<oneshot::Sender<Result<bool>>>) {
        let Kind::Custom(custom) = &self.kind else { return };
        let mut backoff = self.context.backoff();
        loop {
            let release = async {
                let _turn = self.turn.lock().await;
                custom.send_release().await
            };
            let result = self.in_time(release).await.flatten();
            let may_pass = result.as_ref().is_err_and(Error::is_transient);
            if let Err(error) = &result
                && !may_pass
            {
                self.context.telemetry.cannot_free(&self.settings.name, error);
            }
            if let Some(report) = first_try.take() {
                let _ = report.send(result);
            }
            if !may_pass || self.context.closing.is_cancelled() {
                return;
            }
            sleep(backoff.next_delay()).await;
        }
    }

    /// Lets waiters elsewhere go first, if this instance has just released and there is no queue.
    pub(super) async fn wait_for_handover(&self) {
        if let Some(managed) = self.managed() {
            if !managed.driver.needs_handover_pause() {
                return;
            }
            let _ = self.in_time(managed.release_landed()).await;
        }
        self.context.handover.wait(&self.settings).await;
    }

    /// Waits until the guard is gone, releases, and waits until the store has nothing of ours.
    pub(super) async fn release_and_settle(self: &Arc<Self>) -> Result<()> {
        let _no_guard = self.guard_permit.acquire().await;
        match &self.kind {
            Kind::Managed(managed) => {
                let _no_acquire = self.turn.lock().await;
                managed.release_and_settle().await;
            }
            Kind::Custom(_) => {
                self.release(None).await?;
            }
        }
        Ok(())
    }

    /// Applies the operation timeout.
    async fn in_time<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        if let Some(managed) = self.managed() {
            return managed.driver.client.in_time(call).await;
        }
        let limit = self.settings.timeouts.operation_timeout();
        timeout(limit, call).await.map_err(|_| {
            let limit = format_duration(limit);
            Error::Timeout(format!("the store did not answer within {limit}").into())
        })
    }
}
