//! The stored format: the path of a lease, and the JSON in its node.

use std::time::Duration;

use lease_core::backend::{Occupant, UnknownFields, Versioned};
use lease_core::{Error, GrantId, HeartbeatTimeout, LeaseName, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use zookeeper_async::Stat;

use crate::client::ANY_VERSION;

/// ZooKeeper refuses parts of Unicode in a path, so only ASCII is left as it is.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');

pub(crate) type Record = Versioned<Version>;

/// What a write must name to change exactly one version of one node.
#[derive(Clone, Debug, Default)]
pub(crate) struct Version {
    pub(crate) number: i32,
    /// Numbers start again when a node is deleted and made anew. This tells the two nodes apart.
    pub(crate) czxid: i64,
    pub(crate) unknown: UnknownFields,
    /// The children of a lease's node are the entries of its queue.
    pub(crate) children: usize,
    /// By the leader's wall clock.
    pub(crate) written_unix_ms: i64,
    pub(crate) is_handed_over: bool,
}

impl Version {
    /// Returns the version of a node with no unknown fields and no mark.
    fn of(stat: &Stat) -> Self {
        Self {
            number: stat.version,
            czxid: stat.czxid,
            children: stat.num_children.unsigned_abs() as usize,
            written_unix_ms: stat.mtime,
            ..Self::default()
        }
    }

    /// Says whether a write that names this version would be taken for any version. A node gets
    /// there after 2³² writes, unless the server is recent enough to skip it.
    pub(crate) fn matches_any(&self) -> bool {
        self.number == ANY_VERSION
    }
}

pub(crate) struct Nodes {
    /// The parent of all lease nodes.
    pub(crate) folder: String,
    /// The least time for which a node that was overwritten blindly stays occupied.
    overwritten_ttl: Duration,
}

#[derive(Deserialize)]
struct Envelope {
    format: u32,
    #[serde(default)]
    free: bool,
    #[serde(default)]
    handed_over: bool,
    /// The node that the write was meant for. The write that creates one has none.
    czxid: Option<String>,
}

/// Returns the parts of the name of a lease's node.
fn escape(name: &str) -> impl Iterator<Item = &str> {
    // "." and ".." are no node names.
    let (dot, rest) = match name.strip_prefix('.') {
        Some(rest) => (Some("%2E"), rest),
        None => (None, name),
    };
    dot.into_iter().chain(utf8_percent_encode(rest, ESCAPED))
}

/// Returns the lease whose node has this name, if any has.
pub(crate) fn name_of(child: &str) -> Option<LeaseName> {
    let name = percent_decode_str(child).decode_utf8().ok()?;
    let is_as_written = escape(&name).flat_map(str::bytes).eq(child.bytes());
    LeaseName::new(name).ok().filter(|_| is_as_written)
}

impl Nodes {
    pub(crate) fn new(root: &str, timeout: HeartbeatTimeout) -> Option<Self> {
        let root = root.trim_end_matches('/');
        let is_segment = |it: &str| {
            !matches!(it, "" | "." | "..") && it.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        };
        let mut segments = root.split('/');
        let overwritten_ttl = timeout.finite_or_default();
        (segments.next() == Some("") && segments.all(is_segment))
            .then(|| Self { folder: format!("{root}/leases"), overwritten_ttl })
    }

    pub(crate) fn path(&self, name: &LeaseName) -> String {
        [&self.folder, "/"].into_iter().chain(escape(name.as_str())).collect()
    }

    /// Returns the path of a node beside the lease's. Start `tag` with a dot, as no lease's node does.
    pub(crate) fn path_with_tag(&self, tag: &str, name: &LeaseName) -> String {
        let mut path = self.path(name);
        path.insert_str(self.folder.len() + 1, tag);
        path
    }

    /// Returns the lease that has this path, if any has.
    pub(crate) fn name(&self, path: &str) -> Option<LeaseName> {
        name_of(path.strip_prefix(&self.folder)?.strip_prefix('/')?)
    }

    pub(crate) fn decode(&self, name: &LeaseName, data: &[u8], stat: &Stat) -> Result<Record> {
        let occupant = self.occupant(data, stat.czxid, stat.mzxid);
        let damaged = |problem| {
            Error::damaged(name, format_args!("ZooKeeper node {}", self.path(name)), problem)
        };
        Ok(versioned(occupant.map_err(damaged)?, data, stat))
    }

    /// Decodes a node for a listing, or one that is no lease. No damage fails that.
    pub(crate) fn decode_any(&self, data: &[u8], stat: &Stat) -> Record {
        let occupant = self.occupant(data, stat.czxid, stat.mzxid);
        versioned(occupant.unwrap_or_else(|_| Some(Occupant::of_damaged_record())), data, stat)
    }

    fn occupant(
        &self,
        data: &[u8],
        czxid: i64,
        mzxid: i64,
    ) -> Result<Option<Occupant>, Box<dyn std::error::Error>> {
        let occupant = Occupant::from_json(data);
        if occupant.as_ref().is_ok_and(Occupant::has_newer_format) {
            return occupant.map(Some);
        }
        let envelope: Envelope = serde_json::from_slice(data)?;
        let is_free = envelope.format == Occupant::FORMAT && envelope.free;
        let occupant = if is_free { None } else { Some(occupant?) };
        if envelope.czxid.is_none_or(|meant| meant == czxid.to_string()) {
            return Ok(occupant);
        }
        // The write was meant for a node that someone deleted, and hit its successor at the same
        // version number; or it could not name a version. Whoever it overwrote still believes that it
        // holds, so nobody may for now. Its TTL is lost, so the longer of the two that are known
        // stands in.
        let written_ttl = occupant.and_then(|it| it.timeout.finite()).unwrap_or_default();
        Ok(Some(Occupant {
            grant: GrantId::from(u128::from(mzxid.unsigned_abs())),
            owner: "(unknown: the record was overwritten)".parse()?,
            note: None,
            timeout: HeartbeatTimeout::Finite(self.overwritten_ttl.max(written_ttl)),
            token: None,
            since: None,
            last_heartbeat: Some(std::time::SystemTime::UNIX_EPOCH),
        }))
    }
}

pub(crate) fn encode(occupant: Option<&Occupant>, meant_for: Option<&Version>) -> Vec<u8> {
    let mut json = match (occupant, meant_for) {
        (Some(occupant), Some(version)) => occupant.to_json_keeping(&version.unknown),
        (Some(occupant), None) => occupant.to_json(),
        (None, _) => format!(r#"{{"format":{},"free":true}}"#, Occupant::FORMAT),
    };
    if let Some(Version { czxid, .. }) = meant_for {
        json.insert_str(json.len() - 1, &format!(r#","czxid":"{czxid}""#));
    }
    json.into_bytes()
}

/// Encodes a grant that a release writes for the next waiter.
pub(crate) fn encode_handover(waiter: &Occupant, meant_for: &Version) -> Vec<u8> {
    let mut json = encode(Some(waiter), Some(meant_for));
    json.pop();
    json.extend(br#","handed_over":true}"#);
    json
}

/// Encodes a record that names no node, so that every reader assumes that it overwrote an unknown
/// holder. That holder's timeout is unknown, so it has the longest of those at hand.
pub(crate) fn encode_blind(before: Option<&Occupant>, after: Option<&Occupant>) -> Vec<u8> {
    let known = before.into_iter().chain(after).map(|it| it.timeout);
    let timeouts =
        known.chain([HeartbeatTimeout::Infinite]).map(HeartbeatTimeout::finite_or_default);
    let blocker =
        before.or(after).map(|it| Occupant { timeout: timeouts.max().into(), ..it.clone() });
    encode(blocker.as_ref(), Some(&Version { czxid: -1, ..Version::default() }))
}

/// Makes a record of a node. The revision is the zxid of the write, which grows across deletions
/// and changes of leader.
pub(crate) fn written(occupant: Option<Occupant>, unknown: UnknownFields, stat: &Stat) -> Record {
    let version = Version { unknown, ..Version::of(stat) };
    Versioned { occupant, revision: stat.mzxid.unsigned_abs(), version }
}

/// Does the same for a node that has been read.
fn versioned(occupant: Option<Occupant>, data: &[u8], stat: &Stat) -> Record {
    let mut record = written(occupant, UnknownFields::of(data, &["czxid", "handed_over"]), stat);
    // Only a handover writes no `since`. One that was meant for another node counts for nothing.
    if record.occupant.as_ref().is_some_and(|occupant| occupant.since.is_none()) {
        let is_marked = |it: Envelope| it.handed_over && it.czxid == Some(stat.czxid.to_string());
        record.version.is_handed_over = serde_json::from_slice(data).is_ok_and(is_marked);
    }
    record
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(root: &str) -> Option<Nodes> {
        Nodes::new(root, HeartbeatTimeout::Infinite)
    }

    #[test]
    fn names_map_to_the_same_paths_in_every_release() {
        let nodes = nodes("/shop/").unwrap();
        for (name, child) in [
            ("Nightly-report_1.a:b", "Nightly-report_1.a:b"),
            ("jobs/1 %", "jobs%2F1%20%25"),
            ("..", "%2E."),
            ("报\0", "%E6%8A%A5%00"),
        ] {
            let path = nodes.path(&name.parse().unwrap());
            assert_eq!(path, format!("/shop/leases/{child}"));
            assert_eq!(nodes.name(&path).unwrap().as_str(), name);
        }
    }

    #[test]
    fn root_must_be_a_path() {
        assert!(["shop", "/a//b", "/a/../b", "/a\n"].into_iter().all(|root| nodes(root).is_none()));
        assert_eq!(nodes("/").unwrap().folder, "/leases");
    }

    #[test]
    fn format_1_of_a_free_lease() {
        let stored = encode(None, Some(&Version { czxid: 7, ..Version::default() }));
        assert_eq!(stored, br#"{"format":1,"free":true,"czxid":"7"}"#);
        let nodes = nodes("/").unwrap();
        assert_eq!(nodes.occupant(&stored, 7, 9).unwrap(), None);
        assert!(nodes.occupant(br#"{"format":2,"free":true}"#, 7, 9).unwrap().is_some());
        for not_free in [&br#"{"format":1}"#[..], b""] {
            assert!(nodes.occupant(not_free, 7, 9).is_err());
        }
    }
}
