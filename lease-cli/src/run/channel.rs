//! What `lease` and its watchdog tell each other: lines of JSON on a socket pair.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// To the watchdog.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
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
    /// The command has ended with this wait status, and no descendant is left.
    Ended(i32),
}

pub(super) struct Channel(UnixStream);

impl Channel {
    /// Hands each incoming message to `receive` on a new thread, and then `None` at the end.
    pub(super) fn open<T: DeserializeOwned>(
        socket: UnixStream,
        receive: impl Fn(Option<T>) + Send + 'static,
    ) -> std::io::Result<Self> {
        // The peer may be stopped, and neither side may hang on that. A deadline that does not get
        // through only leaves an earlier one in force.
        socket.set_write_timeout(Some(Duration::from_millis(10)))?;
        let lines = BufReader::new(socket.try_clone()?).lines();
        std::thread::Builder::new().spawn(move || {
            let messages =
                lines.map_while(Result::ok).filter_map(|line| serde_json::from_str(&line).ok());
            messages.for_each(|message| receive(Some(message)));
            receive(None);
        })?;
        Ok(Self(socket))
    }

    /// A peer that has gone shows on the receiving side.
    pub(super) fn send(&self, message: &impl Serialize) {
        if let Ok(line) = serde_json::to_string(message) {
            let _ = (&self.0).write_all((line + "\n").as_bytes());
        }
    }
}
