//! The side of `lease` while the command runs.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use leasehold::{LeaseName, LeaseSet, Moment};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use super::channel::{Instruction, Job, Report, ToWatchdog};
use super::held::Held;
use super::idle_watchdog::IdleWatchdog;
use super::signals::{Caught, Signals, suspend};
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
    watchdog: IdleWatchdog,
    signals: &mut Signals,
) -> Result<Outcome, Failure> {
    let watchdog = watchdog.or_restart()?;
    let watchdog_pid = watchdog.pid();
    let IdleWatchdog { socket, inherited, .. } = watchdog;
    let job = job(task, guard)?;
    let mut deadline = job.deadline;
    let mut channel = ToWatchdog::open(socket, &job).await?;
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
            channel.send(&Instruction::Deadline(deadline)).await;
        }
        tokio::select! {
            biased;
            _ = guard.lost(), if !is_lost => {
                is_lost = true;
                channel.send(&Instruction::Kill).await;
                descendants::signal([watchdog_pid], Signal::SIGCONT);
            }
            Caught { signal, from_terminal } = signals.next() => {
                channel.send(&Instruction::Signal { number: signal as i32, from_terminal }).await;
                was_asked_to_end |= matches!(signal, Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTERM);
                was_interrupted |= signal == Signal::SIGINT && from_terminal;
                if matches!(signal, Signal::SIGTSTP | Signal::SIGCONT) {
                    is_asked_to_suspend = signal == Signal::SIGTSTP;
                }
            }
            report = channel.receive() => match report {
                Some(Report::Suspended(suspended)) => is_suspended = suspended,
                Some(Report::CutShort) => is_cut_short = true,
                Some(Report::CannotStart { code, why }) => {
                    let program = printable(task.command[0].to_string_lossy());
                    say(format_args!("cannot run {program}: {why}"));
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
        tokio::task::spawn_blocking(move || waitpid(watchdog_pid, None));
    }
    Ok(Outcome { exit, ending, was_asked_to_end })
}

/// Returns the exit status as a shell reports it.
fn shell_status(status: ExitStatus) -> u8 {
    let by_signal = status.signal().map(|number| 128 + number);
    status.code().or(by_signal).unwrap_or(1) as u8
}

fn job(task: &Task, guard: &impl Held) -> Result<Job, Failure> {
    Ok(Job {
        program: task.command[0].clone(),
        arguments: task.command[1..].to_vec(),
        variables: variables(task, guard)?,
        deadline: guard.deadline()?.map_or(0, Moment::as_nanos),
        grace: task.set.timeouts().stop_grace(),
    })
}

/// Returns the variables that tell the command of its leases.
fn variables(task: &Task, guard: &impl Held) -> Result<Vec<(String, String)>, Failure> {
    let first = &task.names[0];
    let mut variables = vec![
        ("LEASE_NAME".to_owned(), first.to_string()),
        ("LEASE_TOKEN".to_owned(), guard.token(first)?.to_string()),
        ("LEASE_HOLDER".to_owned(), task.set.owner().to_string()),
    ];
    variables.extend(guard.tick().map(|tick| ("LEASE_TICK".to_owned(), tick_time(tick))));
    for (number, name) in (1..).zip(task.names) {
        variables.push((format!("LEASE_NAME_{number}"), name.to_string()));
        variables.push((format!("LEASE_TOKEN_{number}"), guard.token(name)?.to_string()));
    }
    Ok(variables)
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
