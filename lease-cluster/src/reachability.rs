//! Whether the other nodes can call this one.
//!
//! In each round a node pings every peer, and asks to be pinged back. It is reachable if the nodes
//! that it hears from are, with itself, a majority. So of two sets of nodes with different secrets,
//! only the smaller is unhealthy.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use lease_core::{OwnerName, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::member::Member;
use crate::transport::{CallError, Peer, Registration, Transport, route};

const ROUTE: &str = "ping";

/// For each peer, when its last ping came.
type LastHeard = Mutex<HashMap<String, Option<Instant>>>;

#[derive(Serialize, Deserialize)]
struct Ping {
    /// The sender's id.
    from: String,
    /// The sender's address, if it wants a ping in return.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ping_back: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Pong {
    /// Why the ping in return has failed, if it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PingKind {
    Plain,
    /// The peer pings this node before it answers.
    WithPingBack,
}

/// Sends pings, and answers them.
struct Pinger {
    node_id: OwnerName,
    /// The transport owns the handler that owns this.
    transport: Weak<Transport>,
    last_heard: LastHeard,
    /// The time limit of a plain ping.
    time_limit: Duration,
}

impl Pinger {
    async fn send(&self, to: Peer<'_>, kind: PingKind) -> Result<Pong, CallError> {
        let has_left = || CallError::NoHost("this node has left".to_owned());
        let transport = self.transport.upgrade().ok_or_else(has_left)?;
        let mut ping = Ping { from: self.node_id.to_string(), ping_back: None };
        let mut time_limit = self.time_limit;
        if kind == PingKind::WithPingBack {
            ping.ping_back = Some(transport.address().to_owned());
            time_limit *= 2;
        }
        let body = transport.encode(&ping)?;
        transport.send(to, &route(ROUTE), body, Instant::now() + time_limit, pending()).await
    }

    async fn answer(self: Arc<Self>, ping: Ping) -> Result<Pong, CallError> {
        self.last_heard.lock().insert(ping.from.clone(), Some(Instant::now()));
        let Some(address) = &ping.ping_back else { return Ok(Pong { failure: None }) };
        // The ping has come, so its sender encrypts as this node does.
        let encryption = self.transport.upgrade().and_then(|transport| transport.encryption());
        let sender = Peer { id: &ping.from, address: Some(address), encryption };
        let outcome = self.send(sender, PingKind::Plain).await;
        Ok(Pong { failure: outcome.err().map(describe) })
    }
}

/// Finds out whether the other nodes can call this one.
pub(crate) struct Reachability {
    pinger: Arc<Pinger>,
    ttl: Duration,
    _registration: Registration,
}

impl Reachability {
    /// Starts to answer pings.
    pub(crate) fn new(
        transport: &Arc<Transport>,
        node_id: &OwnerName,
        ttl: Duration,
    ) -> Result<Self> {
        let pinger = Arc::new(Pinger {
            node_id: node_id.clone(),
            transport: Arc::downgrade(transport),
            last_heard: LastHeard::default(),
            time_limit: (ttl / 4).clamp(Duration::from_secs(1), Duration::from_secs(3)),
        });
        let handler = Arc::clone(&pinger);
        let answer = move |ping| Ok(Arc::clone(&handler).answer(ping));
        Ok(Self { pinger, ttl, _registration: transport.register(&route(ROUTE), answer)? })
    }

    /// Pings `members`, and says why this node is unreachable, if it is. The oldest must come first.
    pub(crate) async fn check(&self, members: &[Member]) -> Option<String> {
        let started = Instant::now();
        let listening = members.iter().filter(|member| member.address.is_some());
        let oldest = listening.clone().next()?;
        let peers: Vec<_> = listening.filter(|member| member.id != self.pinger.node_id).collect();
        let mut pings = Vec::new();
        for peer in &peers {
            pings.push(self.pinger.send(Peer::of(peer), PingKind::WithPingBack));
        }
        let pongs = join_all(pings).await;

        let mut last_heard = self.pinger.last_heard.lock();
        let ids: HashSet<_> = peers.iter().map(|peer| peer.id.as_str()).collect();
        last_heard.retain(|id, _| ids.contains(id.as_str()));
        let mut unheard = Vec::new();
        for (peer, pong) in peers.iter().zip(pongs) {
            // A new peer that is silent may be dead, so it counts as heard for a while.
            let is_alive = matches!(pong, Ok(_) | Err(CallError::Refused(_)));
            let at_first = if is_alive { None } else { Some(started) };
            let last = *last_heard.entry(peer.id.to_string()).or_insert(at_first);
            // By then a dead peer is no longer listed.
            let tolerance = self.ttl.max(peer.ttl).mul_f64(1.5);
            if last.is_none_or(|last| started.saturating_duration_since(last) >= tolerance) {
                unheard.push(Unheard { is_oldest: peer.id == oldest.id, pong });
            }
        }
        if is_reachable(peers.len(), &unheard) {
            return None;
        }
        let count = unheard.len();
        let why = match unheard.swap_remove(0).pong {
            Ok(pong) => pong.failure.unwrap_or_default(),
            Err(error) => describe(error),
        };
        Some(format!("{count} of {} other nodes cannot call this one ({why})", peers.len()))
    }
}

/// A peer whose pings do not come.
struct Unheard {
    is_oldest: bool,
    /// Its answer to this node's ping.
    pong: Result<Pong, CallError>,
}

fn is_reachable(peers: usize, unheard: &[Unheard]) -> bool {
    let own_side = peers + 1 - unheard.len();
    match own_side.cmp(&unheard.len()) {
        Ordering::Greater => true,
        Ordering::Less => false,
        // The side of the oldest node wins a tie. But if calls fail in one direction only, the side
        // that cannot be called loses.
        Ordering::Equal => !unheard.iter().any(|peer| peer.is_oldest || peer.pong.is_ok()),
    }
}

fn describe(error: CallError) -> String {
    match error {
        CallError::Timeout => "no answer came".to_owned(),
        other => other.reason().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn silent(is_oldest: bool) -> Unheard {
        Unheard { is_oldest, pong: Err(CallError::Timeout) }
    }

    #[test]
    fn majority_is_reachable_and_the_oldest_breaks_a_tie() {
        assert!(is_reachable(0, &[]));
        assert!(is_reachable(2, &[silent(true)]));
        assert!(!is_reachable(2, &[silent(false), silent(false)]));
        assert!(is_reachable(1, &[silent(false)]));
        assert!(!is_reachable(1, &[silent(true)]));
        assert!(!is_reachable(
            1,
            &[Unheard { is_oldest: false, pong: Ok(Pong { failure: None }) }]
        ));
    }

    #[test]
    fn ping_and_pong_are_pinned_and_open_with_fields_from_a_later_release() {
        let ping: Ping = serde_json::from_str(r#"{"x":1,"from":"a","ping_back":"h:1"}"#).unwrap();
        assert_eq!(serde_json::to_string(&ping).unwrap(), r#"{"from":"a","ping_back":"h:1"}"#);
        let pong: Pong = serde_json::from_str(r#"{"x":1,"failure":"why"}"#).unwrap();
        assert_eq!(serde_json::to_string(&pong).unwrap(), r#"{"failure":"why"}"#);
    }
}
