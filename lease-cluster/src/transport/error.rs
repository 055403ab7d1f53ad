//! The failures of a call.

/// Why a call has no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// Too many calls are waiting or running. It did not run.
    #[error("the call did not run: {0}")]
    Busy(String),
    /// No host took it in time. It did not run.
    #[error("the call did not run: {0}")]
    NoHost(String),
    /// The message is over `max-message-size`. It did not run.
    #[error("the call did not run: {0}")]
    TooLarge(String),
    /// The secrets or the releases differ, or the message cannot be written or read. It did not run.
    #[error("the call did not run: {0}")]
    Refused(String),
    /// It was sent, and time ran out. It is never sent again.
    #[error("the call may or may not have run: no reply came within `call-timeout`")]
    Timeout,
    /// It was sent, and its host or the connection failed. It is never sent again.
    #[error("the call may or may not have run: {0}")]
    InDoubt(String),
}

impl CallError {
    /// Says whether the handler may have run. If not, the call can safely be made again.
    pub fn may_have_run(&self) -> bool {
        matches!(self, Self::Timeout | Self::InDoubt(_))
    }

    /// Returns the cause alone, without whether the call ran.
    pub(crate) fn reason(&self) -> &str {
        use CallError::*;
        match self {
            Busy(why) | NoHost(why) | TooLarge(why) | Refused(why) | InDoubt(why) => why,
            Timeout => "time ran out",
        }
    }

    pub(crate) fn panicked() -> Self {
        Self::InDoubt("its handler panicked".to_owned())
    }
}
