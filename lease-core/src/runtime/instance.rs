//! One name and owner in one block, of either kind.

use std::sync::Arc;

use humantime::format_duration;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::custom::Custom;
use super::managed::Managed;
use super::{Scope, Tenure};
use crate::{Error, FencingToken, Holder, LeaseSettings, LossCallback, LossCause, Result};

pub(crate) struct Instance {
    pub(crate) settings: LeaseSettings,
    pub(crate) scope: Arc<Scope>,
    pub(crate) kind: Kind,
    /// One permit, which a guard, or a caller waiting to become one, has.
    pub(crate) guard_permit: Arc<Semaphore>,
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
        Self {
            settings,
            scope,
            kind,
            guard_permit: Arc::new(Semaphore::new(1)),
            turn: Mutex::new(()),
        }
    }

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
            result = timeout_at(self.limit(), attempt) => result.unwrap_or_else(|_| Err(self.timed_out())),
        };
        result.map_err(|error| {
            error.and(format_args!("lease {:?} was not acquired", self.settings.name))
        })
    }

    /// Releases the grant; with `only`, just if it is that one.
    pub(crate) async fn release(&self, only: Option<&Tenure>) -> Result<bool> {
        let result = match &self.kind {
            Kind::Managed(managed) => managed.release(only, self.limit()).await,
            Kind::Custom(custom) => {
                custom.give_up(only);
                self.pay_release(custom).await
            }
        };
        let name = &self.settings.name;
        result.map_err(|error| error.and(format_args!("lease {name:?} may or may not be free yet")))
    }

    pub(crate) fn release_in_background(self: &Arc<Self>, only: &Tenure) {
        match &self.kind {
            Kind::Managed(managed) => managed.release_in_background(only),
            Kind::Custom(custom) => {
                let Some(runtime) = custom.give_up(Some(only)) else { return };
                let instance = Arc::clone(self);
                runtime.spawn(async move {
                    if let Kind::Custom(custom) = &instance.kind
                        && let Err(error) = instance.pay_release(custom).await
                    {
                        tracing::warn!(lease = ?instance.settings.name, "a release failed: {error}");
                    }
                });
            }
        }
    }

    async fn pay_release(&self, custom: &Custom) -> Result<bool> {
        let release = async {
            let _turn = self.turn.lock().await;
            custom.pay_release().await
        };
        timeout_at(self.limit(), release).await.unwrap_or_else(|_| Err(self.timed_out()))
    }

    /// For a shutdown: waits until the guard is gone, then until the store has nothing of ours.
    pub(super) async fn vacate(&self) -> Result<()> {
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
        if cause == LossCause::Released {
            self.scope.courtesy.released(&self.settings);
        }
        self.scope.telemetry.ended(&self.settings, cause);
    }

    fn limit(&self) -> Instant {
        Instant::now() + self.settings.timeouts.operation_timeout()
    }

    fn timed_out(&self) -> Error {
        match &self.kind {
            Kind::Managed(managed) => managed.driver.client.timed_out(),
            Kind::Custom(_) => {
                let limit = format_duration(self.settings.timeouts.operation_timeout());
                Error::Timeout(format!("the store did not answer within {limit}").into())
            }
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.scope.forget(&self.settings);
    }
}
