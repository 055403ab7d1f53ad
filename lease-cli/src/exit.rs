//! How the process ends. The numbers above 63 are those of `sysexits.h`.

use std::io;
use std::process::ExitCode;

use leasehold::Error;
use nix::sys::signal::Signal;

use crate::output::say;

const USAGE: u8 = 2;
const DAMAGED: u8 = 65;
const UNREACHABLE: u8 = 69;
const SYSTEM: u8 = 71;
pub(crate) const TAKEN: u8 = 75;
pub(crate) const LOST: u8 = 76;
const CONFIG: u8 = 78;

#[derive(Clone, Copy)]
pub(crate) enum Exit {
    Code(u8),
    /// By Ctrl-C. A shell ends its loop or script only if the child died of the signal itself.
    Interrupted,
}

impl Exit {
    pub(crate) const SUCCESS: Self = Self::Code(0);

    pub(crate) fn by_signal(signal: Signal) -> Self {
        Self::Code(128 + signal as u8)
    }

    pub(crate) fn finish(self) -> ExitCode {
        match self {
            Self::Code(code) => code.into(),
            Self::Interrupted => {
                let _ = signal_hook::low_level::emulate_default_handler(Signal::SIGINT as i32);
                Self::by_signal(Signal::SIGINT).finish()
            }
        }
    }
}

pub(crate) struct Failure {
    code: u8,
    message: Option<String>,
}

impl Failure {
    pub(crate) fn new(code: u8, message: impl Into<String>) -> Self {
        Self { code, message: Some(message.into()) }
    }

    /// Returns a failure that only the exit status tells of.
    pub(crate) fn silent(code: u8) -> Self {
        Self { code, message: None }
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(USAGE, message)
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(CONFIG, message)
    }

    /// Adds to the end of the message.
    pub(crate) fn and(self, more: impl std::fmt::Display) -> Self {
        Self { message: self.message.map(|message| format!("{message}; {more}")), ..self }
    }

    pub(crate) fn report(self) -> Exit {
        if let Some(message) = self.message {
            say(message);
        }
        Exit::Code(self.code)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (code, kind) = match &error {
            Error::InvalidInput(_) => (USAGE, ""),
            Error::Damaged(_) => (DAMAGED, ""),
            Error::Lost(_) => (LOST, ""),
            Error::Unauthenticated(_) => (CONFIG, "not authenticated: "),
            Error::NotPermitted(_) => (CONFIG, "not permitted: "),
            Error::Unsafe(_) => (CONFIG, "unsafe to use: "),
            Error::Full(_) => (UNREACHABLE, "out of space: "),
            Error::NotYet { .. } => (UNREACHABLE, "not ready: "),
            _ if error.is_transient() => (UNREACHABLE, "unreachable: "),
            _ => (CONFIG, ""),
        };
        Self::new(code, format!("{kind}{error}"))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader has what it wanted, as in `lease list | head -1`.
            io::ErrorKind::BrokenPipe => Self::silent(128 + Signal::SIGPIPE as u8),
            _ => Self::new(SYSTEM, error.to_string()),
        }
    }
}
