//! What can go wrong.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// The result of a lease operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. [`Error::is_transient`] says whether trying again can help.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, an owner or a note is outside its limits.
    #[error(transparent)]
    InvalidInput(Detail),
    /// The configuration is wrong.
    #[error(transparent)]
    Config(Detail),
    /// The store could not be reached, or could not answer. The request may have taken effect.
    #[error(transparent)]
    Unavailable(Detail),
    /// No answer came in time. The request may have taken effect.
    #[error(transparent)]
    Timeout(Detail),
    /// The store has no room for new records until its operator makes some. The request may have
    /// taken effect.
    #[error(transparent)]
    Full(Detail),
    /// The store grants nothing for the time being, as after a restart. Nothing was written.
    #[error("{detail}")]
    NotYet {
        /// Why.
        detail: Detail,
        /// How long that will last.
        ready_in: Duration,
    },
    /// The store is set up in a way that could give a lease two holders.
    #[error(transparent)]
    Unsafe(Detail),
    /// The store rejected the credentials, or its own certificate was rejected.
    #[error(transparent)]
    Unauthenticated(Detail),
    /// The store knows the client and does not allow the request.
    #[error(transparent)]
    NotPermitted(Detail),
    /// A record cannot be understood. It is left as it is, and never taken for a free one.
    #[error(transparent)]
    Damaged(Detail),
    /// This kind of lease cannot do that.
    #[error(transparent)]
    Unsupported(Detail),
    /// A token was asked of a lease that is not held.
    #[error("the lease is not held")]
    NotHeld,
    /// The grant ended while work depended on it.
    #[error(transparent)]
    Lost(#[from] LossCause),
    /// The provider has been shut down.
    #[error("the lease provider has been shut down")]
    ShutDown,
}

impl Error {
    /// Says whether the same call may succeed later with nothing changed on this side.
    pub fn is_transient(&self) -> bool {
        self.is_in_doubt() || matches!(self, Self::NotYet { .. })
    }

    /// Says whether the request may have taken effect, or still may.
    pub(crate) fn is_in_doubt(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Timeout(_) | Self::Full(_))
    }

    /// Reports that the record of `name`, which is at `place`, cannot be understood.
    pub fn damaged(
        name: impl AsRef<str>,
        place: impl fmt::Display,
        problem: impl fmt::Display,
    ) -> Self {
        let name = name.as_ref();
        let advice = "delete it with the store's own client";
        Self::Damaged(
            format!("the record of {name:?} in {place} is damaged ({problem}); {advice}").into(),
        )
    }

    /// Adds what the failure means for the caller to the end of the message.
    pub(crate) fn and(mut self, consequence: impl fmt::Display) -> Self {
        if let Self::Unavailable(detail) | Self::Timeout(detail) | Self::Full(detail) = &mut self {
            detail.message = format!("{}; {consequence}", detail.message);
        }
        self
    }
}

/// Why a grant ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum LossCause {
    /// No heartbeat was confirmed before the deadline.
    #[error("the lease expired: no heartbeat was confirmed before its deadline")]
    Expired,
    /// The store no longer has the grant: it was evicted, deleted or forgotten.
    #[error("the lease was evicted, or its record was removed from the store")]
    Removed,
    /// A newer process with the same owner name, and `reclaim = true`, took the lease.
    #[error("the lease was superseded by a newer process with the same owner name")]
    Superseded,
    /// This process released it. Guards report this; a loss callback never does.
    #[error("the lease was released elsewhere in this process")]
    Released,
}

/// The message of an [`Error`], and the backend's own error behind it.
///
/// The message is complete by itself. Make one from a string with `into()`.
#[derive(Clone)]
pub struct Detail {
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Detail {
    /// Returns a message that keeps `source` for callers who want to downcast it.
    pub fn caused_by(
        message: impl Into<String>,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self { message: message.into(), source: Some(Arc::new(source)) }
    }
}

impl From<String> for Detail {
    fn from(message: String) -> Self {
        Self { message, source: None }
    }
}

impl From<&str> for Detail {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.message, f)
    }
}

impl std::error::Error for Detail {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
