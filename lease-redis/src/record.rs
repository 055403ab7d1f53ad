//! The stored format: a few keys for a prefix, and a JSON field for each lease.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use lease_core::backend::{Occupant, Versioned};
use lease_core::{Error, LeaseName, Result};
use serde::Deserialize;

/// A record, with its stored text for a version. Every write changes that text.
pub(crate) type Record = Versioned<Arc<[u8]>>;

/// In the hash of the queues, what comes before the name of a lease that has one.
pub(crate) const QUEUE_ENDS: &str = "ends:";

/// The keys of one prefix. All have it as their hash tag, so that a Cluster keeps them on one node.
pub(crate) struct Keys {
    /// A hash from a lease's name to its record. It has no TTL, so a `volatile-` policy spares it.
    pub(crate) leases: String,
    /// A hash with the last token, and the marker by which a restart or a failover is noticed.
    pub(crate) state: String,
    /// A sorted set of the claims that must fail if they still arrive, and of the evicted grants,
    /// which must not be written back.
    pub(crate) abandoned: String,
    /// A hash with the waiters' entries, and with the ends of each queue.
    pub(crate) queues: String,
    /// A hash whose fields are the names of the leases that have [side records](Self::side_of).
    pub(crate) side: String,
    pub(crate) channel: String,
}

impl Keys {
    pub(crate) fn new(prefix: &str) -> Option<Self> {
        let key = |name| format!("{{{prefix}}}:{name}");
        let is_tag = !prefix.is_empty() && !prefix.contains(['{', '}']);
        is_tag.then(|| Self {
            leases: key("leases"),
            state: key("state"),
            abandoned: key("abandoned"),
            queues: key("queues"),
            side: key("side"),
            channel: key("changes"),
        })
    }

    /// Returns the key of the hash with a lease's side records.
    pub(crate) fn side_of(&self, name: &LeaseName) -> String {
        format!("{}:{name}", self.side)
    }

    pub(crate) fn decode(&self, name: &LeaseName, text: &[u8]) -> Result<Record> {
        let occupant = occupant(text).map_err(|problem| {
            Error::damaged(name, format_args!("Redis hash {:?}", self.leases), problem)
        })?;
        let revision = BuildHasherDefault::<DefaultHasher>::default().hash_one(text);
        Ok(Versioned { occupant, revision, version: text.into() })
    }
}

/// Returns a record's occupant, whose last heartbeat is on the server's clock.
fn occupant(text: &[u8]) -> Result<Option<Occupant>, Box<dyn std::error::Error>> {
    /// What the scripts add to an occupant.
    #[derive(Deserialize)]
    struct Added {
        #[serde(default)]
        freed: bool,
    }
    let occupant = Occupant::from_json(text)?;
    if occupant.has_newer_format() {
        return Ok(Some(occupant));
    }
    occupant.token.ok_or("it has no token")?;
    occupant.last_heartbeat.ok_or("it has no heartbeat")?;
    let Added { freed } = serde_json::from_slice(text)?;
    Ok(Some(occupant).filter(|_| !freed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_with_fields_from_a_later_release() {
        let keys = Keys::new("shop").unwrap();
        assert_eq!([&keys.leases, &keys.state], ["{shop}:leases", "{shop}:state"]);
        let stored =
            br#"{"token":"1798704000000001","heartbeat_unix_ms":5000,"later":1,"owner":"a\/b",
            "timeout_ms":1000,"format":1,"grant":"000102030405060708090a0b0c0d0e0f"}"#;
        let occupant = keys.decode(&"job".parse().unwrap(), stored).unwrap().occupant.unwrap();
        assert_eq!(occupant.owner.as_str(), "a/b");
        assert_eq!(occupant.token.unwrap().get(), 1_798_704_000_000_001);
        assert_eq!(occupant.timeout.to_millis(), Some(1000));
        assert_eq!(occupant.last_heartbeat, lease_core::backend::from_unix_millis(5000));
    }
}
