//! A watchdog that has no job yet. Its program loads while the lease is being taken.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Child;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::Pid;

use super::descendants;
use super::watchdog::Watchdog;

/// If this is dropped, the watchdog sees its channel close, and ends.
pub(super) struct IdleWatchdog {
    process: Child,
    pub(super) socket: UnixStream,
    /// A shell that ran `exec lease` may have left children of its own, which are not the command's.
    pub(super) inherited: Vec<Pid>,
}

impl IdleWatchdog {
    pub(super) fn start() -> io::Result<Self> {
        let inherited = descendants::find(&[]);
        // Before Linux 4.11, that holds only for the children that are started afterwards.
        descendants::adopt_orphans()?;
        let (socket, theirs) = UnixStream::pair()?;
        fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty()))?;
        let process = Watchdog { socket: theirs.as_raw_fd() }.command()?.spawn()?;
        Ok(Self { process, socket, inherited })
    }

    /// Returns this one, or a new one if it was killed during the wait.
    pub(super) fn or_restart(mut self) -> io::Result<Self> {
        match self.process.try_wait() {
            Ok(None) => Ok(self),
            Ok(Some(_)) | Err(_) => Self::start(),
        }
    }

    pub(super) fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id() as i32)
    }
}
