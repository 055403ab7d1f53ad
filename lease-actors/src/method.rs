//! The typed name of a method, and the JSON of its argument and reply.

use std::any::TypeId;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::application_error::NoError;
use crate::error::ActorError;

/// A method of an actor type, with an argument `A` and a reply `R`. Hosts and callers share it.
///
/// Both travel as JSON. `()` is an empty body, and a method that takes `()` ignores any other.
///
/// `E` is an optional [error type](crate::ApplicationError) of your own, which the caller gets.
#[derive(Debug)]
pub struct Method<A, R, E = NoError> {
    pub(crate) actor_type: &'static str,
    pub(crate) name: &'static str,
    types: PhantomData<fn(A) -> Result<R, E>>,
}

impl<A, R, E> Method<A, R, E> {
    /// Names a method. The two names are also those in the HTTP API's routes.
    pub const fn new(actor_type: &'static str, name: &'static str) -> Self {
        Self { actor_type, name, types: PhantomData }
    }
}

impl<A, R, E> Clone for Method<A, R, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R, E> Copy for Method<A, R, E> {}

fn is_unit<T: 'static>() -> bool {
    TypeId::of::<T>() == TypeId::of::<()>()
}

pub(crate) fn to_json(value: &(impl Serialize + ?Sized)) -> Result<String, ActorError> {
    serde_json::to_string(value)
        .map_err(|error| ActorError::Invalid(format!("cannot write JSON: {error}")))
}

pub(crate) fn encode<T: Serialize + 'static>(value: &T) -> Result<String, ActorError> {
    if is_unit::<T>() { Ok(String::new()) } else { to_json(value) }
}

pub(crate) fn decode<T: DeserializeOwned + 'static>(body: &[u8]) -> serde_json::Result<T> {
    if body.is_empty() || is_unit::<T>() {
        T::deserialize(serde_json::Value::Null)
    } else {
        serde_json::from_slice(body)
    }
}
