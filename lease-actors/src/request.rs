//! What a client sends to an actor's host.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::method::decode;
use crate::{ActorError, Schedule};

/// A turn of some actor, anywhere in the cluster.
pub(crate) type TurnId = u64;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    #[serde(rename = "type")]
    pub(crate) actor_type: Cow<'static, str>,
    #[serde(rename = "op")]
    pub(crate) operation: Operation,
    /// The turns that are waiting for this call, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) chain: Vec<TurnId>,
}

/// Each is one turn. Values and data are JSON.
#[derive(Serialize, Deserialize)]
pub(crate) enum Operation {
    Invoke(Cow<'static, str>, String),
    Read(String),
    ReadReminder(String),
    Edit(Vec<Edit>),
}

/// `None` deletes.
#[derive(Serialize, Deserialize)]
pub(crate) enum Edit {
    Value { key: String, value: Option<String> },
    Reminder { name: String, set: Option<(Schedule, String)> },
    Timer { name: String, set: Option<(Schedule, Callback)> },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Callback {
    pub(crate) method: String,
    pub(crate) argument: String,
}

pub(crate) type Reply = Result<Success, ActorError>;

/// The reply of a turn that has ended well.
#[derive(Serialize, Deserialize)]
pub(crate) struct Success {
    /// JSON. A read that finds nothing gives an empty text.
    pub(crate) body: String,
    /// Whether the turn, or a call under it, may have written something.
    pub(crate) may_have_committed: bool,
}

impl Success {
    /// Reads the body.
    pub(crate) fn decode<T: DeserializeOwned + 'static>(&self) -> Result<T, ActorError> {
        decode(&self.body).map_err(|error| {
            let why = format!("the reply is not of the expected type: {error}");
            if self.may_have_committed {
                ActorError::InDoubt(why)
            } else {
                ActorError::Invalid(why)
            }
        })
    }
}
