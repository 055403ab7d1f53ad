//! What a client sends to an actor's host, and what comes back.
//!
//! Every part has named fields, and unknown ones are ignored, so a later release can add some.

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::error::ActorError;
use crate::method::decode;
use crate::reminder::FailurePolicy;
use crate::schedule::Schedule;
use crate::trace::TraceId;

/// The id of a turn of some actor, anywhere in the cluster.
pub(crate) type TurnId = u64;

/// HTTP headers, each with its name and its value.
pub(crate) type Headers = Vec<(String, ByteBuf)>;

/// The header with the time at which a value that has been read expires.
pub(crate) const EXPIRY_HEADER: &str = "metadata.ttlexpiretime";

const REENTRANCY_HEADER: &str = "dapr-reentrancy-id";

/// Dapr's SDK for .NET reports an exception as a success with this header.
const ERROR_HEADER: &str = "x-daprerrorresponseheader";

fn header<'a>(headers: &'a Headers, name: &str) -> Option<&'a [u8]> {
    headers.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, value)| &***value)
}

/// Checks that a reply is not an exception in disguise, for a caller that is not given the headers.
pub(crate) fn check_for_exception(headers: &Headers) -> Result<(), ActorError> {
    match header(headers, ERROR_HEADER) {
        Some(_) => Err(ActorError::External("it has reported an exception".to_owned())),
        None => Ok(()),
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    #[serde(rename = "type")]
    pub(crate) actor_type: Cow<'static, str>,
    #[serde(rename = "op")]
    pub(crate) operation: Operation,
    /// The turns that are waiting for this call, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) chain: Vec<TurnId>,
    #[serde(default = "TraceId::random")]
    pub(crate) trace: TraceId,
}

impl Request {
    /// Creates a request that no turn is waiting for.
    pub(crate) fn new(actor_type: &str, operation: Operation, trace: TraceId) -> Self {
        Self { actor_type: actor_type.to_owned().into(), operation, chain: Vec::new(), trace }
    }
}

/// Where a call comes from.
#[derive(Clone)]
pub(crate) struct Caller {
    /// The turns that are waiting for the call, outermost first.
    pub(crate) chain: Vec<TurnId>,
    /// What the calls of one chain have in common, if that passes through applications.
    pub(crate) reentrancy_id: Option<Arc<[u8]>>,
    pub(crate) trace: TraceId,
}

impl Caller {
    /// Returns a caller that is no turn, and starts a trace of its own.
    pub(crate) fn outside() -> Self {
        Self { chain: Vec::new(), reentrancy_id: None, trace: TraceId::random() }
    }

    /// Says whether the call may have been made by a turn.
    pub(crate) fn may_be_nested(&self) -> bool {
        !self.chain.is_empty() || self.reentrancy_id.is_some()
    }
}

/// What one turn does.
#[derive(Serialize, Deserialize)]
pub(crate) enum Operation {
    Invoke(Invocation),
    Read {
        key: String,
    },
    ReadReminder {
        name: String,
    },
    ListKeys {},
    ListReminders {},
    Edit {
        edits: Vec<Edit>,
    },
    /// A write of the application in which the actor runs. It never leaves its sidecar.
    Save {
        edits: Vec<Edit>,
    },
    /// Finishes a deletion that had to leave the actor's row.
    DeleteIfEmpty {},
}

impl Operation {
    pub(crate) fn is_read(&self) -> bool {
        match self {
            Self::Read { .. } | Self::ReadReminder { .. } => true,
            Self::ListKeys {} | Self::ListReminders {} => true,
            Self::Invoke(_) | Self::Edit { .. } | Self::Save { .. } => false,
            Self::DeleteIfEmpty {} => false,
        }
    }
}

/// A call of a method.
#[derive(Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub(crate) method: Cow<'static, str>,
    #[serde(with = "serde_bytes")]
    pub(crate) argument: Vec<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) http: Option<Box<HttpParts>>,
}

impl Invocation {
    pub(crate) fn reentrancy_id(&self) -> Option<&[u8]> {
        header(&self.http.as_ref()?.headers, REENTRANCY_HEADER).filter(|id| !id.is_empty())
    }

    /// Returns the id of the call's chain, and gives the call one if it starts the chain.
    pub(crate) fn join_chain(&mut self) -> Arc<[u8]> {
        if let Some(id) = self.reentrancy_id() {
            return id.into();
        }
        let id = TraceId::random().to_string().into_bytes();
        let headers = &mut self.http.get_or_insert_default().headers;
        headers.retain(|(name, _)| !name.eq_ignore_ascii_case(REENTRANCY_HEADER));
        headers.push((REENTRANCY_HEADER.to_owned(), ByteBuf::from(id.clone())));
        id.into()
    }
}

/// What a call over HTTP or gRPC has besides its body.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HttpParts {
    pub(crate) query: Option<String>,
    pub(crate) headers: Headers,
}

/// One change to an actor. `None` deletes.
#[derive(Serialize, Deserialize)]
pub(crate) enum Edit {
    Value {
        key: String,
        value: Option<Data>,
        /// After how many seconds the value expires.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ttl: Option<u64>,
    },
    Reminder {
        name: String,
        set: Option<NewReminder>,
    },
    Timer {
        name: String,
        set: Option<NewTimer>,
    },
    DeleteActor {},
}

impl Edit {
    pub(crate) fn is_of_a_value(&self) -> bool {
        matches!(self, Self::Value { .. })
    }

    pub(crate) fn sets_a_timer(&self) -> bool {
        matches!(self, Self::Timer { set: Some(_), .. })
    }
}

