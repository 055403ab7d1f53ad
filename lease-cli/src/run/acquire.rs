//! Getting the lease, or saying why not.

use leasehold::{LeaseGuard, LeaseHandle};
use tokio::time::{Instant, timeout_at};

use crate::args::RunArgs;
use crate::exit::Failure;
use crate::output::{printable, say, sentence};

pub(super) async fn acquire(lease: &LeaseHandle, args: &RunArgs) -> Result<LeaseGuard, Failure> {
    let taken = |message| Failure::new(args.conflict_exit_code, message);
    if args.no_wait || args.min_hold.is_some() || args.wait.is_some_and(|wait| wait.is_zero()) {
        return match lease.hold_unless_taken().await? {
            Some(guard) => Ok(guard),
            None => Err(taken(who_holds(lease).await.unwrap_or_else(|_| was_taken(lease)))),
        };
    }
    let limit = args.wait.map(|wait| Instant::now() + wait);
    // The first try is always heard out, however short the wait.
    match lease.try_hold().await {
        Ok(Some(guard)) => return Ok(guard),
        Ok(None) => say(format_args!(
            "waiting: {}",
            who_holds(lease).await.unwrap_or_else(|_| was_taken(lease))
        )),
        Err(error) if error.is_transient() && limit.is_some() => {}
        // A store that was never reached is more likely a mistake than an outage.
        Err(error) => return Err(error.into()),
    }
    let Some(limit) = limit else { return Ok(lease.hold().await?) };
    match timeout_at(limit, lease.hold()).await {
        Ok(guard) => Ok(guard?),
        Err(_) => {
            // "Taken" would hide an outage, and `-E 0` would turn it into success.
            let holder = who_holds(lease).await?;
            Err(taken(format!("the wait is over: {holder}")))
        }
    }
}

async fn who_holds(lease: &LeaseHandle) -> leasehold::Result<String> {
    let holder = lease.holder().await?;
    Ok(holder.map_or_else(|| was_taken(lease), |holder| sentence(&holder.name, Some(&holder))))
}

fn was_taken(lease: &LeaseHandle) -> String {
    format!("{} was taken", printable(&lease.settings().name))
}
