//! `lease run`, which is three processes:
//!
//! ```text
//! lease        holds the lease, and passes on deadlines and signals
//! └ watchdog   in a session of its own; ends all below it by the deadline, whatever `lease` does
//!   └ command  in the process group and session of `lease`, as if it had been started directly
//! ```

mod acquire;
mod channel;
mod descendants;
mod nesting;
mod signals;
mod stdio;
mod supervise;
mod watchdog;

use std::path::Path;
use std::time::Duration;

use leasehold::{Inspector, LeaseSet, LeaseSetGuard};
use tokio::time::{Instant, sleep_until};

use self::signals::Signals;
pub(crate) use self::watchdog::Watchdog;
use crate::args::RunArgs;
use crate::exit::{Exit, Failure};
use crate::output::say;
use crate::store::Store;

/// How long the exit waits for what is left in the store to be removed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) async fn run(store: &Store, args: RunArgs) -> Result<Exit, Failure> {
    let mut leases = store.leases()?;
    if let Some(label) = &args.owner {
        leases = leases.with_owner_label(label);
    }
    let set = leases.all(&args.names)?;
    // The arguments are left out, since they may hold secrets.
    let program = Path::new(&args.command[0]).file_name().unwrap_or_default().to_string_lossy();
    set.set_note(program.chars().take(255).collect::<String>())?;

    let result = hold_and_run(&set, &store.inspector, &args).await;
    store.close(CLOSE_TIMEOUT).await;
    result
}

async fn hold_and_run(
    set: &LeaseSet,
    inspector: &Inspector,
    args: &RunArgs,
) -> Result<Exit, Failure> {
    let mut signals = Signals::catch()?;
    let guard = tokio::select! {
        biased;
        exit = signals.request_to_end() => return Ok(exit),
        failure = nesting::deadlock(inspector, args) => return Err(failure),
        guard = acquire::acquire(set, inspector, args) => guard?,
    };
    let granted = Instant::now();
    let _mark = nesting::Mark::show(set.owner())?;
    let outcome = supervise::supervise(set, &guard, args, &mut signals).await?;
    if let Some(min_hold) = args.min_hold.filter(|_| !outcome.was_asked_to_end) {
        keep_until(&guard, granted + min_hold, &mut signals).await;
    }
    // After the loss of the only lease there is nothing to release, and the store is probably out of
    // reach.
    if (guard.check_lease() || args.names.len() > 1)
        && let Err(error) = guard.release().await
    {
        let is_stuck = set.timeouts().heartbeat_timeout().finite().is_none();
        let outlook = if is_stuck {
            "it never expires, so see `lease evict --force`"
        } else {
            "it will expire"
        };
        say(format_args!("{error}; {outlook}"));
    }
    Ok(outcome.exit)
}

async fn keep_until(guard: &LeaseSetGuard, until: Instant, signals: &mut Signals) {
    tokio::select! {
        () = sleep_until(until) => {}
        _ = guard.lost() => {}
        _ = signals.request_to_end() => {}
    }
}
