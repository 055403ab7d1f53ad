//! A value of an actor's state, as it is stored.
//!
//! JSON that never expires is stored as it is. Any other value is stored as `#EXPIRY:ENCODING:DATA`,
//! which no JSON text looks like. The expiry is empty, or in milliseconds since 1970. The encoding is
//! `json` or `base64`.

use std::borrow::Cow;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::clock::Clock;
use crate::request::Data;

#[derive(Clone)]
pub(crate) struct Value(Arc<str>);

/// The parts of a value that is not stored as plain JSON.
struct Envelope<'a> {
    expires: Option<i64>,
    encoding: &'a str,
    data: &'a str,
}

impl Value {
    pub(crate) fn new(data: Data, expires: Option<i64>) -> Self {
        let expiry = expires.map(|time| time.to_string()).unwrap_or_default();
        let stored = match data.try_into_json() {
            Ok(json) if expires.is_none() => json,
            Ok(json) => format!("#{expiry}:json:{json}"),
            Err(bytes) => format!("#{expiry}:base64:{}", BASE64_STANDARD.encode(bytes)),
        };
        Self::from_stored(stored)
    }

    pub(crate) fn from_stored(stored: String) -> Self {
        Self(stored.into())
    }

    pub(crate) fn to_stored(&self) -> String {
        String::from(&*self.0)
    }

    /// Returns the bytes that were set. A damaged value is given as it is stored.
    pub(crate) fn bytes(&self) -> Cow<'_, [u8]> {
        let decoded = self.envelope().and_then(|envelope| match envelope.encoding {
            "json" => Some(Cow::Borrowed(envelope.data.as_bytes())),
            "base64" => BASE64_STANDARD.decode(envelope.data).ok().map(Cow::Owned),
            _ => None,
        });
        decoded.unwrap_or(Cow::Borrowed(self.0.as_bytes()))
    }

    /// Returns when it expires, in milliseconds since 1970.
    pub(crate) fn expires(&self) -> Option<i64> {
        self.envelope()?.expires
    }

    pub(crate) fn has_expired(&self, clock: Clock) -> bool {
        self.expires().is_some_and(|expires| expires <= clock.now())
    }

    fn envelope(&self) -> Option<Envelope<'_>> {
        let (expiry, rest) = self.0.strip_prefix('#')?.split_once(':')?;
        let (encoding, data) = rest.split_once(':')?;
        Some(Envelope { expires: expiry.parse().ok(), encoding, data })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_forms_are_pinned_and_give_back_what_was_set() {
        let cases: [(&[u8], _, _); _] = [
            (b" {\"a\": 1}\n", None, " {\"a\": 1}\n"),
            (b"\"a:b\"", Some(7), "#7:json:\"a:b\""),
            (b"\0\xff", None, "#:base64:AP8="),
            (b"\"\xff\"", None, "#:base64:Iv8i"),
            (b"#7:json:1", None, "#:base64:Izc6anNvbjox"),
            (b"", Some(7), "#7:base64:"),
        ];
        for (bytes, expires, stored) in cases {
            let value = Value::new(Data::Bytes { bytes: bytes.to_vec() }, expires);
            assert_eq!(value.to_stored(), stored);
            let read = Value::from_stored(stored.to_owned());
            assert_eq!((&*read.bytes(), read.expires()), (bytes, expires));
        }
    }
}
