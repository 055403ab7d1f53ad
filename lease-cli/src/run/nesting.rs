//! Finding that a lease is held by a `lease run` above this process, which will not release it
//! before this process has ended.
//!
//! Each `lease run` names one of its threads after the random end of its owner name. That shows in
//! `/proc` to every descendant, also under `sudo` or `env -i`, and ends with the process. A variable
//! would be lost there, and would be kept by what `at` or `tmux` runs elsewhere. An owner name is
//! unique, so the store's own answer tells whether it is the same store.

use std::future::pending;
use std::io;
use std::sync::mpsc;
use std::time::Duration;

use leasehold::{Holder, Inspector, LeaseName, Mode, OwnerName};
use nix::unistd::Pid;

use super::descendants::parent_of;
use crate::args::RunArgs;
use crate::exit::Failure;
use crate::output::printable;

/// With [`MARK_CHARS`], this fills the 15 bytes of a thread's name.
const MARK_PREFIX: &str = "by ";
const MARK_CHARS: usize = 12;
/// Most leases have been granted by then, which spares the search of `/proc`.
const FIRST_LOOK: Duration = Duration::from_millis(20);
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Shows this process's owner name to its descendants, until it is dropped.
pub(super) struct Mark {
    _keep_thread: mpsc::SyncSender<()>,
}

impl Mark {
    pub(super) fn show(owner: &OwnerName) -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(0);
        std::thread::Builder::new()
            .name(thread_name(owner))
            .spawn(move || receiver.iter().count())?;
        // This returns once the thread runs, and by then it has its name.
        sender.send(()).map_err(io::Error::other)?;
        Ok(Self { _keep_thread: sender })
    }
}

/// Completes if the wait for the leases can never succeed, and otherwise never.
pub(super) async fn deadlock(inspector: &Inspector, args: &RunArgs) -> Failure {
    if args.no_wait || args.min_hold.is_some() {
        return pending().await;
    }
    tokio::time::sleep(FIRST_LOOK).await;
    let marks = tokio::task::spawn_blocking(marks_of_ancestors).await.unwrap_or_default();
    for name in &args.names {
        if !has_room(args, &holders_above(inspector, name, &marks).await) {
            return match args.wait {
                Some(_) => Failure::new(args.taken_code(), endless_wait(name)),
                None => Failure::usage(endless_wait(name)),
            };
        }
    }
    pending().await
}

/// Does the same for `lease cron`.
pub(super) async fn deadlock_of_cron(inspector: &Inspector, name: &LeaseName) -> Failure {
    match holders_above(inspector, name, &marks_of_ancestors()).await.is_empty() {
        true => pending().await,
        false => Failure::usage(endless_wait(name)),
    }
}

fn endless_wait(name: &LeaseName) -> String {
    let name = printable(name);
    format!(
        "{name} is held by the `lease run` that this one runs under, so waiting would never end"
    )
}

/// Says whether a `lease run` above this process shares the lease, or has one of its permits.
pub(super) async fn is_shared_above(inspector: &Inspector, name: &LeaseName) -> bool {
    let above = marked_holders(inspector, name, &marks_of_ancestors()).await.unwrap_or_default();
    above.iter().any(|holder| holder.mode != Mode::Exclusive)
}

/// Says whether the holders `above` this process leave it room, in the mode that `args` ask for.
fn has_room(args: &RunArgs, above: &[Holder]) -> bool {
    match above.first().map(|holder| holder.mode) {
        None => true,
        Some(Mode::Shared) => args.shared,
        Some(mode) => args.limit.and(mode.limit()).is_some_and(|limit| above.len() < limit),
    }
}

/// Returns the holders of a lease that are above this process.
async fn holders_above(inspector: &Inspector, name: &LeaseName, marks: &[String]) -> Vec<Holder> {
    // An ancestor had its lease before it started this process, so one answer settles it.
    loop {
        match marked_holders(inspector, name, marks).await {
            Ok(above) => return above,
            // The wait itself reports the error, or rides it out.
            Err(_) => tokio::time::sleep(LOOK_AGAIN).await,
        }
    }
}

async fn marked_holders(
    inspector: &Inspector,
    name: &LeaseName,
    marks: &[String],
) -> leasehold::Result<Vec<Holder>> {
    if marks.is_empty() {
        return Ok(Vec::new());
    }
    let mut holders = inspector.holders(name).await?;
    holders.retain(|holder| marks.contains(&thread_name(&holder.owner)));
    Ok(holders)
}

fn thread_name(owner: &OwnerName) -> String {
    let owner = owner.as_str();
    let start = owner.ceil_char_boundary(owner.len().saturating_sub(MARK_CHARS));
    format!("{MARK_PREFIX}{}", &owner[start..])
}

fn marks_of_ancestors() -> Vec<String> {
    let ancestors = std::iter::successors(Some(Pid::parent()), |pid| parent_of(*pid));
    let threads = ancestors.filter_map(|pid| std::fs::read_dir(format!("/proc/{pid}/task")).ok());
    let names = threads
        .flatten()
        .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("comm")).ok());
    names
        .filter(|name| name.starts_with(MARK_PREFIX))
        .map(|name| name.trim_end().to_owned())
        .collect()
}
