//! The replies to reads. They run none of the actor's code.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_bytes::ByteBuf;

use super::activation::Activation;
use super::cell::ActorCell;
use crate::clock::Clock;
use crate::error::ActorError;
use crate::method::to_json;
use crate::request::{EXPIRY_HEADER, Operation, Response};

impl ActorCell {
    /// Answers `read` from what the loaded actor has committed.
    pub(super) fn answer(&self, read: &Operation) -> Result<Response, ActorError> {
        let clock = self.shard.services().clock;
        let mut state = self.state.lock();
        let actor = state.activation()?;
        match read {
            Operation::Read { key } => Ok(value(actor, key, clock)),
            Operation::ReadReminder { name } => reminder_json(actor, name).map(Response::from),
            Operation::ListKeys {} => keys_json(actor, clock).map(Response::from),
            Operation::ListReminders {} => reminders_json(actor).map(Response::from),
            _ => unreachable!("it is called only for reads"),
        }
    }
}

fn value(actor: &Activation, key: &str, clock: Clock) -> Response {
    let Some(value) = actor.values.get(key).filter(|value| !value.has_expired(clock)) else {
        return Response::default();
    };
    let expires = value.expires().and_then(|millis| Timestamp::from_second(millis / 1000).ok());
    let header = expires.map(|time| (EXPIRY_HEADER.to_owned(), ByteBuf::from(time.to_string())));
    Response { body: value.bytes().into_owned(), headers: Vec::from_iter(header) }
}

fn keys_json(actor: &Activation, clock: Clock) -> Result<String, ActorError> {
    let live = actor.values.iter().filter(|(_, value)| !value.has_expired(clock));
    to_json(&Vec::from_iter(live.map(|(key, _)| key)))
}

fn reminder_json(actor: &Activation, name: &str) -> Result<String, ActorError> {
    match actor.unreadable.get(name) {
        Some(error) => Err(error.clone()),
        None => to_json(&actor.reminders.get(name)),
    }
}

fn reminders_json(actor: &Activation) -> Result<String, ActorError> {
    let readable = actor.reminders.iter().map(|(name, reminder)| (name, Ok(reminder)));
    let unreadable = actor.unreadable.iter().map(|(name, error)| (name, Err(error)));
    to_json(&BTreeMap::from_iter(readable.chain(unreadable)))
}
