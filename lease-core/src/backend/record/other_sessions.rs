//! When the leases of a session count as dead.
//!
//! A session's record is observed as a lease's is. A contender that has seen it unchanged for its TTL
//! revokes it by a swap, so that no further heartbeat can succeed, and only then takes a lease of it.
//! A record that is missing can have no heartbeat either, but may have had one until just now. So it
//! too is observed for the TTL.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::auxiliary::{AuxiliaryKey, AuxiliaryStore};
use super::observed::Observed;
use super::session_id::SessionId;
use super::versioned::Versioned;
use crate::types::clock::{Clock, Moment};
use crate::types::error::Result;
use crate::types::holder::Holder;
use crate::types::name_cache::NameCache;
use crate::types::names::LeaseName;
use crate::types::settings::HeartbeatTimeout;

#[derive(Clone)]
enum Known<V> {
    Present(Box<Observed<V>>),
    Missing {
        since: Moment,
        seen_at: Moment,
    },
    /// It has been revoked, and none of its leases is held.
    Ended,
}

/// What this client has seen of sessions. Clones share it.
#[derive(Clone)]
pub(super) struct OtherSessions<V> {
    known: Arc<Mutex<NameCache<Known<V>>>>,
    clock: Clock,
}

fn cache_key(session: SessionId) -> LeaseName {
    session.to_string().parse().expect("it has 16 bytes")
}

impl<V: Clone> OtherSessions<V> {
    pub(super) fn new(clock: Clock) -> Self {
        Self { known: Arc::new(Mutex::new(NameCache::new())), clock }
    }

    /// Notes a session's record, or that it is missing.
    pub(super) fn saw(&self, session: SessionId, record: Option<Versioned<V>>) {
        let now = self.clock.now();
        let key = cache_key(session);
        let ttl = record.as_ref().and_then(|it| it.occupant.as_ref()).map(|it| it.timeout);
        let mut cache = self.known.lock();
        let known = match (cache.remove(&key), record) {
            (Some(Known::Ended), _) => Known::Ended,
            (_, Some(record)) if record.occupant.is_none() => Known::Ended,
            // Reads and the watch can overtake each other.
            (Some(Known::Present(old)), Some(record)) if old.record.revision > record.revision => {
                Known::Present(old)
            }
            (Some(Known::Present(old)), Some(record)) => {
                Known::Present(Box::new(Observed::after(Some(*old), record, now)))
            }
            (_, Some(record)) => Known::Present(Box::new(Observed::after(None, record, now))),
            (Some(Known::Missing { since, .. }), None) => Known::Missing { since, seen_at: now },
            (_, None) => Known::Missing { since: now, seen_at: now },
        };
        cache.insert(&key, known, ttl.unwrap_or(HeartbeatTimeout::Infinite), now);
    }

    /// Notes that this client has revoked a session.
    pub(super) fn ended(&self, session: SessionId) {
        let key = cache_key(session);
        self.known.lock().insert(&key, Known::Ended, HeartbeatTimeout::Infinite, self.clock.now());
    }

    /// Gives `holder`, whose timeout is its session's TTL, the heartbeat of that session. It returns
    /// `None` if the session had expired by `asked`.
    pub(super) async fn apply(
        &self,
        store: &dyn AuxiliaryStore<V>,
        session: SessionId,
        holder: Holder,
        asked: Moment,
    ) -> Result<Option<Holder>> {
        if let Some((verdict, seen_at)) = self.judge(session, holder.clone(), asked) {
            let is_recent = asked - seen_at < holder.timeout.finite_or_default() / 8;
            if seen_at > asked || (is_recent && verdict.is_some()) {
                return Ok(verdict);
            }
        }
        self.saw(session, store.read(&AuxiliaryKey::Session(session)).await?);
        Ok(self.judge(session, holder.clone(), asked).map_or(Some(holder), |(verdict, _)| verdict))
    }

    /// Does [`apply`](Self::apply) if the session is known, and also returns when it was last seen.
    fn judge(
        &self,
        session: SessionId,
        holder: Holder,
        asked: Moment,
    ) -> Option<(Option<Holder>, Moment)> {
        let now = self.clock.now();
        Some(match *self.known.lock().get(&cache_key(session))? {
            Known::Ended => (None, Moment::NEVER),
            Known::Present(ref seen) => {
                let with_heartbeat = |shown: Holder| Holder {
                    last_heartbeat: shown.last_heartbeat,
                    expires_in: shown.expires_in,
                    looks_abandoned: shown.looks_abandoned,
                    ..holder.clone()
                };
                (
                    seen.holder(&holder.name, asked, now, SystemTime::now()).map(with_heartbeat),
                    seen.seen_at,
                )
            }
            Known::Missing { since, seen_at } => {
                let expiry = holder.timeout.expiry(since);
                let holder =
                    Holder { expires_in: Some(expiry - now), looks_abandoned: true, ..holder };
                ((asked < expiry).then_some(holder), seen_at)
            }
        })
    }

    /// Makes sure that a session which has expired gets no more heartbeats. It says whether the
    /// session is over, and otherwise that must be judged again.
    pub(super) async fn revoke(
        &self,
        store: &dyn AuxiliaryStore<V>,
        session: SessionId,
        ttl: HeartbeatTimeout,
    ) -> Result<bool> {
        let now = self.clock.now();
        let known = self.known.lock().get(&cache_key(session)).cloned();
        let record = match known {
            Some(Known::Ended) => return Ok(true),
            Some(Known::Missing { since, .. }) => return Ok(now >= ttl.expiry(since)),
            Some(Known::Present(seen)) if now >= ttl.expiry(seen.since) => seen.record,
            Some(Known::Present(_)) | None => return Ok(false),
        };
        let key = AuxiliaryKey::Session(session);
        let is_revoked = store.write(&key, Some(&record), None).await?.is_some();
        if is_revoked {
            self.ended(session);
        }
        Ok(is_revoked)
    }
}
