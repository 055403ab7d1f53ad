use lease_cluster::CallError;
use serde::{Deserialize, Serialize};

/// What an actor's code returns. After an error, none of the turn's writes is kept.
pub type TurnResult<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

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
    /// The actor's code returned an error, or panicked.
    #[error("the actor failed: {0}")]
    Failed(String),
    /// A mailbox or a buffer is full.
    #[error("{0}")]
    Busy(String),
    /// There was no host, or it could not use the state store.
    #[error("{0}")]
    Unavailable(String),
    /// Time ran out, or would have, in a cycle of calls. The turn may yet commit.
    #[error("timeout: {0}")]
    Timeout(String),
    /// The host, the connection or the state store failed. The turn may have committed.
    #[error("the outcome is unknown: {0}")]
    InDoubt(String),
}

impl ActorError {
    /// If not, the turn has written nothing and never will.
    pub fn may_have_committed(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::InDoubt(_))
    }

    /// A timeout further down a chain of calls stays one. No other kind would be true of this turn.
    pub(crate) fn of_handler(error: Box<dyn std::error::Error + Send + Sync>) -> Self {
        match error.downcast_ref() {
            Some(timeout @ Self::Timeout(_)) => timeout.clone(),
            _ => Self::Failed(error.to_string()),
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

const LONGEST_NAME: usize = 512;

/// For an id, a key, and the name of a reminder or a timer. PostgreSQL's text cannot hold a NUL.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), ActorError> {
    if (1..=LONGEST_NAME).contains(&name.len()) && !name.contains('\0') {
        return Ok(());
    }
    Err(ActorError::Invalid(format!(
        "{what} must be 1 to {LONGEST_NAME} bytes of UTF-8, with no NUL"
    )))
}
