//! What `lease` and its watchdog tell each other: lines of JSON on a socket pair.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use leasehold::Clock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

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

impl Job {
    /// Sends all of it, however long the watchdog takes to read. One that has gone shows on the
    /// receiving side.
    pub(super) fn send(&self, mut socket: &UnixStream) -> io::Result<()> {
        let line = serde_json::to_string(self)? + "\n";
        let _ = socket.write_all(line.as_bytes());
        Ok(())
    }

    pub(super) fn receive(socket: &mut BufReader<UnixStream>) -> io::Result<Self> {
        let mut line = String::new();
        socket.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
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

pub(super) struct Channel(UnixStream);

impl Channel {
    /// Hands each incoming message to `receive` on a new thread, and then `None` at the end.
    pub(super) fn open<T: DeserializeOwned>(
        reader: BufReader<UnixStream>,
        receive: impl Fn(Option<T>) + Send + 'static,
    ) -> io::Result<Self> {
        let socket = reader.get_ref().try_clone()?;
        // The peer may be stopped, and neither side may hang on that. A deadline that does not get
        // through only leaves an earlier one in force.
        socket.set_write_timeout(Some(Duration::from_millis(10)))?;
        let lines = reader.lines();
        std::thread::Builder::new().spawn(move || {
            let messages =
                lines.map_while(Result::ok).filter_map(|line| serde_json::from_str(&line).ok());
            messages.for_each(|message| receive(Some(message)));
            receive(None);
        })?;
        Ok(Self(socket))
    }

    /// Sends a message. A peer that has gone shows on the receiving side.
    pub(super) fn send(&self, message: &impl Serialize) {
        if let Ok(line) = serde_json::to_string(message) {
            let _ = (&self.0).write_all((line + "\n").as_bytes());
        }
    }
}
