//! What a client sends to an actor's host.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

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

/// A read that finds nothing gives an empty text.
pub(crate) type Reply = Result<String, ActorError>;
