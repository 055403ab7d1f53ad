//! The stored format: three keys for a prefix, and a JSON field for each lease.

use std::time::Duration;

use lease_core::backend::Occupant;
use lease_core::{Error, FencingToken, Holder, LeaseName, Result};
use serde::Deserialize;

/// All have the prefix as their hash tag, so that a Cluster keeps them on one node.
pub(crate) struct Keys {
    /// A hash from a lease's name to its record. It has no TTL, so a `volatile-` policy spares it.
    pub(crate) leases: String,
    /// A hash with the last token, and the marker by which a restart or a failover is noticed.
    pub(crate) state: String,
    /// A sorted set of the claims that must fail if they still arrive, and of the evicted grants,
    /// which must not be written back.
    pub(crate) abandoned: String,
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
            channel: key("changes"),
        })
    }

    /// The record's holder, unless it had expired at `now`, the server's time in milliseconds.
    pub(crate) fn decode(
        &self,
        name: &LeaseName,
        value: &[u8],
        now: u64,
    ) -> Result<Option<Holder>> {
        holder(name, value, now).map_err(|problem| {
            Error::damaged(name, format_args!("Redis hash {:?}", self.leases), problem)
        })
    }
}

fn holder(
    name: &LeaseName,
    value: &[u8],
    now: u64,
) -> Result<Option<Holder>, Box<dyn std::error::Error>> {
    /// What the scripts add to an occupant. Its heartbeat is on the server's clock.
    #[derive(Deserialize)]
    struct Added {
        #[serde(default)]
        freed: bool,
        heartbeat_unix_ms: u64,
    }
    let occupant = Occupant::from_json(value)?;
    if occupant.has_newer_format() {
        return Ok(Some(occupant.into_holder(name, FencingToken::new(0))));
    }
    let Added { freed, heartbeat_unix_ms } = serde_json::from_slice(value)?;
    let token = occupant.token.ok_or("it has no token")?;
    let mut holder = occupant.into_holder(name, token);
    // A heartbeat counts for the whole of its millisecond.
    let end = holder
        .timeout
        .finite()
        .map(|timeout| Duration::from_millis(heartbeat_unix_ms.saturating_add(1)) + timeout);
    holder.expires_in = end.map(|end| end.saturating_sub(Duration::from_millis(now)));
    Ok(Some(holder).filter(|holder| !freed && holder.expires_in != Some(Duration::ZERO)))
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
        let at = |now| keys.decode(&"job".parse().unwrap(), stored, now).unwrap();
        let holder = at(6000).unwrap();
        assert_eq!((holder.owner.as_str(), holder.token.get()), ("a/b", 1_798_704_000_000_001));
        assert_eq!(at(6001), None);
    }
}
