//! Getting the lease, or saying why not.

use std::time::Duration;

use leasehold::{Error, LeaseGuard, LeaseHandle};
use tokio::time::{Instant, timeout, timeout_at};

use crate::args::RunArgs;
use crate::exit::Failure;
use crate::output::{printable, say, sentence};

pub(super) async fn acquire(lease: &LeaseHandle, args: &RunArgs) -> Result<LeaseGuard, Failure> {
    let taken = |message| {
        let code = args.conflict_exit_code;
        if args.quiet { Failure::silent(code) } else { Failure::new(code, message) }
    };
    if args.no_wait || args.min_hold.is_some() || args.wait.is_some_and(|wait| wait.is_zero()) {
        return match lease.hold_unless_taken().await? {
            Some(guard) => Ok(guard),
            None => Err(taken(who_holds(lease).await)),
        };
    }
    let limit = args.wait.map(|wait| Instant::now() + wait);
    match try_within(lease, args.wait).await {
        Ok(Some(guard)) => return Ok(guard),
        Ok(None) if args.quiet => {}
        Ok(None) => say(format_args!("waiting: {}", who_holds(lease).await)),
        Err(Error::NotYet { .. }) => {}
        Err(error) if error.is_transient() && limit.is_some() => {}
        // A store that was never reached is more likely a mistake than an outage.
        Err(error) => return Err(error.into()),
    }
    let Some(limit) = limit else { return Ok(lease.hold().await?) };
    if let Ok(guard) = timeout_at(limit, lease.hold()).await {
        return Ok(guard?);
    }
    // A last try tells an outage from a holder. Otherwise `-E 0` would turn one into success.
    match try_within(lease, Some(Duration::ZERO)).await? {
        Some(guard) => Ok(guard),
        None => Err(taken(format!("the wait is over: {}", who_holds(lease).await))),
    }
}

/// One try. However short the wait, a store gets a second to answer.
async fn try_within(
    lease: &LeaseHandle,
    wait: Option<Duration>,
) -> leasehold::Result<Option<LeaseGuard>> {
    let limit = wait.map_or(Duration::MAX, |wait| wait.max(Duration::from_secs(1)));
    let silent =
        |_| Err(Error::Timeout("the store did not answer before the wait was over".into()));
    timeout(limit, lease.try_hold()).await.unwrap_or_else(silent)
}

async fn who_holds(lease: &LeaseHandle) -> String {
    let name = &lease.settings().name;
    match lease.holder().await {
        Ok(Some(holder)) => sentence(name, Some(&holder)),
        _ => format!("{} was taken", printable(name)),
    }
}
