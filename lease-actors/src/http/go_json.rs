//! JSON as Go's decoder reads it, and so as Dapr does.
//!
//! Names match in any case, unknown fields are ignored, the last of a repeated field counts, and `null`
//! is as good as nothing. Bad UTF-8 is replaced, and what follows the first value is ignored.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_bytes::ByteBuf;
use serde_json::value::RawValue;

use crate::error::ActorError;

/// Reads the first JSON value in `body`.
pub(crate) fn parse<'a, T: Deserialize<'a> + Default>(body: &'a str) -> Result<T, ActorError> {
    let value = Option::<T>::deserialize(&mut serde_json::Deserializer::from_str(body));
    let invalid = |error| ActorError::Invalid(format!("the body is not valid: {error}"));
    Ok(value.map_err(invalid)?.unwrap_or_default())
}

/// The fields of a JSON object, in their order.
#[derive(Default)]
pub(crate) struct Object<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Object<'a> {
    /// Returns the JSON of a field, even if that is `null`.
    pub(crate) fn raw(&self, name: &str) -> Option<&'a str> {
        self.values(name).next()
    }

    pub(crate) fn get<T: Deserialize<'a>>(&self, name: &str) -> Result<Option<T>, ActorError> {
        let json = self.values(name).find(|json| *json != "null");
        let invalid = |error| ActorError::Invalid(format!("`{name}` is not valid: {error}"));
        json.map(serde_json::from_str).transpose().map_err(invalid)
    }

    /// Returns a string, which is empty if the field is missing.
    pub(crate) fn text(&self, name: &str) -> Result<String, ActorError> {
        let json = self.values(name).find(|json| *json != "null");
        if json.is_some_and(|json| !json.starts_with('"')) {
            return Err(ActorError::Invalid(format!("`{name}` must be a string")));
        }
        // As bytes, a string may hold half of a surrogate pair.
        let bytes: ByteBuf = self.get(name)?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Returns the JSON of each field with this name, the last one first.
    fn values(&self, name: &str) -> impl Iterator<Item = &'a str> {
        let fields = self.0.iter().rev().filter(|(key, _)| key.eq_ignore_ascii_case(name));
        fields.map(|(_, value)| value.get())
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<ByteBuf, _>()? {
            // That also folds the long s and the Kelvin sign, as Go does.
            self.0.push((String::from_utf8_lossy(&key).to_uppercase().to_lowercase(), value));
        }
        Ok(self)
    }
}
