//! Finds out which keys a serde struct has.
//!
//! Serde has no reflection, but a derived `Deserialize` names its fields when it asks for a struct.
//! So this offers a type one field after another, and stops it as soon as it has asked.

use std::cell::Cell;
use std::iter::once;

use serde::de::value::{Error, MapDeserializer};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

/// The name under which a `Duration` asks for a struct. In a block it is one value.
pub(super) const DURATION: &str = "Duration";

/// A field of a struct that is read from a block.
pub(super) enum Field {
    Key(&'static str),
    /// A struct inside it, whose keys stand in the same block.
    Struct {
        name: &'static str,
        fields: Vec<Field>,
    },
}

impl Field {
    /// Returns the fields of `T`.
    pub(super) fn all_of<T: DeserializeOwned>() -> Vec<Self> {
        fields_at::<T>(&[]).unwrap_or_default()
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Key(name) | Self::Struct { name, .. } => name,
        }
    }

    /// Returns the keys that set this field.
    pub(super) fn keys(&self) -> Vec<&'static str> {
        match self {
            Self::Key(key) => vec![key],
            Self::Struct { fields, .. } => fields.iter().flat_map(Self::keys).collect(),
        }
    }
}

/// Returns the fields of the struct that `path` leads to in a `T`, if it leads to a struct.
fn fields_at<T: DeserializeOwned>(path: &[&'static str]) -> Option<Vec<Field>> {
    let names = Cell::new(None);
    // The probe gives no values, so this always fails.
    let _ = T::deserialize(Probe { path, names: &names });
    let describe = |&name: &&'static str| match fields_at::<T>(&[path, &[name]].concat()) {
        Some(fields) => Field::Struct { name, fields },
        None => Field::Key(name),
    };
    Some(names.get()?.iter().map(describe).collect())
}

/// Follows `path` through the fields of a type, and notes the field names at its end.
struct Probe<'a> {
    path: &'a [&'static str],
    names: &'a Cell<Option<&'static [&'static str]>>,
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("a probe has no values"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if let Some((field, path)) = self.path.split_first() {
            return visitor.visit_map(MapDeserializer::new(once((*field, Self { path, ..self }))));
        }
        if name != DURATION {
            self.names.set(Some(names));
        }
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
