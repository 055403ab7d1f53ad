//! Getting the lease, or saying why not.

use std::time::Duration;

use leasehold::{Error, LeaseGuard, LeaseHandle};
use tokio::time::Instant;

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
    let start = Instant::now();
    // A first try says who is being waited for.
    let first_try = match args.wait {
        Some(_) => lease.hold_timeout(Duration::ZERO).await,
        None => lease.try_hold().await,
    };
    match first_try {
        Ok(Some(guard)) => return Ok(guard),
        Ok(None) if args.quiet => {}
        Ok(None) => say(format_args!("waiting: {}", who_holds(lease).await)),
        Err(Error::NotYet { .. }) => {}
        Err(error) if error.is_transient() && args.wait.is_some() => {}
        Err(error) => return Err(error.into()),
    }
    let Some(wait) = args.wait else { return Ok(lease.hold().await?) };
    let guard = match lease.hold_timeout(wait.saturating_sub(start.elapsed())).await {
        // Otherwise a job with a short wait would never run again.
        Err(Error::NotYet { .. }) if looks_abandoned(lease).await => {
            lease.hold_unless_taken().await?
        }
        result => result?,
    };
    match guard {
        Some(guard) => Ok(guard),
        None => Err(taken(format!("the wait is over: {}", who_holds(lease).await))),
    }
}

async fn looks_abandoned(lease: &LeaseHandle) -> bool {
    matches!(lease.holder().await, Ok(Some(holder)) if holder.looks_abandoned)
}

async fn who_holds(lease: &LeaseHandle) -> String {
    let name = &lease.settings().name;
    match lease.holder().await {
        Ok(Some(holder)) => sentence(name, Some(&holder)),
        _ => format!("{} was taken", printable(name)),
    }
}
