//! The contender that the arguments ask for.

use std::path::Path;

use leasehold::{Cron, LeaseName, LeaseSet, Leases};

use crate::args::{JobArgs, RunArgs, TickArgs};
use crate::exit::Failure;
use crate::store::Store;

/// Returns the contender for the leases of `lease run`.
pub(super) fn set(store: &Store, args: &RunArgs) -> Result<LeaseSet, Failure> {
    let leases = leases(store, &args.job)?;
    let set = match args.limit {
        Some(limit) => leases.semaphore(only_name(args, "--limit")?, limit)?.into(),
        None if args.shared => leases.shared(only_name(args, "--shared")?)?.into(),
        None => leases.all(&args.names)?,
    };
    set.set_note(note(&args.job))?;
    Ok(set)
}

/// Returns the contender for the ticks of a job.
pub(super) fn cron(
    store: &Store,
    name: &LeaseName,
    schedule: &str,
    ticks: &TickArgs,
    job: &JobArgs,
) -> Result<Cron, Failure> {
    let mut cron = leases(store, job)?.cron(name, schedule)?;
    if let Some(zone) = &ticks.timezone {
        cron = cron.with_timezone(zone)?;
    }
    if ticks.at_least_once {
        cron = cron.at_least_once();
    }
    cron.lease().set_note(note(job))?;
    Ok(cron)
}

/// Returns the one name that goes with `flag`.
pub(super) fn only_name<'a>(args: &'a RunArgs, flag: &str) -> Result<&'a LeaseName, Failure> {
    match &args.names[..] {
        [name] => Ok(name),
        _ => Err(Failure::usage(format!("{flag} takes only one lease name"))),
    }
}

fn leases(store: &Store, job: &JobArgs) -> Result<Leases, Failure> {
    let leases = store.leases()?;
    Ok(match &job.owner {
        Some(label) => leases.with_owner_label(label),
        None => leases,
    })
}

/// Returns the program's name. The arguments are left out, since they may hold secrets.
fn note(job: &JobArgs) -> String {
    let program = Path::new(&job.command[0]).file_name().unwrap_or_default().to_string_lossy();
    program.chars().take(255).collect()
}
