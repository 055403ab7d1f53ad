//! What a parser or the application's serde gives, read within the limits.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::limits::{
    Exceeded, MAX_DEPTH, MAX_EXPANDED_BYTES, MAX_KEY_BYTES, MAX_VALUES, quoted_key,
};

/// The keys of the one-entry maps in which parsers hand over a scalar that serde has no type for:
/// a TOML date, and a JSON number under the feature `arbitrary_precision`.
const SCALAR_WRAPPERS: [&str; 2] = ["$__toml_private_datetime", "$serde_json::private::Number"];

#[derive(Clone)]
pub(super) enum Value {
    Null,
    String(String),
    /// A number, a flag or a date. Its spelling is lost: `1.10` has become `1.1`.
    Unquoted(String),
    List(Vec<Value>),
    Table(BTreeMap<String, Value>),
}

impl Value {
    /// Reads a whole document, and stops at the first limit that it exceeds.
    pub(super) fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut used = Used::default();
        Reader { used: &mut used, depth: 0, path_bytes: 0 }.deserialize(deserializer)
    }
}

/// What a document has used of the limits so far.
#[derive(Default)]
struct Used {
    values: usize,
    bytes: usize,
}

/// Reads one value.
struct Reader<'a> {
    used: &'a mut Used,
    /// How many lists and tables it is in.
    depth: usize,
    /// The length of its dotted path.
    path_bytes: usize,
}

impl Reader<'_> {
    fn child(&mut self, key: &str) -> Reader<'_> {
        let dot = usize::from(self.path_bytes > 0 && !key.is_empty());
        let path_bytes = self.path_bytes + dot + key.len();
        Reader { used: self.used, depth: self.depth + 1, path_bytes }
    }
}

fn refuse<T, E: de::Error>(exceeded: Exceeded) -> Result<T, E> {
    Err(E::custom(format_args!("the configuration {exceeded}")))
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.used.values += 1;
        if self.used.values > MAX_VALUES {
            return refuse(Exceeded::Values);
        }
        if self.depth > MAX_DEPTH {
            return refuse(Exceeded::Depth);
        }
        if self.path_bytes > MAX_KEY_BYTES {
            return refuse(Exceeded::KeyBytes);
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_unquoted {
    ($($method:ident($scalar:ty)),*) => {$(
        fn $method<E>(self, scalar: $scalar) -> Result<Value, E> {
            Ok(Value::Unquoted(scalar.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a number, a flag, a list or a table")
    }

    visit_unquoted!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.used.bytes += text.len();
        if self.used.bytes > MAX_EXPANDED_BYTES {
            return refuse(Exceeded::ExpandedBytes);
        }
        Ok(Value::String(text.to_owned()))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(self.child(""))? {
            list.push(item);
        }
        Ok(Value::List(list))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Value, A::Error> {
        let mut table = BTreeMap::new();
        // Asking for a string keeps the spelling of a YAML key such as `007`.
        while let Some(key) = entries.next_key::<String>()? {
            if SCALAR_WRAPPERS.contains(&key.as_str()) {
                return entries.next_value().map(Value::Unquoted);
            }
            if table.contains_key(&key) {
                return Err(de::Error::custom(format_args!("{} is set twice", quoted_key(&key))));
            }
            let value = entries.next_value_seed(self.child(&key))?;
            table.insert(key, value);
        }
        Ok(Value::Table(table))
    }
}
