//! `lease run` and `lease cron`, which are three processes while a command runs:
//!
//! ```text
//! lease        holds the lease, and passes on deadlines and signals
//! └ watchdog   in a session of its own; ends all below it by the deadline, whatever `lease` does
//!   └ command  in the process group and session of `lease`, as if it had been started directly
//! ```

mod acquire;
mod channel;
mod contender;
mod descendants;
mod held;
mod idle_watchdog;
mod min_hold;
mod nesting;
mod signals;
mod stdio;
mod supervise;
mod ticks;
mod watchdog;
mod watchdog_events;

use futures_util::future::try_join;
use leasehold::{Inspector, LeaseSet};

use self::idle_watchdog::IdleWatchdog;
use self::min_hold::MinHold;
use self::nesting::Mark;
use self::signals::Signals;
use self::supervise::{Task, supervise};
pub(crate) use self::watchdog::Watchdog;
use crate::args::{CronArgs, RunArgs};
use crate::exit::{Exit, Failure};
use crate::output::say;
use crate::store::Store;

pub(crate) async fn run(store: &Store, args: RunArgs) -> Result<Exit, Failure> {
    let result = match &args.once_per {
        Some(schedule) => {
            let name = contender::only_name(&args, "--once-per")
                .map_err(|failure| failure.and("a cron expression needs quotes around it"))?;
            let cron = contender::cron(store, name, schedule, &args.ticks, &args.job)?;
            ticks::run_present(&cron, &store.inspector, &args).await
        }
        None => hold_and_run(&contender::set(store, &args)?, &store.inspector, &args).await,
    };
    store.close().await;
    result
}

pub(crate) async fn cron(store: &Store, args: CronArgs) -> Result<Exit, Failure> {
    let cron = contender::cron(store, &args.name, &args.schedule, &args.ticks, &args.job)?;
    let result = ticks::run_each(&cron, &store.inspector, &args).await;
    store.close().await;
    result
}

async fn hold_and_run(
    set: &LeaseSet,
    inspector: &Inspector,
    args: &RunArgs,
) -> Result<Exit, Failure> {
    let mut signals = Signals::catch()?;
    let acquiring = try_join(acquire::acquire(set, inspector, args), prepare(set));
    let (guard, (watchdog, _mark)) = tokio::select! {
        biased;
        exit = signals.request_to_end() => return Ok(exit),
        failure = nesting::deadlock(inspector, args) => return Err(failure),
        acquired = acquiring => acquired?,
    };
    let min_hold = MinHold::begin(inspector, args).await?;
    let task = Task { set, names: &args.names, command: &args.job.command, is_repeated: false };
    let outcome = supervise(&task, &guard, watchdog, &mut signals).await?;
    if let Some(min_hold) = min_hold.filter(|_| !outcome.was_asked_to_end) {
        min_hold.stay(&guard, &mut signals).await;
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

/// Starts what a command needs, while the store works on the first request.
async fn prepare(set: &LeaseSet) -> Result<(IdleWatchdog, Mark), Failure> {
    // The task that sends the request must run first, since the rest blocks this thread.
    tokio::task::yield_now().await;
    Ok((IdleWatchdog::start()?, Mark::show(set.owner())?))
}
