//! The stored format: the key of a lease, and the JSON under it.

use etcd_client::{Compare, CompareOp, KeyValue};
use lease_core::backend::{Occupant, SideKey};
use lease_core::{Error, FencingToken, GrantId, Holder, LeaseName, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

/// With `/` escaped, a name is one segment, so no name can reach into another prefix's keys.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

const LEASES: &str = "/leases/";
const QUEUES: &str = "/queues/";
const SIDE: &str = "/side/";

/// It ends the name in the key of an entry or a side record. No escaped name has it.
const SEPARATOR: &str = "%%";

/// Names the keys under one prefix.
#[derive(Clone)]
pub(crate) struct Keys {
    prefix: String,
}

impl Keys {
    pub(crate) fn new(prefix: &str) -> Self {
        Self { prefix: prefix.trim_end_matches('/').to_owned() }
    }

    /// Returns the key of a lease. For the start of a name, it is the start of the keys.
    pub(crate) fn lease(&self, name: &str) -> String {
        self.key(LEASES, name)
    }

    /// Returns the lease that has this key, if any has.
    pub(crate) fn name(&self, key: &[u8]) -> Option<LeaseName> {
        self.name_in(LEASES, key)
    }

    /// Returns what the keys of the entries in a lease's queue start with.
    pub(crate) fn queue(&self, name: &LeaseName) -> String {
        self.key(QUEUES, name.as_str()) + SEPARATOR
    }

    /// Returns the key of a waiter's entry.
    pub(crate) fn entry(&self, name: &LeaseName, id: GrantId) -> String {
        format!("{}{id}", self.queue(name))
    }

    /// Returns the lease and the id of the entry that has this key, if any has.
    pub(crate) fn parse_entry(&self, key: &[u8]) -> Option<(LeaseName, GrantId)> {
        let (queue, id) = str::from_utf8(key).ok()?.rsplit_once(SEPARATOR)?;
        Some((self.name_in(QUEUES, queue.as_bytes())?, id.parse().ok()?))
    }

    /// Returns what the keys of a lease's side records start with, or with `None` those of all leases.
    pub(crate) fn side_records(&self, name: Option<&LeaseName>) -> String {
        name.map_or_else(|| self.key(SIDE, ""), |name| self.key(SIDE, name.as_str()) + SEPARATOR)
    }

    /// Returns the key of a side record.
    pub(crate) fn side(&self, key: &SideKey) -> String {
        self.side_records(Some(key.name())) + key.label()
    }

    /// Returns the side record that has this key, if any has.
    pub(crate) fn parse_side(&self, key: &[u8]) -> Option<SideKey> {
        let (folder, label) = str::from_utf8(key).ok()?.rsplit_once(SEPARATOR)?;
        SideKey::new(self.name_in(SIDE, folder.as_bytes())?, label)
    }

    /// Returns the start and the end of a range that has all leases and entries, and nothing else.
    pub(crate) fn watched_range(&self) -> (String, String) {
        // `0` follows `/`.
        (self.lease(""), format!("{}/queues0", self.prefix))
    }

    fn key(&self, folder: &str, name: &str) -> String {
        let mut key = [&self.prefix, folder].concat();
        for c in name.chars() {
            match c.is_ascii() {
                true => key.extend(utf8_percent_encode(c.encode_utf8(&mut [0]), ESCAPED)),
                false => key.push(c),
            }
        }
        key
    }

    fn name_in(&self, folder: &str, key: &[u8]) -> Option<LeaseName> {
        let escaped = key.strip_prefix(self.prefix.as_bytes())?.strip_prefix(folder.as_bytes())?;
        let name = LeaseName::new(percent_decode(escaped).decode_utf8().ok()?).ok()?;
        (self.key(folder, name.as_str()).as_bytes() == key).then_some(name)
    }

    /// Returns the key of a session's fence.
    pub(crate) fn fence(&self, session: i64) -> String {
        format!("{}/sessions/{session:016x}", self.prefix)
    }

    /// Returns the key that proves the endpoints to be one cluster. Reading it also shows that there
    /// is a quorum.
    pub(crate) fn probe(&self) -> String {
        format!("{}/probe", self.prefix)
    }
}

/// Returns conditions that are true while `key` holds this grant. etcd compares whole values only,
/// but a value starts with the grant's id, and all such values lie in one range.
pub(crate) fn is_grant(key: &str, id: GrantId) -> [Compare; 2] {
    let start = format!(r#"{{"format":{},"grant":"{id}""#, Occupant::FORMAT).into_bytes();
    let end = [&start[..], &[0xff]].concat();
    [Compare::value(key, CompareOp::Greater, start), Compare::value(key, CompareOp::Less, end)]
}

/// Returns the token of a claim, which is its revision. A later write to the key puts it into the
/// value.
pub(crate) fn token(revision: i64) -> FencingToken {
    FencingToken::new(revision.unsigned_abs())
}

/// Returns the holder that a stored key names.
pub(crate) fn decode(name: &LeaseName, stored: &KeyValue) -> Result<Holder> {
    let occupant = Occupant::from_json(stored.value()).map_err(|problem| {
        Error::damaged(
            name,
            format_args!("etcd key {:?}", String::from_utf8_lossy(stored.key())),
            problem,
        )
    })?;
    Ok(occupant.into_holder(name, token(stored.mod_revision())))
}

#[cfg(test)]
mod tests {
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
        let entry = keys.entry(&"50%".parse().unwrap(), 7.into());
        assert_eq!(entry, "shop/queues/50%25%%00000000000000000000000000000007");
        assert_eq!(keys.parse_entry(entry.as_bytes()), Some(("50%".parse().unwrap(), 7.into())));
        let tick = SideKey::new("50%".parse().unwrap(), "tick").unwrap();
        assert_eq!(keys.side(&tick), "shop/side/50%25%%tick");
        assert_eq!(keys.parse_side(b"shop/side/50%25%%tick"), Some(tick));
        assert_eq!(
            keys.name(b"shop/leases/leases/x"),
            None,
            "it belongs to the prefix shop/leases"
        );
    }
}
