//! Finding and signalling everything that a command started, whatever group or session it is in.

use std::collections::HashMap;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Makes this process the parent of every orphan below it, so that none can leave the tree. Only
/// Linux can do that.
pub(super) fn adopt_orphans() -> nix::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    Ok(())
}

/// Returns the processes below this one, parents first, without `spared` and what is below those.
/// It is empty where there is no `/proc`.
pub(super) fn find(spared: &[Pid]) -> Vec<Pid> {
    if !may_have_children() {
        return Vec::new();
    }
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for pid in numbers.map(Pid::from_raw) {
        if let Some(parent) = parent_of(pid).filter(|_| !spared.contains(&pid)) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&Pid::this()).unwrap_or_default();
    let mut next = 0;
    while let Some(&pid) = found.get(next) {
        found.extend(children.remove(&pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Asks the kernel, which is much quicker than to read about every process of the host.
#[cfg(target_os = "linux")]
fn may_have_children() -> bool {
    use nix::sys::wait::{Id, WaitPidFlag as Flag, waitid};
    // It neither waits nor reaps.
    let peek = Flag::WEXITED | Flag::WNOHANG | Flag::WNOWAIT | Flag::__WALL;
    waitid(Id::All, peek) != Err(nix::errno::Errno::ECHILD)
}

#[cfg(not(target_os = "linux"))]
fn may_have_children() -> bool {
    true
}

pub(super) fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The line is "pid (name) state parent ...", and the name may hold any bytes.
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    let parent = str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?;
    parent.parse().ok().map(Pid::from_raw)
}

/// Signals each process. A process that has just ended, or that belongs to another user, is passed
/// over.
pub(super) fn signal(processes: impl IntoIterator<Item = Pid>, signal: Signal) {
    for pid in processes {
        let _ = kill(pid, signal);
    }
}
