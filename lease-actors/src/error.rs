//! The failures of a call on an actor.

use std::error::Error;

use lease_cluster::CallError;
use serde::{Deserialize, Serialize};

/// What an actor's code returns. After an error, none of the turn's writes is kept.
pub type TurnResult<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// Why a call on an actor has no reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum ActorError {
    /// A name, an argument or a schedule is not valid.
    #[error("{0}")]
    Invalid(String),
    /// No live node has registered this type.
    #[error("no node has the actor type {0:?}")]
    UnknownType(String),
    /// The type has no such method.
    #[error("the actor has no method {0:?}")]
    UnknownMethod(String),
    /// The handler returned its method's [error type](crate::ApplicationError), to a caller that does
    /// not know that type or cannot read the value.
    #[error("{message}")]
    Application {
        /// The error's text.
        message: String,
        /// The error, as JSON.
        json: String,
    },
    /// The actor has a reminder with this name, and the request asked not to overwrite it.
    #[error("the reminder {0:?} exists already")]
    ReminderExists(String),
    /// The actor's code returned any other error, panicked, or ran past `turn-timeout`.
    #[error("the actor failed: {0}")]
    Failed(String),
    /// The application behind a sidecar has answered with an error. What it had saved by then stays.
    #[error("the actor failed: {0}")]
    External(String),
    /// A sidecar has refused a write of its application, because it does not have the actor active.
    #[error("the actor is not active on this sidecar: {0}")]
    NotActive(String),
    /// A mailbox or a buffer is full, or the call's turn did not come in time.
    #[error("{0}")]
    Busy(String),
    /// There was no host, or it could not use the state store.
    #[error("{0}")]
    Unavailable(String),
    /// Time ran out, or would have, in a cycle of calls. The turn may yet commit.
    #[error("timeout: {0}")]
    Timeout(String),
    /// The turn may have committed, and then the host, the connection or the state store failed. Or
    /// the turn failed, and a call that it made may have committed.
    #[error("the outcome is unknown: {0}")]
    InDoubt(String),
}

impl ActorError {
    /// Says whether making the call again could apply a write twice.
    ///
    /// If not, nothing has been or will be written by its turn, or by a [`Turn::call`] under it.
    ///
    /// [`Turn::call`]: crate::Turn::call
    pub fn may_have_committed(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::InDoubt(_) | Self::External(_))
    }

    /// Makes the error for a call that did not run, because of `cause`.
    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }

    /// Converts what a handler has returned. If a call in doubt caused it, the doubt is passed on.
    pub(crate) fn from_handler(error: Box<dyn Error + Send + Sync>) -> Self {
        if let Some(inner) = error.downcast_ref::<Self>().filter(|inner| inner.may_have_committed())
        {
            return inner.clone();
        }
        let is_in_doubt = |cause: &(dyn Error + 'static)| {
            cause.downcast_ref().is_some_and(Self::may_have_committed)
                || cause.downcast_ref().is_some_and(CallError::may_have_run)
        };
        let mut causes =
            std::iter::successors(Some(&*error as &dyn Error), |cause| (*cause).source());
        let failure = Self::Failed(error.to_string());
        if causes.any(is_in_doubt) { failure.after_inner_write() } else { failure }
    }

    /// Turns this into the error of a turn that has made a call which may have committed.
    pub(crate) fn after_inner_write(self) -> Self {
        if self.may_have_committed() {
            return self;
        }
        Self::InDoubt(format!("{self}; a call that the turn made may have committed"))
    }

    /// Turns this into the error of a call that cannot have written anything.
    pub(crate) fn without_doubt(self) -> Self {
        match self {
            Self::Timeout(why) | Self::InDoubt(why) => Self::Unavailable(why),
            certain => certain,
        }
    }
}

impl From<CallError> for ActorError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Busy(_) => Self::Busy(error.to_string()),
            CallError::TooLarge(_) => Self::Invalid(error.to_string()),
            CallError::Timeout => Self::Timeout("no reply came within `call-timeout`".to_owned()),
            CallError::InDoubt(why) => Self::InDoubt(why),
            other if other.may_have_run() => Self::InDoubt(other.to_string()),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

const MAX_NAME_BYTES: usize = 512;

/// Checks an id, a key, or the name of a reminder or a timer. PostgreSQL's text cannot hold a NUL.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), ActorError> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains('\0') {
        return Ok(());
    }
    Err(ActorError::Invalid(format!(
        "{what} must be 1 to {MAX_NAME_BYTES} bytes of UTF-8, with no NUL"
    )))
}
