//! What a server says of itself in `INFO`.

use std::time::Duration;

use redis::InfoDict;

pub(crate) struct Info(InfoDict);

/// The span for which a server has been the primary without a break. A restart changes its
/// `run_id`, and a promotion its `replid`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub(crate) run_id: String,
    pub(crate) replid: String,
}

impl Info {
    pub(crate) fn new(text: &str) -> Self {
        Self(InfoDict::new(text))
    }

    fn text(&self, field: &str) -> Option<String> {
        self.0.get(field)
    }

    fn is(&self, field: &str, value: &str) -> bool {
        self.text(field).is_some_and(|text| text == value)
    }

    pub(crate) fn is_primary(&self) -> bool {
        self.is("role", "master")
    }

    /// Says whether it is a Sentinel. Valkey has its own name for the field.
    pub(crate) fn is_sentinel(&self) -> bool {
        self.is("redis_mode", "sentinel") || self.is("server_mode", "sentinel")
    }

    pub(crate) fn is_in_cluster(&self) -> bool {
        self.is("cluster_enabled", "1")
    }

    pub(crate) fn epoch(&self) -> Option<Epoch> {
        Some(Epoch { run_id: self.text("run_id")?, replid: self.text("master_replid")? })
    }

    /// Says whether the server is still the primary of `epoch`. It needs only the section
    /// `replication`, since a restart would have ended the connection.
    pub(crate) fn is_in(&self, epoch: &Epoch) -> bool {
        self.is_primary() && self.is("master_replid", &epoch.replid)
    }

    pub(crate) fn replicas(&self) -> u32 {
        self.0.get("connected_slaves").unwrap_or(0)
    }

    /// Says whether it has a replica, or had one lately: by default the backlog is kept for an hour.
    pub(crate) fn has_had_replica(&self) -> bool {
        self.replicas() > 0 || self.is("repl_backlog_active", "1")
    }

    /// Says whether the server took its data over from another primary.
    pub(crate) fn was_promoted(&self) -> bool {
        self.text("master_replid2").is_some_and(|id| id.bytes().any(|digit| digit != b'0'))
    }

    /// Says whether it was emptied, or given another role, since it started. It needs the
    /// section `commandstats`.
    pub(crate) fn was_reset(&self) -> bool {
        ["flushall", "flushdb", "swapdb", "slaveof", "replicaof"].iter().any(|command| {
            let stats = self.text(&format!("cmdstat_{command}"));
            stats.is_some_and(|stats| !stats.starts_with("calls=0,"))
        })
    }

    /// Returns for how long it has been up at least. It counts in whole seconds.
    pub(crate) fn uptime(&self) -> Duration {
        Duration::from_secs(self.0.get::<u64>("uptime_in_seconds").unwrap_or(0).saturating_sub(1))
    }

    /// Returns why the server's settings could make it lose a lease, if they could.
    pub(crate) fn hazard(&self, is_infinite: bool) -> Option<String> {
        let Some(policy) = self.text("maxmemory_policy") else {
            return Some("INFO shows no maxmemory_policy, so it may evict any key".to_owned());
        };
        let spares_leases = policy == "noeviction" || policy.starts_with("volatile-");
        if !spares_leases && !self.is("maxmemory", "0") {
            return Some(format!(
                "its maxmemory-policy is {policy}; use noeviction or a volatile- one"
            ));
        }
        (is_infinite && !self.is("aof_enabled", "1"))
            .then(|| "an infinite heartbeat-timeout needs appendonly yes".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_policy_or_no_limit_is_safe() {
        let is_safe = |text| Info::new(text).hazard(false).is_none();
        assert!(is_safe("maxmemory:9\r\nmaxmemory_policy:volatile-lru\r\n"));
        assert!(is_safe("maxmemory:0\r\nmaxmemory_policy:allkeys-lru\r\n"));
        assert!(!is_safe("maxmemory_policy:allkeys-lru\r\n"));
        assert!(!is_safe("maxmemory:9\r\nmaxmemory_policy:unheard-of\r\n"));
        assert!(!is_safe("used_memory:9\r\n"));
    }
}
