//! Running the command for a tick: once with `--once-per`, and again and again with `lease cron`.

use std::pin::pin;
use std::slice;
use std::time::SystemTime;

use leasehold::{Cron, Error, Inspector, LeaseSet, TickGuard, TickOutcome};

use super::acquire::{say_who_holds, taken, who_holds};
use super::idle_watchdog::IdleWatchdog;
use super::nesting::{self, Mark};
use super::signals::Signals;
use super::supervise::{Ending, Outcome, Task, supervise};
use crate::args::{CronArgs, RunArgs};
use crate::exit::{Exit, Failure};
use crate::output::{printable, say, tick_line, tick_time};

/// Runs the present tick, unless a host has started it.
pub(super) async fn run_present(
    cron: &Cron,
    inspector: &Inspector,
    args: &RunArgs,
) -> Result<Exit, Failure> {
    let set = &LeaseSet::from(cron.lease().clone());
    let mut signals = Signals::catch()?;
    let guard = tokio::select! {
        biased;
        exit = signals.request_to_end() => return Ok(exit),
        failure = nesting::deadlock(inspector, args) => return Err(failure),
        guard = start_present(cron, args) => guard?,
        never = say_who_holds(set, inspector), if args.may_wait() && !args.job.quiet => match never {},
    };
    let Some(guard) = guard else {
        return match cron.is_due().await? {
            true => Err(taken(args, who_holds(set, inspector).await)),
            false => Ok(skip(cron, inspector, args).await),
        };
    };
    let _mark = Mark::show(set.owner())?;
    let task = Task { set, names: &args.names, command: &args.job.command, is_repeated: false };
    Ok(run_tick(&task, guard, &mut signals).await?.exit)
}

/// Runs each tick that this host starts, until `lease` is told to end.
pub(super) async fn run_each(
    cron: &Cron,
    inspector: &Inspector,
    args: &CronArgs,
) -> Result<Exit, Failure> {
    let set = &LeaseSet::from(cron.lease().clone());
    let names = slice::from_ref(&args.name);
    let task = Task { set, names, command: &args.job.command, is_repeated: true };
    let mut signals = Signals::catch()?;
    let _mark = Mark::show(set.owner())?;
    let mut deadlock = pin!(nesting::deadlock_of_cron(inspector, &args.name));
    loop {
        let guard = tokio::select! {
            biased;
            exit = signals.request_to_end() => return Ok(exit),
            failure = &mut deadlock => return Err(failure),
            guard = cron.hold() => guard?,
        };
        let tick = guard.tick();
        let outcome = run_tick(&task, guard, &mut signals).await?;
        // A host that cannot run the command must not go on taking ticks from those that can.
        if outcome.was_asked_to_end || outcome.ending == Ending::NeverStarted {
            return Ok(outcome.exit);
        }
        if let TickOutcome::Failed(reason) = tick_outcome(&outcome) {
            say(format_args!("the run of the tick {} has failed: {reason}", tick_time(tick)));
        }
    }
}

async fn start_present(cron: &Cron, args: &RunArgs) -> Result<Option<TickGuard>, Error> {
    match args.wait {
        _ if !args.may_wait() => cron.hold_unless_taken().await,
        None => cron.hold_present().await,
        Some(limit) => match cron.hold_present_timeout(limit).await {
            // A dead holder is waited out. Otherwise a job with a short wait would never run again.
            Err(Error::NotYet { .. }) => cron.hold_unless_taken().await,
            started => started,
        },
    }
}

/// Says why the present tick is not run, and returns the exit status for that.
async fn skip(cron: &Cron, inspector: &Inspector, args: &RunArgs) -> Exit {
    let name = &args.names[0];
    let present = cron.schedule().latest_at(SystemTime::now());
    if !args.job.quiet
        && let Ok(last) = inspector.last_tick(name).await
    {
        let why = match last {
            _ if present.is_none() => "; its first tick is yet to come".to_owned(),
            Some(last) => format!("; {}", tick_line(&last)),
            None => String::new(),
        };
        say(format_args!("{} is not due{why}", printable(name)));
    }
    Exit::Code(args.conflict_exit_code.unwrap_or(0))
}

/// Runs the command, records how it has ended, and releases the lease.
async fn run_tick(
    task: &Task<'_>,
    guard: TickGuard,
    signals: &mut Signals,
) -> Result<Outcome, Failure> {
    // The watchdog stops the command by the deadline that it is given.
    guard.confirmed().await;
    let outcome = supervise(task, &guard, IdleWatchdog::start()?, signals).await?;
    let ended = tick_outcome(&outcome);
    if outcome.ending == Ending::NeverStarted {
        say("the tick counts as cut short, so only --at-least-once starts it again");
    }
    // After a loss the store is probably out of reach, and shows the run as cut short by itself.
    if (guard.check_lease() || ended != TickOutcome::CutShort)
        && let Err(error) = guard.finish(ended).await
    {
        say(error);
    }
    Ok(outcome)
}

fn tick_outcome(outcome: &Outcome) -> TickOutcome {
    match (outcome.ending, outcome.exit) {
        (Ending::Exited, Exit::Code(0)) => TickOutcome::Succeeded,
        (Ending::Exited, Exit::Code(code)) if !outcome.was_asked_to_end => {
            TickOutcome::Failed(format!("exit status {code}"))
        }
        // It may well run on another host.
        (Ending::NeverStarted | Ending::Stopped | Ending::Exited, _) => TickOutcome::CutShort,
    }
}