/// What a caller gives to be kept.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Data {
    Json(String),
    /// gRPC carries any bytes.
    Bytes {
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
}

impl Data {
    /// Returns the JSON text, or the bytes if they are not JSON.
    pub(crate) fn try_into_json(self) -> Result<String, Vec<u8>> {
        match self {
            Self::Json(json) => Ok(json),
            Self::Bytes { bytes } => {
                let text = String::from_utf8(bytes).map_err(|error| error.into_bytes())?;
                let is_json = serde_json::from_str::<IgnoredAny>(&text).is_ok();
                if is_json { Ok(text) } else { Err(text.into_bytes()) }
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NewReminder {
    pub(crate) schedule: Schedule,
    pub(crate) data: Data,
    /// It is refused if the actor has a reminder with this name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) must_be_new: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) failure_policy: Option<FailurePolicy>,
}

impl NewReminder {
    pub(crate) fn new(schedule: Schedule, json: String) -> Self {
        Self { schedule, data: Data::Json(json), must_be_new: false, failure_policy: None }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NewTimer {
    pub(crate) schedule: Schedule,
    /// The method that each run calls.
    pub(crate) method: String,
    /// It is empty if there is none.
    pub(crate) argument: Data,
}

pub(crate) type Reply = Result<Success, ActorError>;

/// What an actor's code answers.
#[derive(Default)]
pub(crate) struct Response {
    pub(crate) body: Vec<u8>,
    pub(crate) headers: Headers,
}

impl From<String> for Response {
    fn from(json: String) -> Self {
        Self { body: json.into_bytes(), headers: Headers::new() }
    }
}

/// The reply of a turn that has ended well.
#[derive(Serialize, Deserialize)]
pub(crate) struct Success {
    /// It is empty after a read that has found nothing.
    #[serde(with = "serde_bytes")]
    pub(crate) body: Vec<u8>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) headers: Headers,
    /// Whether the turn, or a call under it, may have written something.
    pub(crate) may_have_committed: bool,
}

impl Success {
    /// Creates the reply of a turn that has changed nothing.
    pub(crate) fn read_only(Response { body, headers }: Response) -> Self {
        Self { body, headers, may_have_committed: false }
    }

    /// Creates the reply of a turn that has changed its actor.
    pub(crate) fn committed(Response { body, headers }: Response) -> Self {
        Self { body, headers, may_have_committed: true }
    }

    /// Reads the body as JSON.
    pub(crate) fn decode<T: DeserializeOwned + 'static>(&self) -> Result<T, ActorError> {
        check_for_exception(&self.headers)?;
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Passes `sent` through MessagePack into a `T`, and back. Bytes are shown as lists of numbers.
    fn round_trip<T: Serialize + DeserializeOwned>(sent: &Value) -> Value {
        let read: T = rmp_serde::from_slice(&rmp_serde::to_vec_named(sent).unwrap()).unwrap();
        let again: T = rmp_serde::from_slice(&rmp_serde::to_vec_named(&read).unwrap()).unwrap();
        serde_json::to_value(again).unwrap()
    }

    /// Adds a field to each struct. The names of enum variants are the ones in capitals.
    fn from_a_later_release(mut value: Value) -> Value {
        match &mut value {
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| *field = from_a_later_release(field.take()));
                if !fields.keys().any(|key| key.starts_with(char::is_uppercase)) {
                    fields.insert("later".to_owned(), json!([1]));
                }
            }
            Value::Array(items) => {
                items.iter_mut().for_each(|item| *item = from_a_later_release(item.take()));
            }
            _ => {}
        }
        value
    }

    #[test]
    fn requests_are_pinned_and_open_with_fields_from_a_later_release() {
        let schedule = json!({"dueTime": "1s", "period": "2s", "ttl": "9s"});
        let timer = json!({"schedule": schedule, "method": "add", "argument": "1"});
        let edits = json!([
            {"Value": {"key": "k", "value": null}},
            {"Value": {"key": "k", "value": "1"}},
            {"Value": {"key": "k", "value": {"bytes": [255]}, "ttl": 9}},
            {"Reminder": {"name": "r", "set": {"schedule": schedule, "data": "1"}}},
            {"Timer": {"name": "t", "set": timer}},
            {"DeleteActor": {}},
        ]);
        for operation in [
            json!({"Invoke": {"method": "add", "argument": b"1"}}),
            json!({"Read": {"key": "k"}}),
            json!({"ReadReminder": {"name": "r"}}),
            json!({"ListKeys": {}}),
            json!({"ListReminders": {}}),
            json!({"Edit": {"edits": edits}}),
            json!({"DeleteIfEmpty": {}}),
        ] {
            let pinned = json!({"type": "cart", "op": operation, "chain": [7], "trace": [1, 2]});
            assert_eq!(round_trip::<Request>(&from_a_later_release(pinned.clone())), pinned);
        }
    }

    #[test]
    fn replies_are_pinned_and_open_with_fields_from_a_later_release() {
        let success = json!({"Ok": {"body": b"1", "may_have_committed": true}});
        assert_eq!(round_trip::<Reply>(&from_a_later_release(success.clone())), success);
        let own = json!({"Err": {"Application": {"message": "why", "json": "1"}}});
        assert_eq!(round_trip::<Reply>(&from_a_later_release(own.clone())), own);
        let kinds = "Invalid UnknownType UnknownMethod Failed Busy Unavailable Timeout InDoubt";
        for kind in kinds.split(' ') {
            let failure = json!({"Err": {kind: "why"}});
            assert_eq!(round_trip::<Reply>(&failure), failure);
        }
    }
}
