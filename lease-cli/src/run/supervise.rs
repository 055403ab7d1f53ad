//! The side of `lease` while the command runs.

use std::ffi::OsString;
use std::io::{self, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use leasehold::{LeaseName, LeaseSet, Moment};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio::sync::mpsc;

use super::channel::{Channel, Instruction, Job, Report};
use super::held::Held;
use super::signals::{Caught, Signals, suspend};
use super::watchdog::Watchdog;
use super::{descendants, stdio};
use crate::exit::{Exit, Failure, LOST};
use crate::output::{printable, say, tick_time};

/// A command, and the leases that it is to run under.
pub(super) struct Task<'a> {
    pub(super) set: &'a LeaseSet,
    /// In the order that the user gave.
    pub(super) names: &'a [LeaseName],
    pub(super) command: &'a [OsString],
    /// It will run again, so `lease` must keep its standard input and output.
    pub(super) is_repeated: bool,
}

pub(super) struct Outcome {
    pub(super) exit: Exit,
    pub(super) ending: Ending,
    /// `lease` itself was sent INT, QUIT or TERM.
    pub(super) was_asked_to_end: bool,
}

/// Why the command is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Exited,
    /// By `lease` or its watchdog.
    Stopped,
    NeverStarted,
}

/// Runs the command. When this returns, in any way, no descendant of it is left.
pub(super) async fn supervise(
    task: &Task<'_>,
    guard: &impl Held,
    signals: &mut Signals,
) -> Result<Outcome, Failure> {
    // A shell that ran `exec lease` may have left children of its own, which are not the command's.
    let inherited = descendants::find(&[]);
    descendants::adopt_orphans().map_err(io::Error::from)?;
    let (sender, mut reports) = mpsc::unbounded_channel();
    let (ours, theirs) = UnixStream::pair()?;
    let watchdog = start_watchdog(task, guard, theirs)?;
    let job = job(task, guard)?;
    job.send(&ours)?;
    let mut deadline = job.deadline;
    let channel = Channel::open(BufReader::new(ours), move |report| {
        let _ = sender.send(report);
    })?;
    if !task.is_repeated {
        stdio::leave_pipeline();
    }

    let mut was_asked_to_end = false;
    let mut was_interrupted = false;
    let mut is_lost = false;
    let mut is_cut_short = false;
    let mut is_asked_to_suspend = false;
    let mut is_suspended = false;
    let (exit, ending) = loop {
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
                    say(format_args!("cannot run {}: {why}", printable(task.command[0].to_string_lossy())));
                    break (Exit::Code(code), Ending::NeverStarted);
                }
                Some(Report::Ended(_)) if is_cut_short => {
                    say("the command was stopped, because the lease was lost or about to be");
                    break (Exit::Code(LOST), Ending::Stopped);
                }
                // The watchdog was held up too, and the command ran on without the lease.
                Some(Report::Ended(end)) if end.seen_at >= deadline && !guard.check_lease() => {
                    say("the lease was lost before the command was seen to end");
                    break (Exit::Code(LOST), Ending::Stopped);
                }
                Some(Report::Ended(end)) => {
                    let status = ExitStatus::from_raw(end.status);
                    let died_of_int = status.signal() == Some(Signal::SIGINT as i32);
                    if died_of_int && (was_interrupted || signals.has_interrupt().await) {
                        was_asked_to_end = true;
                        break (Exit::Interrupted, Ending::Exited);
                    }
                    break (Exit::Code(shell_status(status)), Ending::Exited);
                }
                None => {
                    kill_orphans(&inherited).await;
                    say("the command was killed, because its watchdog had gone");
                    break (Exit::by_signal(Signal::SIGKILL), Ending::Stopped);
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
    if task.is_repeated {
        // It has ended, or is about to. Unless it is reaped, each run leaves a zombie.
        tokio::task::spawn_blocking(move || waitpid(watchdog, None));
    }
    Ok(Outcome { exit, ending, was_asked_to_end })
}

/// Returns the exit status as a shell reports it.
fn shell_status(status: ExitStatus) -> u8 {
    let by_signal = status.signal().map(|number| 128 + number);
    status.code().or(by_signal).unwrap_or(1) as u8
}

fn job(Task { set, command, .. }: &Task, guard: &impl Held) -> Result<Job, Failure> {
    Ok(Job {
        program: command[0].clone(),
        arguments: command[1..].to_vec(),
        deadline: guard.deadline()?.map_or(0, Moment::as_nanos),
        grace: set.timeouts().stop_grace(),
    })
}

/// Starts the watchdog with the command's variables.
fn start_watchdog(
    Task { set, names, .. }: &Task,
    guard: &impl Held,
    socket: UnixStream,
) -> Result<Pid, Failure> {
    let watchdog = Watchdog { socket: socket.as_raw_fd() };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::empty())).map_err(io::Error::from)?;
    let mut command = watchdog.command()?;
    command.env("LEASE_NAME", names[0].as_str());
    command.env("LEASE_TOKEN", guard.token(&names[0])?.to_string());
    command.env("LEASE_HOLDER", set.owner().as_str());
    command.envs(guard.tick().map(|tick| ("LEASE_TICK", tick_time(tick))));
    for (number, name) in (1..).zip(*names) {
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
