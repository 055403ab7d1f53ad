//! The side of `lease` while the command runs.

use std::ffi::OsString;
use std::io::{self, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use leasehold::{LeaseGuard, Moment};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, dup2_stdin, dup2_stdout};
use tokio::sync::mpsc;

use super::channel::{Channel, Job, Order, Report};
use super::signals::{Caught, Signals, suspend};
use super::{Watchdog, descendants};
use crate::exit::{Exit, Failure, LOST};
use crate::output::{printable, say};

pub(super) struct Outcome {
    pub(super) exit: Exit,
    /// `lease` itself was sent INT, QUIT or TERM.
    pub(super) was_asked_to_end: bool,
}

/// Runs the command. When this returns, in any way, no descendant of it is left.
pub(super) async fn supervise(
    guard: &LeaseGuard,
    command: &[OsString],
    signals: &mut Signals,
) -> Result<Outcome, Failure> {
    // A shell that ran `exec lease` may have left children of its own, which are not the command's.
    let strangers = descendants::find(&[]);
    descendants::adopt_orphans().map_err(io::Error::from)?;
    let (sender, mut reports) = mpsc::unbounded_channel();
    let (ours, theirs) = UnixStream::pair()?;
    let watchdog = start_watchdog(guard, theirs)?;
    let job = job(guard, command)?;
    job.send(&ours)?;
    let mut deadline = job.deadline;
    let channel = Channel::open(BufReader::new(ours), move |report| drop(sender.send(report)))?;
    leave_pipeline();

    let (mut was_asked_to_end, mut was_interrupted) = (false, false);
    let (mut is_lost, mut is_cut_short) = (false, false);
    let (mut is_asked_to_suspend, mut is_suspended) = (false, false);
    let exit = loop {
        let renewed = guard.renewed();
        if let Ok(Some(moved)) = guard.deadline() {
            deadline = moved.as_nanos();
            channel.send(&Order::Deadline(deadline));
        }
        tokio::select! {
            biased;
            _ = guard.lost(), if !is_lost => {
                is_lost = true;
                channel.send(&Order::Kill);
                descendants::signal([watchdog], Signal::SIGCONT);
            }
            Caught { signal, from_terminal } = signals.next() => {
                channel.send(&Order::Signal { number: signal as i32, from_terminal });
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
                    if status.signal() == Some(Signal::SIGINT as i32) && (was_interrupted || signals.has_interrupt().await) {
                        was_asked_to_end = true;
                        break Exit::Interrupted;
                    }
                    break Exit::Code(status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8);
                }
                None => {
                    kill_orphans(&strangers).await;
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

fn job(guard: &LeaseGuard, command: &[OsString]) -> Result<Job, Failure> {
    Ok(Job {
        program: command[0].clone(),
        arguments: command[1..].to_vec(),
        deadline: guard.deadline()?.map_or(0, Moment::as_nanos),
        grace: guard.settings().timeouts.stop_grace(),
    })
}

fn start_watchdog(guard: &LeaseGuard, socket: UnixStream) -> Result<Pid, Failure> {
    let settings = guard.settings();
    let watchdog = Watchdog { socket: socket.as_raw_fd() };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::empty())).map_err(io::Error::from)?;
    let child = watchdog
        .command()?
        .env("LEASE_NAME", settings.name.as_str())
        .env("LEASE_TOKEN", guard.token()?.to_string())
        .env("LEASE_HOLDER", settings.owner.as_str())
        .spawn()?;
    Ok(Pid::from_raw(child.id() as i32))
}

/// Leaves standard input and output to the command, so that a pipe ends when the command closes it.
pub(super) fn leave_pipeline() {
    if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        let _ = dup2_stdin(&null).and(dup2_stdout(&null));
    }
}

/// With the watchdog dead, its descendants have become this process's.
async fn kill_orphans(strangers: &[Pid]) {
    loop {
        let orphans = descendants::find(strangers);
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
