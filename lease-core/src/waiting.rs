//! Waiting for a turn at a lease.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::hints::{Subscription, Topic};
use crate::runtime::{Attempt, Instance, Scope, Tenure};
use crate::{Error, Holder, LeaseGuard, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    /// Wait only while the holder looks dead.
    OutlastTheDead,
    Endless,
}

pub(crate) async fn hold(
    instance: &Arc<Instance>,
    patience: Patience,
) -> Result<Option<LeaseGuard>> {
    let wait = async {
        let permit = match patience {
            Patience::Endless => instance.guard_permit.acquire().await.ok(),
            Patience::None | Patience::OutlastTheDead => instance.guard_permit.try_acquire().ok(),
        };
        let Some(permit) = permit else { return Ok(None) };
        // No await stands between the grant and its guard, so a dropped wait holds nothing.
        let tenure = contend(instance, patience).await?;
        Ok(tenure.map(|tenure| LeaseGuard::new(Arc::clone(instance), tenure, permit)))
    };
    tokio::select! {
        biased;
        () = instance.scope.closing.cancelled() => Err(Error::ShutDown),
        result = wait => result,
    }
}

async fn contend(instance: &Arc<Instance>, patience: Patience) -> Result<Option<Arc<Tenure>>> {
    let (scope, name) = (&instance.scope, &instance.settings.name);
    if patience == Patience::Endless {
        instance.give_way().await;
    }
    let mut hints = scope.driver().map(|driver| driver.hints.subscribe(Topic::Name(name.clone())));
    let mut backoff = scope.backoff();
    let mut first_sign = None;
    loop {
        hints.as_mut().map(Subscription::catch_up);
        let attempt = instance.acquire(None).await;
        if attempt.is_ok() {
            scope.telemetry.answered();
            hints.as_mut().map(Subscription::answered);
        }
        let delay = match attempt {
            Ok(Attempt::Held(tenure)) => return Ok(Some(tenure)),
            Ok(Attempt::Taken(holder)) => {
                // A holder whose wall clock is wrong looks dead too, until it writes again.
                let silent = holder.as_ref().filter(|holder| holder.looks_abandoned);
                let last_sign = silent.map(|holder| (holder.grant, holder.last_heartbeat));
                let looks_dead =
                    last_sign.is_some_and(|sign| *first_sign.get_or_insert(sign) == sign);
                match patience {
                    Patience::Endless => {}
                    Patience::OutlastTheDead if looks_dead => {}
                    _ => return Ok(None),
                }
                backoff.reset();
                until_next_look(scope, holder.as_deref())
            }
            Err(Error::NotYet { detail, ready_in }) if patience != Patience::None => {
                scope.telemetry.waiting(detail, ready_in);
                ready_in
            }
            Err(error) if error.is_transient() && patience == Patience::Endless => {
                scope.telemetry.retrying(error);
                backoff.next_delay()
            }
            Err(error) => return Err(error),
        };
        match &mut hints {
            Some(hints) => drop(tokio::time::timeout(delay, hints.freed()).await),
            None => sleep(delay).await,
        }
    }
}

/// The poll behind the hints, cut short if the holder's time runs out sooner.
pub(crate) fn until_next_look(scope: &Scope, holder: Option<&Holder>) -> Duration {
    let expiry = holder.and_then(|holder| holder.expires_in).unwrap_or(Duration::MAX);
    scope.poll_delay().min(expiry.max(Duration::from_millis(1)))
}
