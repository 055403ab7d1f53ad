//! Getting the leases, or saying why not.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::backend::Backoff;
use leasehold::{Error, Holder, Inspector, LeaseSet, LeaseSetGuard, Mode};
use tokio::time::{Instant, sleep};

use super::nesting::is_shared_above;
use crate::args::RunArgs;
use crate::exit::Failure;
use crate::output::{holder_line, printable, say};

/// A wait that is over by then is not worth a word, or the look-up.
const SHORT_WAIT: Duration = Duration::from_millis(200);

pub(super) async fn acquire(
    set: &LeaseSet,
    inspector: &Inspector,
    args: &RunArgs,
) -> Result<LeaseSetGuard, Failure> {
    if !args.may_wait() {
        return match set.hold_unless_taken().await? {
            Some(guard) => Ok(guard),
            None => Err(taken(args, who_holds(set, inspector).await)),
        };
    }
    let guard = tokio::select! {
        biased;
        guard = wait_for(set, inspector, args) => guard?,
        never = say_who_holds(set, inspector), if !args.job.quiet => match never {},
    };
    let Some(guard) = guard else {
        let holder = who_holds(set, inspector).await;
        return Err(taken(args, format!("the wait is over: {holder}")));
    };
    // The watchdog stops the command by the deadline that it is given.
    guard.confirmed().await;
    Ok(guard)
}

/// Returns the failure for a lease that is taken.
pub(super) fn taken(args: &RunArgs, message: String) -> Failure {
    let code = args.taken_code();
    if args.job.quiet { Failure::silent(code) } else { Failure::new(code, message) }
}

async fn wait_for(
    set: &LeaseSet,
    inspector: &Inspector,
    args: &RunArgs,
) -> Result<Option<LeaseSetGuard>, Error> {
    // In the queue it could stand behind a writer who waits for the `lease run` above.
    if (args.shared || args.limit.is_some()) && is_shared_above(inspector, &args.names[0]).await {
        return keep_trying(set, args.wait).await;
    }
    let Some(limit) = args.wait else { return set.hold().await.map(Some) };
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

/// Waits outside the queue, for up to `limit`.
async fn keep_trying(
    set: &LeaseSet,
    limit: Option<Duration>,
) -> Result<Option<LeaseSetGuard>, Error> {
    let start = Instant::now();
    loop {
        let is_last_try = limit.is_some_and(|limit| start.elapsed() >= limit);
        match set.try_hold().await {
            Ok(None) if !is_last_try => {}
            Err(error) if error.is_transient() && !is_last_try => {}
            result => return result,
        }
        sleep(SHORT_WAIT).await;
    }
}

/// Says, once, who is being waited for.
pub(super) async fn say_who_holds(set: &LeaseSet, inspector: &Inspector) -> Infallible {
    let mut delay = Backoff::without_jitter(SHORT_WAIT, Duration::from_secs(2));
    loop {
        sleep(delay.next_delay()).await;
        if let Some(holder) = rivals(set, inspector).await.first() {
            let description = describe_holder(holder, set, inspector).await;
            say(format_args!("waiting: {description}"));
            return pending().await;
        }
    }
}

pub(super) async fn who_holds(set: &LeaseSet, inspector: &Inspector) -> String {
    match rivals(set, inspector).await.first() {
        Some(holder) => describe_holder(holder, set, inspector).await,
        None => {
            let names: Vec<_> = set.names().map(printable).collect();
            format!("{} was taken", names.join(" or "))
        }
    }
}

/// Describes a holder. If it is one of several, a waiter may be what keeps this process out.
async fn describe_holder(holder: &Holder, set: &LeaseSet, inspector: &Inspector) -> String {
    let held = holder_line(&holder.name, Some(holder));
    if holder.mode == Mode::Exclusive {
        return held;
    }
    let waiters = inspector.waiters(&holder.name).await.unwrap_or_default();
    match waiters.first().filter(|first| first.owner != *set.owner()) {
        Some(first) => format!("{held}, and {} is first in the queue", printable(&first.owner)),
        None => held,
    }
}

/// Looks up the others who hold any of the leases. A look-up that fails shows nobody.
async fn rivals(set: &LeaseSet, inspector: &Inspector) -> Vec<Holder> {
    let lookups = join_all(set.names().map(|name| inspector.holders(name))).await;
    let holders = lookups.into_iter().flat_map(Result::unwrap_or_default);
    holders.filter(|holder| holder.owner != *set.owner()).collect()
}
