//! Getting the lease, or saying why not.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use leasehold::backend::Backoff;
use leasehold::{Error, LeaseGuard, LeaseHandle};
use tokio::time::sleep;

use crate::args::RunArgs;
use crate::exit::Failure;
use crate::output::{printable, say, sentence};

/// A wait that is over by then is not worth a word, or the look-up.
const SHORT_WAIT: Duration = Duration::from_millis(200);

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
    let guard = tokio::select! {
        biased;
        guard = wait_for(lease, args.wait) => guard?,
        never = say_who_holds(lease), if !args.quiet => match never {},
    };
    let Some(guard) = guard else {
        return Err(taken(format!("the wait is over: {}", who_holds(lease).await)));
    };
    // The watchdog stops the command by the deadline that it is given.
    guard.confirmed().await;
    Ok(guard)
}

async fn wait_for(
    lease: &LeaseHandle,
    limit: Option<Duration>,
) -> Result<Option<LeaseGuard>, Error> {
    let Some(limit) = limit else { return lease.hold().await.map(Some) };
    match lease.hold_timeout(limit).await {
        // Otherwise a job with a short wait would never run again.
        Err(Error::NotYet { .. }) if looks_abandoned(lease).await => {
            lease.hold_unless_taken().await
        }
        result => result,
    }
}

/// Says, once, who is being waited for.
async fn say_who_holds(lease: &LeaseHandle) -> Infallible {
    let settings = lease.settings();
    let mut delay = Backoff::without_jitter(SHORT_WAIT, Duration::from_secs(2));
    loop {
        sleep(delay.next_delay()).await;
        if let Ok(Some(holder)) = lease.holder().await
            && holder.owner != settings.owner
        {
            say(format_args!("waiting: {}", sentence(&settings.name, Some(&holder))));
            return pending().await;
        }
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
