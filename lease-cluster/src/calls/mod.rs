//! Typed calls: to a given member, or to whichever node holds a lease.

mod desk;
mod endpoint;
mod running;
mod switchboard;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::desk::{Calls, Errands, wait_in_queue};
pub use self::endpoint::Endpoint;
pub(crate) use self::running::{Call, Limit, Room, run_to_end};
pub use self::switchboard::{Opening, Switchboard};

/// What can be sent and replied: any owned serde type. It travels as MessagePack with field names.
pub trait Message: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Message for T {}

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
    /// The secrets differ, or the message cannot be written or read. It did not run.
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
    /// If not, the call can safely be made again.
    pub fn may_have_run(&self) -> bool {
        matches!(self, Self::Timeout | Self::InDoubt(_))
    }

    pub(crate) fn panicked() -> Self {
        Self::InDoubt("its handler panicked".to_owned())
    }
}
