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

use leasehold::{LeaseGuard, LeaseHandle, OwnerName};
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
    let unique = OwnerName::unique();
    let owner = args.owner.as_ref().map_or(unique.to_string(), |label| format!("{label}@{unique}"));
    let lease = store.lease(&args.name, &owner)?;
    // The arguments are left out, since they may hold secrets.
    let program = Path::new(&args.command[0]).file_name().unwrap_or_default().to_string_lossy();
    lease.set_note(program.chars().take(255).collect::<String>())?;

    let result = hold_and_run(&lease, &args).await;
    store.close(CLOSE_TIMEOUT).await;
    result
}

async fn hold_and_run(lease: &LeaseHandle, args: &RunArgs) -> Result<Exit, Failure> {
    let mut signals = Signals::catch()?;
    let guard = tokio::select! {
        biased;
        exit = signals.request_to_end() => return Ok(exit),
        failure = nesting::deadlock(lease, args) => return Err(failure),
        guard = acquire::acquire(lease, args) => guard?,
    };
    let granted = Instant::now();
    let _mark = nesting::Mark::show(&lease.settings().owner)?;
    let outcome = supervise::supervise(&guard, &args.command, &mut signals).await?;
    if let Some(min_hold) = args.min_hold.filter(|_| !outcome.was_asked_to_end) {
        keep_until(&guard, granted + min_hold, &mut signals).await;
    }
    // After a loss there is nothing to release, and the store is probably out of reach.
    if guard.check_lease()
        && let Err(error) = guard.release().await
    {
        let is_stuck = lease.settings().timeouts.heartbeat_timeout().finite().is_none();
        let outlook = if is_stuck {
            "it never expires, so see `lease evict --force`"
        } else {
            "it will expire"
        };
        say(format_args!("{error}; {outlook}"));
    }
    Ok(outcome.exit)
}

async fn keep_until(guard: &LeaseGuard, until: Instant, signals: &mut Signals) {
    tokio::select! {
        () = sleep_until(until) => {}
        _ = guard.lost() => {}
        _ = signals.request_to_end() => {}
    }
}
