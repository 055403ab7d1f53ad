//! The command's parent. It knows the deadline, and needs nothing from `lease` to enforce it.

use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use leasehold::{Clock, LeaseSet, Moment};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp, setsid};

use super::channel::{End, Instruction, Job, Report, ToLease};
use super::watchdog_events::{Event, Events};
use super::{descendants, signals, stdio};

/// Its name and its whole command line. A kill by pattern that is aimed at `lease` or at the job
/// must leave it to do its work, so this is short, and no word that either is likely to have.
const NAME: &str = "wdog";
/// The variable that holds the descriptor of its end of the channel.
const SOCKET_VARIABLE: &str = "LEASE_WATCHDOG_FD";

/// Timers stand still through a suspend, and the deadline does not.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// A process can fork between being found and being killed, so killing is repeated.
const KILL_AGAIN: Duration = Duration::from_millis(5);

pub(crate) struct Watchdog {
    /// The descriptor of its end of the channel.
    pub(super) socket: RawFd,
}

impl Watchdog {
    pub(super) fn command(&self) -> io::Result<Command> {
        // This path still works after the program's file has been replaced by an upgrade.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let mut command = Command::new(program);
        command.arg0(NAME).env(SOCKET_VARIABLE, self.socket.to_string());
        Ok(command)
    }

    /// Returns the watchdog that this process was started to be, if any.
    pub(crate) fn from_environment() -> Option<Self> {
        std::env::args_os().next().filter(|name| name == NAME)?;
        Some(Self { socket: std::env::var(SOCKET_VARIABLE).ok()?.parse().ok()? })
    }

    pub(crate) fn run(self) -> ExitCode {
        // `lease` sees the channel close without a report, and takes over from there.
        self.try_run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
    }

    fn try_run(self) -> io::Result<()> {
        #[allow(unsafe_code, reason = "an inherited descriptor has only its number")]
        // SAFETY: `lease` left this descriptor open for this process, and nothing else here uses it.
        let socket = unsafe { UnixStream::from_raw_fd(self.socket) };
        fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        // Caught and never read. Ignoring them would be inherited by the command.
        let _caught = signal_hook::iterator::Signals::new(signals::catchable())?;
        let mut events = Events::new(ToLease::new(socket)?)?;
        descendants::adopt_orphans()?;
        #[cfg(target_os = "linux")]
        {
            nix::sys::prctl::set_name(&std::ffi::CString::new(NAME)?)?;
            // This closes `/proc/PID/exe`, by which `killall /usr/bin/lease` would find it.
            nix::sys::prctl::set_dumpable(false)?;
        }

        let Some(job) = events.job() else { return Ok(()) };
        let deadline = Moment::from_nanos(job.deadline);
        let channel = &events.channel;
        let group = getpgrp();
        if Clock::boot().now() >= deadline {
            channel.send(&Report::CutShort);
            channel.send(&Report::Ended(End::now(0)));
            return Ok(());
        }
        let command = match spawn(&job) {
            Ok(command) => command,
            Err(error) => {
                let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                channel.send(&Report::CannotStart { code, why: error.to_string() });
                return Ok(());
            }
        };
        // Out of reach of whatever stops or kills the job's process group.
        setsid()?;
        stdio::leave_pipeline();
        // The caller of `lease` may have blocked it. The command has inherited that mask by now.
        SigSet::from(Signal::SIGCHLD).thread_unblock()?;
        Monitor { events, command, group, end: None, deadline, grace: job.grace }.run();
        Ok(())
    }
}

fn spawn(job: &Job) -> io::Result<Pid> {
    let mut command = Command::new(&job.program);
    command.args(&job.arguments).env_remove(SOCKET_VARIABLE);
    // An enclosing `lease run` may have had more names.
    for number in 1..=LeaseSet::MAX_NAMES {
        command.env_remove(format!("LEASE_NAME_{number}"));
        command.env_remove(format!("LEASE_TOKEN_{number}"));
    }
    command.envs(job.variables.iter().cloned());
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code, reason = "the death signal can only be set between fork and exec")]
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        // The last resort, should `lease` and the watchdog be killed together.
        command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?));
    }
    Ok(Pid::from_raw(command.spawn()?.id() as i32))
}

struct Monitor {
    events: Events,
    command: Pid,
    /// The job's process group, which the terminal signals.
    group: Pid,
    /// Once the command has ended.
    end: Option<End>,
    deadline: Moment,
    grace: Duration,
}

impl Monitor {
    /// Enforces the deadline and passes signals on, until no descendant is left.
    fn run(mut self) {
        let clock = Clock::boot();
        // An end that no heartbeat can put off: the command or `lease` has gone, or the grant has.
        let mut limit = Moment::NEVER;
        let mut has_sent_term = false;
        loop {
            let now = clock.now();
            let kill_at = self.deadline.min(limit);
            let term_at = kill_at - self.grace;
            // If heartbeats have come back since a TERM, the next end gets its own.
            has_sent_term &= now >= term_at;
            let sleep = if now >= kill_at {
                limit = now;
                self.end_all(Signal::SIGKILL);
                KILL_AGAIN
            } else if now >= term_at && !has_sent_term {
                has_sent_term = true;
                self.end_all(Signal::SIGTERM);
                Duration::ZERO
            } else {
                (if has_sent_term { kill_at } else { term_at }) - now
            };
            // Instructions that queued up while this process was held up are all read before it acts.
            for event in self.events.next(sleep.min(LONGEST_SLEEP)) {
                match event {
                    Event::Instruction(Instruction::Deadline(nanos)) => {
                        self.deadline = Moment::from_nanos(nanos)
                    }
                    Event::Instruction(Instruction::Kill) => limit = now,
                    Event::Instruction(Instruction::Signal { number, from_terminal }) => {
                        self.pass_on(number, from_terminal)
                    }
                    Event::Status(child, _) if child != self.command || self.end.is_some() => {}
                    Event::Status(_, status)
                        if libc::WIFSTOPPED(status) || libc::WIFCONTINUED(status) =>
                    {
                        self.events.channel.send(&Report::Suspended(libc::WIFSTOPPED(status)));
                    }
                    Event::Status(_, status) => {
                        self.end = Some(End::now(status));
                        limit = limit.min(clock.now() + self.grace);
                    }
                    Event::LeaseHasGone => limit = limit.min(clock.now() + self.grace),
                    Event::NoDescendants => {
                        if let Some(end) = self.end {
                            self.events.channel.send(&Report::Ended(end));
                        }
                        return;
                    }
                }
            }
        }
    }

    fn end_all(&self, signal: Signal) {
        let mut processes = descendants::find(&[]);
        if self.end.is_none() && !processes.contains(&self.command) {
            processes.push(self.command);
        }
        descendants::signal(processes, signal);
        if self.end.is_none() {
            self.events.channel.send(&Report::CutShort);
        }
    }

    fn pass_on(&self, number: i32, from_terminal: bool) {
        let (Ok(signal), None) = (Signal::try_from(number), self.end) else { return };
        let _ = match getpgid(Some(self.command)) {
            // It has had this one from the terminal already.
            Ok(group) if from_terminal && group == self.group => Ok(()),
            // It has left the group, as GNU `timeout` does. Started directly it would have been in
            // the foreground, so its group is owed what the terminal and the shell send the job.
            Ok(group) if group != self.group && (from_terminal || signal == Signal::SIGCONT) => {
                killpg(group, signal)
            }
            _ => kill(self.command, signal),
        };
    }
}
