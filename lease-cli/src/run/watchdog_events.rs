//! What the watchdog waits for: messages from `lease`, and changes of its own children.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::task::Poll;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use super::channel::{Instruction, Job, ToLease};

/// No more children are reaped at once, so that a flood of orphans cannot put the deadline off.
const MOST_REAPED: usize = 256;

pub(super) enum Event {
    Instruction(Instruction),
    LeaseHasGone,
    /// The wait status of the command, or of an adopted orphan, has changed.
    Status(Pid, libc::c_int),
    NoDescendants,
}

pub(super) struct Events {
    pub(super) channel: ToLease,
    has_lease_gone: bool,
    /// Gets a byte for each CHLD.
    child_signals: UnixStream,
}

impl Events {
    /// Catches CHLD too. While that is ignored, no exit status can be had.
    pub(super) fn new(channel: ToLease) -> io::Result<Self> {
        let (child_signals, write_end) = UnixStream::pair()?;
        child_signals.set_nonblocking(true)?;
        signal_hook::low_level::pipe::register(libc::SIGCHLD, write_end)?;
        Ok(Self { channel, has_lease_gone: false, child_signals })
    }

    /// Waits for the job. There is none if `lease` has not got the lease.
    pub(super) fn job(&mut self) -> Option<Job> {
        loop {
            match self.channel.next_line() {
                Poll::Ready(line) => return serde_json::from_slice(&line?).ok(),
                Poll::Pending => self.sleep(PollTimeout::NONE),
            }
        }
    }

    /// Returns all that has happened. If nothing has, it waits for up to `limit`, and never longer.
    pub(super) fn next(&mut self, limit: Duration) -> Vec<Event> {
        let events = self.collect();
        if !events.is_empty() {
            return events;
        }
        // This rounds down to milliseconds, so the last one before a deadline is spent awake.
        self.sleep(limit.try_into().unwrap_or(PollTimeout::MAX));
        self.collect()
    }

    fn collect(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        while !self.has_lease_gone
            && let Poll::Ready(line) = self.channel.next_line()
        {
            self.has_lease_gone = line.is_none();
            events.extend(match line {
                // A write that has timed out may have left a broken line.
                Some(line) => serde_json::from_slice(&line).ok().map(Event::Instruction),
                None => Some(Event::LeaseHasGone),
            });
        }
        for _ in 0..MOST_REAPED {
            match reap() {
                Ok(Some((child, status))) => events.push(Event::Status(child, status)),
                Ok(None) => break,
                Err(_) => {
                    events.push(Event::NoDescendants);
                    break;
                }
            }
        }
        events
    }

    /// Sleeps until there may be an event. A signal ends that early too.
    fn sleep(&mut self, limit: PollTimeout) {
        let mut sources = vec![PollFd::new(self.child_signals.as_fd(), PollFlags::POLLIN)];
        if !self.has_lease_gone {
            sources.push(PollFd::new(self.channel.socket().as_fd(), PollFlags::POLLIN));
        }
        let _ = poll(&mut sources, limit);
        let _ = self.child_signals.read(&mut [0; 64]);
    }
}

/// Returns a child whose wait status has changed, if one has. It fails if there is no child.
#[allow(unsafe_code, reason = "the safe wrapper loses a child that a real-time signal ended")]
fn reap() -> nix::Result<Option<(Pid, libc::c_int)>> {
    let mut status = 0;
    let options = libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED;
    // SAFETY: the pointer is to a local integer.
    let child = Errno::result(unsafe { libc::waitpid(-1, &mut status, options) })?;
    Ok((child != 0).then_some((Pid::from_raw(child), status)))
}
