//! Getting the leases, or saying why not.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::backend::Backoff;
use leasehold::{Error, Holder, Inspector, LeaseSet, LeaseSetGuard};
use tokio::time::sleep;

use crate::args::RunArgs;
use crate::exit::Failure;
use crate::output::{printable, say, sentence};

/// A wait that is over by then is not worth a word, or the look-up.
const SHORT_WAIT: Duration = Duration::from_millis(200);

pub(super) async fn acquire(
    set: &LeaseSet,
    inspector: &Inspector,
    args: &RunArgs,
) -> Result<LeaseSetGuard, Failure> {
    let taken = |message| {
        let code = args.conflict_exit_code;
        if args.quiet { Failure::silent(code) } else { Failure::new(code, message) }
    };
    if args.no_wait || args.min_hold.is_some() || args.wait.is_some_and(|wait| wait.is_zero()) {
        return match set.hold_unless_taken().await? {
            Some(guard) => Ok(guard),
            None => Err(taken(who_holds(set, inspector).await)),
        };
    }
    let guard = tokio::select! {
        biased;
        guard = wait_for(set, inspector, args.wait) => guard?,
        never = say_who_holds(set, inspector), if !args.quiet => match never {},
    };
    let Some(guard) = guard else {
        return Err(taken(format!("the wait is over: {}", who_holds(set, inspector).await)));
    };
    // The watchdog stops the command by the deadline that it is given.
    guard.confirmed().await;
    Ok(guard)
}

async fn wait_for(
    set: &LeaseSet,
    inspector: &Inspector,
    limit: Option<Duration>,
) -> Result<Option<LeaseSetGuard>, Error> {
    let Some(limit) = limit else { return set.hold().await.map(Some) };
    let result = set.hold_timeout(limit).await;
    if !matches!(result, Err(Error::NotYet { .. })) {
        return result;
    }
    // A dead holder is waited out. Otherwise a job with a short wait would never run again.
    let dead = rivals(set, inspector).await.into_iter().filter(|holder| holder.looks_abandoned);
    match dead.map(|holder| holder.expires_in.unwrap_or_default()).max() {
        None => result,
        Some(_) if set.names().count() == 1 => set.hold_unless_taken().await,
        // The names before the dead holder's have been given up, and may need a turn again.
        Some(expires_in) => set.hold_timeout(limit.saturating_add(expires_in)).await,
    }
}

/// Says, once, who is being waited for.
async fn say_who_holds(set: &LeaseSet, inspector: &Inspector) -> Infallible {
    let mut delay = Backoff::without_jitter(SHORT_WAIT, Duration::from_secs(2));
    loop {
        sleep(delay.next_delay()).await;
        if let Some(holder) = rivals(set, inspector).await.first() {
            say(format_args!("waiting: {}", sentence(&holder.name, Some(holder))));
            return pending().await;
        }
    }
}

async fn who_holds(set: &LeaseSet, inspector: &Inspector) -> String {
    match rivals(set, inspector).await.first() {
        Some(holder) => sentence(&holder.name, Some(holder)),
        None => {
            let names: Vec<_> = set.names().map(printable).collect();
            format!("{} was taken", names.join(" or "))
        }
    }
}

/// Looks up the others who hold any of the leases. A look-up that fails shows nobody.
async fn rivals(set: &LeaseSet, inspector: &Inspector) -> Vec<Holder> {
    let lookups = join_all(set.names().map(|name| inspector.holder(name))).await;
    let holders = lookups.into_iter().filter_map(|lookup| lookup.ok()?);
    holders.filter(|holder| holder.owner != *set.owner()).collect()
}
