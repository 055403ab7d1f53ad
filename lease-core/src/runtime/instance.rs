//! One name and owner in one block, of either kind.

use std::sync::Arc;

use humantime::format_duration;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::time::timeout;

use super::custom::Custom;
use super::managed::Managed;
use super::{Scope, Tenure};
use crate::{Error, FencingToken, Holder, LeaseSettings, LossCallback, LossCause, Result};

pub(crate) struct Instance {
    pub(crate) settings: LeaseSettings,
    pub(crate) scope: Arc<Scope>,
    pub(crate) kind: Kind,
    /// One permit, which a guard, or a caller waiting to become one, has.
    pub(crate) guard_permit: Semaphore,
    /// Acquires take turns.
    turn: Mutex<()>,
}

pub(crate) enum Kind {
    Managed(Managed),
    Custom(Custom),
}

pub(crate) enum Attempt {
    Held(Arc<Tenure>),
    /// By this holder, if the lease class can tell.
    Taken(Option<Box<Holder>>),
}

impl Instance {
    pub(super) fn new(settings: LeaseSettings, scope: Arc<Scope>, kind: Kind) -> Self {
        Self { settings, scope, kind, guard_permit: Semaphore::new(1), turn: Mutex::new(()) }
    }

    #[inline]
    pub(crate) fn check(&self) -> bool {
        match &self.kind {
            Kind::Managed(managed) => managed.deadline().is_some(),
            Kind::Custom(custom) => custom.check(),
        }
    }

    pub(super) fn has_guard(&self) -> bool {
        self.guard_permit.available_permits() == 0
    }

    pub(crate) fn token(&self) -> Result<FencingToken> {
        match &self.kind {
            Kind::Managed(managed) => managed.token(),
            Kind::Custom(custom) => custom.lease.token(),
        }
    }

    /// The engine's side of this instance. `what` says what a hand-written lease cannot do.
    pub(crate) fn managed(&self, what: &str) -> Result<&Managed> {
        match &self.kind {
            Kind::Managed(managed) => Ok(managed),
            Kind::Custom(_) => Err(self.scope.unsupported(what)),
        }
    }

    pub(crate) async fn acquire(
        self: &Arc<Self>,
        callback: Option<LossCallback>,
    ) -> Result<Attempt> {
        let attempt = async {
            let _turn = self.turn.lock().await;
            match &self.kind {
                Kind::Managed(managed) => managed.acquire(self, callback).await,
                Kind::Custom(custom) => custom.acquire(self, callback).await,
            }
        };
        let result = tokio::select! {
            biased;
            () = self.scope.closing.cancelled() => Err(Error::ShutDown),
            result = self.in_time(attempt) => result.flatten(),
        };
        self.scope.note_answer(&result);
        result.map_err(|error| {
            error.and(format_args!("lease {:?} was not acquired", self.settings.name))
        })
    }

    /// Releases the grant; with `only`, just if it is that one.
    pub(crate) async fn release(self: &Arc<Self>, only: Option<&Tenure>) -> Result<bool> {
        let result = match &self.kind {
            Kind::Managed(managed) => managed.release(only).await,
            Kind::Custom(custom) => {
                custom.give_up(only);
                let first_try = self.pay_in_background(&Handle::current());
                first_try.await.unwrap_or(Err(Error::ShutDown))
            }
        };
        let name = &self.settings.name;
        result.map_err(|error| error.and(format_args!("lease {name:?} may or may not be free yet")))
    }

    pub(crate) fn release_in_background(self: &Arc<Self>, only: &Tenure) {
        match &self.kind {
            Kind::Managed(managed) => managed.release_in_background(only),
            Kind::Custom(custom) => {
                custom.give_up(Some(only)).map(|runtime| self.pay_in_background(&runtime));
            }
        }
    }

    /// Tells a hand-written lease of a release until it has heard, whatever becomes of the caller.
    fn pay_in_background(self: &Arc<Self>, runtime: &Handle) -> oneshot::Receiver<Result<bool>> {
        let (sender, first_try) = oneshot::channel();
        let instance = Arc::clone(self);
        runtime.spawn(async move {
            let Kind::Custom(custom) = &instance.kind else { return };
            let mut sender = Some(sender);
            let mut backoff = instance.scope.backoff();
            loop {
                let pay = async {
                    let _turn = instance.turn.lock().await;
                    custom.pay_release().await
                };
                let result = instance.in_time(pay).await.flatten();
                if let Some(error) = result.as_ref().err().filter(|error| !error.is_transient()) {
                    instance.scope.telemetry.cannot_free(&instance.settings.name, error);
                }
                let is_over = !result.as_ref().is_err_and(Error::is_transient)
                    || instance.scope.closing.is_cancelled();
                sender.take().map(|sender| sender.send(result));
                if is_over {
                    return;
                }
                tokio::time::sleep(backoff.next_delay()).await;
            }
        });
        first_try
    }

    /// Lets waiters elsewhere go first, if this instance has just released.
    pub(crate) async fn give_way(&self) {
        if let Kind::Managed(managed) = &self.kind {
            let _ = self.in_time(managed.release_landed()).await;
        }
        self.scope.courtesy.observe(&self.settings).await;
    }

    /// For a shutdown: waits until the guard is gone, then until the store has nothing of ours.
    pub(super) async fn vacate(self: &Arc<Self>) -> Result<()> {
        let _no_guard = self.guard_permit.acquire().await;
        match &self.kind {
            Kind::Managed(managed) => {
                let _no_acquire = self.turn.lock().await;
                managed.vacate().await;
                Ok(())
            }
            Kind::Custom(_) => self.release(None).await.map(drop),
        }
    }

    pub(super) fn acquired(&self) {
        self.scope.telemetry.acquired(&self.settings);
    }

    pub(super) fn ended(&self, cause: LossCause) {
        // The engine's releases are noted when they land.
        if cause == LossCause::Released && matches!(self.kind, Kind::Custom(_)) {
            self.scope.courtesy.released(&self.settings);
        }
        self.scope.telemetry.ended(&self.settings, cause);
    }

    /// Applies the operation timeout.
    async fn in_time<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        if let Kind::Managed(managed) = &self.kind {
            return managed.driver.client.in_time(call).await;
        }
        let limit = self.settings.timeouts.operation_timeout();
        timeout(limit, call).await.map_err(|_| {
            let limit = format_duration(limit);
            Error::Timeout(format!("the store did not answer within {limit}").into())
        })
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.scope.forget(&self.settings);
    }
}
