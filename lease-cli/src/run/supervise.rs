//! The side of `lease` while the command runs.

use std::ffi::OsString;
use std::io::{self, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use leasehold::{LeaseName, LeaseSet, LeaseSetGuard, Moment};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio::sync::mpsc;

use super::channel::{Channel, Instruction, Job, Report};
use super::signals::{Caught, Signals, suspend};
use super::watchdog::Watchdog;
use super::{descendants, stdio};
use crate::args::RunArgs;
use crate::exit::{Exit, Failure, LOST};
use crate::output::{printable, say};

pub(super) struct Outcome {
    pub(super) exit: Exit,
    /// `lease` itself was sent INT, QUIT or TERM.
    pub(super) was_asked_to_end: bool,
}

/// Runs the command. When this returns, in any way, no descendant of it is left.
pub(super) async fn supervise(
    set: &LeaseSet,
    guard: &LeaseSetGuard,
    RunArgs { names, command, .. }: &RunArgs,
    signals: &mut Signals,
) -> Result<Outcome, Failure> {
    // A shell that ran `exec lease` may have left children of its own, which are not the command's.
    let inherited = descendants::find(&[]);
    descendants::adopt_orphans().map_err(io::Error::from)?;
    let (sender, mut reports) = mpsc::unbounded_channel();
    let (ours, theirs) = UnixStream::pair()?;
    let watchdog = start_watchdog(set, guard, names, theirs)?;
    let job = job(set, guard, command)?;
    job.send(&ours)?;
    let mut deadline = job.deadline;
    let channel = Channel::open(BufReader::new(ours), move |report| {
        let _ = sender.send(report);
    })?;
    stdio::leave_pipeline();

    let mut was_asked_to_end = false;
    let mut was_interrupted = false;
    let mut is_lost = false;
    let mut is_cut_short = false;
    let mut is_asked_to_suspend = false;
    let mut is_suspended = false;
    let exit = loop {
        let renewed = guard.renewed();
        if let Ok(Some(moved)) = guard.deadline() {
            deadline = moved.as_nanos();
            channel.send(&Instruction::Deadline(deadline));
        }
        tokio::select! {
            biased;
            _ = guard.lost(), if !is_lost => {
                is_lost = true;
                channel.send(&Instruction::Kill);
                descendants::signal([watchdog], Signal::SIGCONT);
            }
            Caught { signal, from_terminal } = signals.next() => {
                channel.send(&Instruction::Signal { number: signal as i32, from_terminal });
                was_asked_to_end |= matches!(signal, Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTERM);
                was_interrupted |= signal == Signal::SIGINT && from_terminal;
                if matches!(signal, Signal::SIGTSTP | Signal::SIGCONT) {
                    is_asked_to_suspend = signal == Signal::SIGTSTP;
                }
            }
            report = reports.recv() => match report.flatten() {
                Some(Report::Suspended(suspended)) => is_suspended = suspended,
                Some(Report::CutShort) => is_cut_short = true,
                Some(Report::CannotStart { code, why }) => {
                    say(format_args!("cannot run {}: {why}", printable(command[0].to_string_lossy())));
                    break Exit::Code(code);
                }
                Some(Report::Ended(_)) if is_cut_short => {
                    say("the command was stopped, because the lease was lost or about to be");
                    break Exit::Code(LOST);
                }
                // The watchdog was held up too, and the command ran on without the lease.
                Some(Report::Ended(end)) if end.seen_at >= deadline && !guard.check_lease() => {
                    say("the lease was lost before the command was seen to end");
                    break Exit::Code(LOST);
                }
                Some(Report::Ended(end)) => {
                    let status = ExitStatus::from_raw(end.status);
                    let died_of_int = status.signal() == Some(Signal::SIGINT as i32);
                    if died_of_int && (was_interrupted || signals.has_interrupt().await) {
                        was_asked_to_end = true;
                        break Exit::Interrupted;
                    }
                    break Exit::Code(shell_status(status));
                }
                None => {
                    kill_orphans(&inherited).await;
                    say("the command was killed, because its watchdog had gone");
                    break Exit::by_signal(Signal::SIGKILL);
                }
            },
            () = renewed => {}
        }
        // Only together with the command: one that ignores Ctrl-Z runs on, and needs its heartbeats.
        if is_asked_to_suspend && is_suspended {
            is_asked_to_suspend = false;
            suspend();
        }
    };
    Ok(Outcome { exit, was_asked_to_end })
}

/// Returns the exit status as a shell reports it.
fn shell_status(status: ExitStatus) -> u8 {
    let by_signal = status.signal().map(|number| 128 + number);
    status.code().or(by_signal).unwrap_or(1) as u8
}

fn job(set: &LeaseSet, guard: &LeaseSetGuard, command: &[OsString]) -> Result<Job, Failure> {
    Ok(Job {
        program: command[0].clone(),
        arguments: command[1..].to_vec(),
        deadline: guard.deadline()?.map_or(0, Moment::as_nanos),
        grace: set.timeouts().stop_grace(),
    })
}

/// Starts the watchdog with the command's variables. `names` are in the order that the user gave.
fn start_watchdog(
    set: &LeaseSet,
    guard: &LeaseSetGuard,
    names: &[LeaseName],
    socket: UnixStream,
) -> Result<Pid, Failure> {
    let watchdog = Watchdog { socket: socket.as_raw_fd() };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::empty())).map_err(io::Error::from)?;
    let mut command = watchdog.command()?;
    command.env("LEASE_NAME", names[0].as_str());
    command.env("LEASE_TOKEN", guard.token(&names[0])?.to_string());
    command.env("LEASE_HOLDER", set.owner().as_str());
    for (number, name) in (1..).zip(names) {
        command.env(format!("LEASE_NAME_{number}"), name.as_str());
        command.env(format!("LEASE_TOKEN_{number}"), guard.token(name)?.to_string());
    }
    // An enclosing `lease run` may have had more names.
    for number in names.len() + 1..=LeaseSet::MAX_NAMES {
        command.env_remove(format!("LEASE_NAME_{number}"));
        command.env_remove(format!("LEASE_TOKEN_{number}"));
    }
    Ok(Pid::from_raw(command.spawn()?.id() as i32))
}

/// Kills the command's processes. With the watchdog dead, its descendants have become this
/// process's.
async fn kill_orphans(inherited: &[Pid]) {
    loop {
        let orphans = descendants::find(inherited);
        if orphans.is_empty() {
            return;
        }
        descendants::signal(orphans.iter().copied(), Signal::SIGKILL);
        tokio::time::sleep(Duration::from_millis(5)).await;
        for pid in orphans {
            let _ = waitpid(pid, Some(WaitPidFlag::WNOHANG));
        }
    }
}
