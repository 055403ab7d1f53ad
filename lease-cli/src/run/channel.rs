//! What `lease` and its watchdog tell each other: lines of JSON on a socket pair.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::task::Poll;
use std::time::Duration;

use leasehold::Clock;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, Lines};
use tokio::time::timeout;

const SEND_TIMEOUT: Duration = Duration::from_millis(10);

/// The first message to the watchdog. On its command line, this would match a kill by pattern.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) program: OsString,
    pub(super) arguments: Vec<OsString>,
    pub(super) variables: Vec<(String, String)>,
    /// The first [`Instruction::Deadline`].
    pub(super) deadline: u64,
    pub(super) grace: Duration,
}

/// To the watchdog.
#[derive(Serialize, Deserialize)]
pub(super) enum Instruction {
    /// Nanoseconds on the boot clock. It is absolute, so a late message grants no extra time.
    Deadline(u64),
    /// The grant has ended ahead of its deadline.
    Kill,
    Signal {
        number: i32,
        from_terminal: bool,
    },
}

/// From the watchdog.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// The command has stopped, or goes on again.
    Suspended(bool),
    /// The command was signalled because the grant was ending.
    CutShort,
    CannotStart {
        code: u8,
        why: String,
    },
    /// The command has ended, and no descendant is left.
    Ended(End),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct End {
    /// The wait status.
    pub(super) status: i32,
    /// When the watchdog saw it, in nanoseconds on the boot clock.
    pub(super) seen_at: u64,
}

impl End {
    pub(super) fn now(status: i32) -> Self {
        Self { status, seen_at: Clock::boot().now().as_nanos() }
    }
}

fn line_of(message: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(message)? + "\n")
}

/// The end that `lease` has. If the watchdog has gone, that shows only on the receiving side.
pub(super) struct ToWatchdog(Lines<tokio::io::BufReader<tokio::net::UnixStream>>);

impl ToWatchdog {
    /// Sends the whole job, however long the watchdog takes to read.
    pub(super) async fn open(socket: UnixStream, job: &Job) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let mut socket = tokio::net::UnixStream::from_std(socket)?;
        let _ = socket.write_all(line_of(job)?.as_bytes()).await;
        Ok(Self(tokio::io::BufReader::new(socket).lines()))
    }

    /// Sends an instruction, unless the watchdog is stopped and its socket is full. A deadline that
    /// does not get through only leaves an earlier one in force.
    pub(super) async fn send(&mut self, instruction: &Instruction) {
        if let Ok(line) = line_of(instruction) {
            let _ = timeout(SEND_TIMEOUT, self.0.get_mut().write_all(line.as_bytes())).await;
        }
    }

    /// Returns the next report, or `None` if the watchdog has gone. It is cancel safe.
    pub(super) async fn receive(&mut self) -> Option<Report> {
        loop {
            if let Ok(report) = serde_json::from_str(&self.0.next_line().await.ok()??) {
                return Some(report);
            }
        }
    }
}

/// The end that the watchdog has. Nothing here waits, since `lease` may be stopped.
pub(super) struct ToLease {
    reader: BufReader<UnixStream>,
    /// As much of the next line as has come.
    line: Vec<u8>,
}

impl ToLease {
    pub(super) fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { reader: BufReader::new(socket), line: Vec::new() })
    }

    pub(super) fn socket(&self) -> &UnixStream {
        self.reader.get_ref()
    }

    pub(super) fn send(&self, report: &Report) {
        if let Ok(line) = line_of(report) {
            let _ = self.socket().write_all(line.as_bytes());
        }
    }

    /// Returns the next line, or `None` if `lease` has gone. It is pending if no whole line has come.
    pub(super) fn next_line(&mut self) -> Poll<Option<Vec<u8>>> {
        match self.reader.read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            Ok(0) | Err(_) => Poll::Ready(None),
            Ok(_) => Poll::Ready(Some(std::mem::take(&mut self.line))),
        }
    }
}
