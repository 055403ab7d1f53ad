//! The etcd lease that all of a block's keys hang on, and the fence that stops late claims.
//!
//! A claim that timed out may still arrive, and its key would then live for as long as the session.
//! So every claim is conditional on the revision of the session's fence key. Writing that key fails
//! all claims that are on their way.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use etcd_client::{PutOptions, ResponseHeader};
use lease_core::{Error, Moment, Result};

use crate::error::is_lease_gone;
use crate::store::EtcdStore;

/// With an infinite timeout no lease key hangs on the session, which then only carries the fence.
const FENCE_ONLY_TTL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) struct Session {
    pub(crate) id: i64,
    /// No later than the sending of the last confirmed keep-alive. A key that joins the session
    /// now expires one TTL after that, not one TTL after its claim.
    pub(crate) counted_from: Moment,
    /// The latest Raft term known before that keep-alive was sent.
    pub(crate) term: u64,
    /// The fence's revision, as last seen.
    pub(crate) fence: i64,
}

pub(crate) fn revision(header: Option<&ResponseHeader>) -> Result<i64> {
    let missing = || Error::Unavailable("etcd answered without a revision".into());
    header.map(ResponseHeader::revision).ok_or_else(missing)
}

/// `None` if etcd no longer has the session.
pub(crate) fn unless_expired<T>(
    result: Result<T, etcd_client::Error>,
) -> Result<Option<T>, etcd_client::Error> {
    match result {
        Err(error) if is_lease_gone(&error) => Ok(None),
        other => other.map(Some),
    }
}

impl EtcdStore {
    /// A session that was kept alive no more than a heartbeat before `sent_at`.
    pub(crate) async fn fresh_session(&self, sent_at: Moment) -> Result<Session> {
        let ttl = self.timeouts.heartbeat_timeout().finite().unwrap_or(FENCE_ONLY_TTL);
        let oldest = sent_at - self.timeouts.heartbeat_interval().min(ttl / 2);
        let fresh = || self.session().filter(|session| session.counted_from >= oldest);
        if let Some(session) = fresh() {
            return Ok(session);
        }
        // Heartbeats never wait for this lock.
        let _one_at_a_time = self.refreshing.lock().await;
        if let Some(session) = fresh() {
            return Ok(session);
        }
        if let Some(session) = self.keep_alive(sent_at).await? {
            return Ok(session);
        }
        let seconds = ttl.as_secs_f64().ceil() as i64;
        let granted = self
            .connection
            .call(|client| {
                let mut leases = client.lease_client();
                async move { leases.grant(seconds, None).await }
            })
            .await?;
        let (id, term) = (granted.id(), self.note_term(granted.header()));
        let expired =
            || Error::Unavailable("a new etcd lease expired before it could be used".into());
        let fence = self.move_fence(id).await?.ok_or_else(expired)?;
        Ok(*self.session.lock().insert(Session { id, counted_from: sent_at, term, fence }))
    }

    /// Records and returns the Raft term of an answer that went through a quorum.
    pub(crate) fn note_term(&self, header: Option<&ResponseHeader>) -> u64 {
        let term = header.map_or(0, ResponseHeader::raft_term);
        self.term.store(term, Relaxed);
        term
    }

    pub(crate) fn session(&self) -> Option<Session> {
        *self.session.lock()
    }

    /// Restarts the session's TTL. `None` if there is no session any more.
    pub(crate) async fn keep_alive(&self, sent_at: Moment) -> Result<Option<Session>> {
        let Some(session) = self.session() else { return Ok(None) };
        let term = self.term.load(Relaxed);
        // Opening the stream sends one keep-alive and awaits its answer.
        let stream = self
            .connection
            .call(|client| {
                let mut leases = client.lease_client();
                async move { unless_expired(leases.keep_alive(session.id).await) }
            })
            .await?;
        if stream.is_none() {
            self.end_session(session.id);
            return Ok(None);
        }
        self.update_session(session.id, |known| {
            if sent_at >= known.counted_from {
                (known.counted_from, known.term) = (sent_at, term);
            }
        });
        Ok(Some(Session { counted_from: sent_at, term, ..session }))
    }

    /// Writes the fence, and gives its new revision. `None` if the session has expired, which
    /// removes the fence and fails late claims just as well.
    pub(crate) async fn move_fence(&self, session: i64) -> Result<Option<i64>> {
        let (key, options) = (self.keys.fence(session), PutOptions::new().with_lease(session));
        let put = self
            .connection
            .call(|client| {
                let mut kv = client.kv_client();
                async move { unless_expired(kv.put(key, r#"{"format":1}"#, Some(options)).await) }
            })
            .await?;
        let fence = put.map(|put| revision(put.header())).transpose()?;
        match fence {
            Some(fence) => self.update_session(session, |known| known.fence = fence),
            None => self.end_session(session),
        }
        Ok(fence)
    }

    pub(crate) fn update_session(&self, id: i64, update: impl FnOnce(&mut Session)) {
        self.session.lock().as_mut().filter(|session| session.id == id).map(update);
    }

    /// Call only when etcd has said that the session is gone.
    pub(crate) fn end_session(&self, id: i64) {
        self.session.lock().take_if(|session| session.id == id);
    }
}
