//! The stored format: the key of a lease, and the JSON under it.

use std::time::SystemTime;

use etcd_client::{Compare, CompareOp, KeyValue};
use lease_core::backend::{Claim, Grant, from_unix_millis, to_unix_millis};
use lease_core::{Error, FencingToken, GrantId, HeartbeatTimeout, Holder, LeaseName, Note, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// With `/` escaped, a name is one segment, so no name can reach into another prefix's keys.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

pub(crate) struct Keys {
    prefix: String,
}

impl Keys {
    pub(crate) fn new(prefix: &str) -> Self {
        Self { prefix: prefix.trim_end_matches('/').to_owned() }
    }

    /// The key of a lease. For the start of a name, it is the start of the keys.
    pub(crate) fn lease(&self, name: &str) -> String {
        let escape = |c: char| match c.is_ascii() {
            true => utf8_percent_encode(c.encode_utf8(&mut [0]), ESCAPED).collect(),
            false => c.to_string(),
        };
        format!("{}/leases/{}", self.prefix, name.chars().map(escape).collect::<String>())
    }

    /// The lease that has this key, if any has.
    pub(crate) fn name(&self, key: &[u8]) -> Option<LeaseName> {
        let escaped = key.strip_prefix(self.prefix.as_bytes())?.strip_prefix(b"/leases/")?;
        let name = LeaseName::new(percent_decode(escaped).decode_utf8().ok()?).ok()?;
        (self.lease(name.as_str()).as_bytes() == key).then_some(name)
    }

    pub(crate) fn fence(&self, session: i64) -> String {
        format!("{}/sessions/{session:016x}", self.prefix)
    }

    pub(crate) fn probe(&self) -> String {
        self.fence(0)
    }
}

/// `format` and `grant` must stay first: see [`is_grant`].
#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    grant: String,
    owner: String,
    /// It is `null` for an infinite timeout, and never absent.
    #[serde(deserialize_with = "Option::deserialize")]
    timeout_ms: Option<i64>,
    since_unix_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

pub(crate) fn encode(claim: &Claim) -> Vec<u8> {
    let record = Record {
        format: FORMAT,
        grant: claim.id.to_string(),
        owner: claim.owner.to_string(),
        timeout_ms: claim.timeout.to_millis(),
        since_unix_ms: Some(to_unix_millis(SystemTime::now())),
        note: claim.note.as_ref().map(Note::to_string),
    };
    serde_json::to_vec(&record).expect("strings and numbers always serialize")
}

/// True while `key` holds this grant. etcd compares whole values only, but a value starts with the
/// grant's id, and all such values lie in one range.
pub(crate) fn is_grant(key: &str, id: GrantId) -> [Compare; 2] {
    let start = format!(r#"{{"format":{FORMAT},"grant":"{id}""#).into_bytes();
    let end = [&start[..], &[0xff]].concat();
    [Compare::value(key, CompareOp::Greater, start), Compare::value(key, CompareOp::Less, end)]
}

/// The token is the revision of the claim, which is the key's only write.
pub(crate) fn token(revision: i64) -> FencingToken {
    FencingToken::new(revision.unsigned_abs())
}

pub(crate) fn decode(name: &LeaseName, stored: &KeyValue) -> Result<Holder> {
    parse(name, stored.value(), stored.mod_revision()).map_err(|problem| {
        let key = String::from_utf8_lossy(stored.key());
        Error::Damaged(
            format!("the record of {name:?} at etcd key {key:?} is damaged: {problem}").into(),
        )
    })
}

fn parse(
    name: &LeaseName,
    value: &[u8],
    revision: i64,
) -> Result<Holder, Box<dyn std::error::Error>> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let Header { format } = serde_json::from_slice(value)?;
    if format != FORMAT {
        return Err(
            format!("it has format {format}, and this version reads format {FORMAT}").into()
        );
    }
    let record: Record = serde_json::from_slice(value)?;
    let grant = Grant { name: name.clone(), id: record.grant.parse()?, token: token(revision) };
    let timeout =
        HeartbeatTimeout::from_millis(record.timeout_ms).ok_or("timeout_ms is not positive")?;
    let mut holder = Holder::new(grant, record.owner.parse()?, timeout);
    holder.note = record.note.map(Note::new).transpose()?;
    holder.since = record.since_unix_ms.and_then(from_unix_millis);
    Ok(holder)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn names_map_to_the_same_keys_in_every_release() {
        let keys = Keys::new("shop/");
        for (name, key) in [
            ("nightly-report", "shop/leases/nightly-report"),
            ("jobs/1", "shop/leases/jobs%2F1"),
            ("jobs%2F1", "shop/leases/jobs%252F1"),
            ("报告 A.b", "shop/leases/报告 A.b"),
            ("a\n\0\u{7f}", "shop/leases/a%0A%00%7F"),
        ] {
            assert_eq!(keys.lease(name), key);
            assert_eq!(keys.name(key.as_bytes()).unwrap().as_str(), name);
        }
        assert_eq!(
            keys.name(b"shop/leases/leases/x"),
            None,
            "it belongs to the prefix shop/leases"
        );
    }

    #[test]
    fn format_1_opens_with_fields_from_a_later_release() {
        let stored = br#"{"format":1,"grant":"000102030405060708090a0b0c0d0e0f","owner":"a",
            "timeout_ms":1500,"since_unix_ms":1000,"note":"n","later":[1]}"#;
        let holder = parse(&"x".parse().unwrap(), stored, 7).unwrap();
        assert_eq!(holder.grant, GrantId::from(0x000102030405060708090a0b0c0d0e0f));
        assert_eq!((holder.owner.as_str(), holder.token.get()), ("a", 7));
        assert_eq!(holder.timeout.finite(), Some(Duration::from_millis(1500)));
        assert_eq!(holder.since, Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1)));
        assert_eq!(holder.note.unwrap().as_str(), "n");
    }

    #[test]
    fn later_format_is_named_and_not_guessed_at() {
        let error = parse(&"x".parse().unwrap(), br#"{"format":2}"#, 7).unwrap_err();
        assert!(error.to_string().contains("format 2"), "{error}");
    }
}
