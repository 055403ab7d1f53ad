//! Reads a block into a serde struct.
//!
//! A block is flat, and each value is text until its type is known. So the struct drives: its fields
//! are the block's keys, and each field's type picks the getter of [`Block`] that checks the value.

use std::cell::Cell;
use std::fmt;

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::block::Block;
use super::network::Tls;
use super::shape::{DURATION, Field};
use super::source::Secret;
use crate::types::error::{Error, Result};

/// The name under which a [`Secret`] asks for its value.
const SECRET: &str = "$leasehold::Secret";

thread_local! {
    /// A secret on its way from a block to its field. It is read only when it is used, so it is no
    /// value that serde could carry.
    static PASSED_SECRET: Cell<Option<Secret>> = const { Cell::new(None) };
}

/// Reads `block` into a `T`, whose fields are `fields`.
pub(super) fn from_block<T: DeserializeOwned>(block: &Block, fields: &[Field]) -> Result<T> {
    T::deserialize(StructReader { block, fields }).map_err(|error| match error {
        ReadError::Located(error) => error,
        ReadError::Unlocated(problem) => block.error(problem),
    })
}

#[derive(Debug, thiserror::Error)]
enum ReadError {
    /// It names the block and the key.
    #[error(transparent)]
    Located(#[from] Error),
    #[error("{0}")]
    Unlocated(String),
}

impl de::Error for ReadError {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self::Unlocated(problem.to_string())
    }

    fn missing_field(key: &'static str) -> Self {
        Self::Unlocated(format!("`{key}` is not set"))
    }
}

/// Reads a struct from the keys of a block.
struct StructReader<'a> {
    block: &'a Block,
    /// The fields that are still to be read.
    fields: &'a [Field],
}

impl<'de> Deserializer<'de> for StructReader<'_> {
    type Error = ReadError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_map(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_some(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for StructReader<'_> {
    type Error = ReadError;

    fn next_key_seed<K>(&mut self, seed: K) -> Result<Option<K::Value>, ReadError>
    where
        K: DeserializeSeed<'de>,
    {
        // A field that is not set is left out, so that it gets its default.
        let is_set = |field: &Field| field.keys().iter().any(|key| self.block.has(key));
        let Some(next) = self.fields.iter().position(is_set) else { return Ok(None) };
        self.fields = &self.fields[next..];
        seed.deserialize(StrDeserializer::new(self.fields[0].name())).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, ReadError> {
        let block = self.block;
        match self.fields.split_off_first().expect("serde asks for a key before its value") {
            Field::Struct { fields, .. } => seed.deserialize(StructReader { block, fields }),
            Field::Key(key) => match seed.deserialize(ValueReader { block, key }) {
                Err(ReadError::Unlocated(problem)) => {
                    Err(block.error(format_args!("`{key}`: {problem}")).into())
                }
                result => result,
            },
        }
    }
}

/// Reads the value of one key, which is set.
struct ValueReader<'a> {
    block: &'a Block,
    key: &'static str,
}

impl ValueReader<'_> {
    fn get<T>(&self, getter: fn(&Block, &str) -> Result<Option<T>>) -> Result<T, ReadError> {
        getter(self.block, self.key)?.ok_or_else(|| de::Error::missing_field(self.key))
    }
}

macro_rules! parse_from_text {
    ($($method:ident => $visit:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
            visitor.$visit(self.get(Block::parse)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for ValueReader<'_> {
    type Error = ReadError;

    parse_from_text! {
        deserialize_bool => visit_bool,
        deserialize_i8 => visit_i8, deserialize_i16 => visit_i16,
        deserialize_i32 => visit_i32, deserialize_i64 => visit_i64,
        deserialize_u8 => visit_u8, deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32, deserialize_u64 => visit_u64,
        deserialize_f32 => visit_f32, deserialize_f64 => visit_f64,
        // A type that only borrows the text parses it, as a socket address does.
        deserialize_str => visit_string
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_string(self.get(Block::text)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_seq(SeqDeserializer::new(self.get(Block::list)?.into_iter()))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        if name != SECRET {
            return visitor.visit_newtype_struct(self);
        }
        PASSED_SECRET.set(Some(self.get(Block::secret)?));
        visitor.visit_unit()
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        if name != DURATION {
            return self.deserialize_any(visitor);
        }
        let duration = self.get(Block::duration)?;
        let parts = vec![duration.as_secs(), duration.subsec_nanos().into()];
        visitor.visit_seq(parts.into_deserializer())
    }

    forward_to_deserialize_any! {
        char string bytes byte_buf unit unit_struct tuple tuple_struct map enum identifier
        ignored_any
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(SECRET, SecretVisitor)
    }
}

struct SecretVisitor;

impl<'de> Visitor<'de> for SecretVisitor {
    type Value = Secret;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    /// Takes the secret that a block has passed.
    fn visit_unit<E: de::Error>(self) -> Result<Secret, E> {
        PASSED_SECRET.take().ok_or_else(|| E::invalid_type(de::Unexpected::Unit, &self))
    }

    /// Reads a secret from any other format.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, text: D) -> Result<Secret, D::Error> {
        String::deserialize(text).map(Secret::from)
    }
}

impl<'de> Deserialize<'de> for Tls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case", deny_unknown_fields)]
        struct Keys {
            tls_ca: Option<Secret>,
            tls_cert: Option<Secret>,
            tls_key: Option<Secret>,
        }
        let Keys { tls_ca, tls_cert, tls_key } = Keys::deserialize(deserializer)?;
        if tls_cert.is_some() != tls_key.is_some() {
            return Err(de::Error::custom("`tls-cert` and `tls-key` must be set together"));
        }
        Ok(Self::new(tls_ca, tls_cert.zip(tls_key)))
    }
}
