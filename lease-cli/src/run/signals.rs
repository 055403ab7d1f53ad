//! The signals that `lease` catches.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use signal_hook::flag::register_usize;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Origin;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::exit::Exit;

const PASSED_ON: [Signal; 10] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
    Signal::SIGTSTP,
    Signal::SIGCONT,
];

#[derive(Clone, Copy)]
pub(super) struct Caught {
    pub(super) signal: Signal,
    /// The terminal sent it, to the whole foreground process group.
    pub(super) from_terminal: bool,
}

impl Caught {
    fn of(origin: Origin) -> Option<Self> {
        let signal = Signal::try_from(origin.signal).ok()?;
        // A hang-up goes to the session's leader alone, which may be this process.
        let from_terminal = origin.process.is_none()
            && matches!(
                signal,
                Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTSTP | Signal::SIGWINCH
            );
        Some(Self { signal, from_terminal })
    }
}

/// Each of these undoes the other.
const JOB_CONTROL: [Signal; 2] = [Signal::SIGTSTP, Signal::SIGCONT];

pub(super) struct Signals {
    /// Its socket gets a byte for each signal. It gives those that wait by their numbers.
    delivery: SignalDelivery<UnixStream, WithOrigin>,
    caught: VecDeque<Caught>,
    /// The number of the one of [`JOB_CONTROL`] that came last.
    last_job_control: Arc<AtomicUsize>,
}

impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        let catchable = catchable();
        let last_job_control = Arc::new(AtomicUsize::new(0));
        for signal in JOB_CONTROL.into_iter().filter(|it| catchable.contains(&(*it as i32))) {
            register_usize(signal as i32, Arc::clone(&last_job_control), signal as usize)?;
        }
        let (read, write) = UnixStream::pair()?;
        let write = write.into_std()?;
        let delivery = SignalDelivery::with_pipe(read, write, WithOrigin::default(), catchable)?;
        Ok(Self { delivery, caught: VecDeque::new(), last_job_control })
    }

    /// Returns the next signal. Any poll after its handler has run finds it.
    pub(super) async fn next(&mut self) -> Caught {
        poll_fn(|context| self.poll_next(context)).await
    }

    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Caught> {
        loop {
            self.caught.extend(self.delivery.pending().filter_map(Caught::of));
            while let Some(caught) = self.caught.pop_front() {
                if !self.is_undone(caught.signal) {
                    return Poll::Ready(caught);
                }
            }
            let _ = ready!(pin!(self.delivery.get_read_mut().read_u8()).poll(context));
        }
    }

    /// Says whether a later signal has undone this one. The kernel drops such a signal too.
    fn is_undone(&self, signal: Signal) -> bool {
        JOB_CONTROL.contains(&signal) && self.last_job_control.load(SeqCst) != signal as usize
    }

    /// Says whether Ctrl-C was pressed. The command's end may be reported a moment ahead of it.
    pub(super) async fn has_interrupt(&mut self) -> bool {
        let next = tokio::time::timeout(Duration::from_millis(250), self.next()).await;
        matches!(next, Ok(Caught { signal: Signal::SIGINT, from_terminal: true }))
    }

    /// Waits for a signal that ends `lease` while there is no command.
    ///
    /// USR1 and USR2 ask a running command for something, such as to reopen its logs, and are dropped.
    pub(super) async fn request_to_end(&mut self) -> Exit {
        loop {
            match self.next().await {
                Caught { signal: Signal::SIGWINCH | Signal::SIGCONT, .. } => {}
                Caught { signal: Signal::SIGUSR1 | Signal::SIGUSR2, .. } => {}
                Caught { signal: Signal::SIGTSTP, .. } => suspend(),
                Caught { signal: Signal::SIGINT, from_terminal: true } => return Exit::Interrupted,
                Caught { signal, .. } => return Exit::by_signal(signal),
            }
        }
    }
}

/// Returns those of the signals that this process was not started to ignore. An ignored one must
/// stay so, because that is how `nohup` and `&` reach the command.
pub(super) fn catchable() -> Vec<i32> {
    PASSED_ON
        .into_iter()
        .map(|signal| signal as i32)
        .filter(|signal| !is_ignored(*signal))
        .collect()
}

#[allow(unsafe_code, reason = "there is no safe way to read a signal's action")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid action, and with a null new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Stops this process as Ctrl-Z does, so that the shell shows the job as stopped.
#[allow(unsafe_code, reason = "there is no safe way to set a handler aside")]
pub(super) fn suspend() {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs no code, and the second call restores exactly what was there.
    unsafe {
        if let Ok(handler) = sigaction(Signal::SIGTSTP, &default) {
            let _ = raise(Signal::SIGTSTP);
            let _ = sigaction(Signal::SIGTSTP, &handler);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn of_a_stop_and_a_continue_that_wait_together_only_the_later_counts() {
        let mut signals = Signals::catch().unwrap();
        for [first, second] in [JOB_CONTROL, [Signal::SIGCONT, Signal::SIGTSTP]] {
            raise(first).unwrap();
            raise(second).unwrap();
            let caught = std::iter::from_fn(|| signals.next().now_or_never());
            assert_eq!(caught.map(|it| it.signal).collect::<Vec<_>>(), [second]);
        }
    }
}
