//! The etcd lease that all of a block's keys hang on, and the fence that stops late claims.
//!
//! A claim that timed out may still arrive, and its key would then live for as long as the session.
//! So every claim is conditional on the revision of the session's fence key. Writing that key fails
//! all claims that are on their way.
//!
//! A session serves for one Raft term. A leader that wakes from a stall can revoke the sessions that
//! it knew, however well its successor has seen them renewed (etcd issue 15247). It cannot know one
//! that was granted after it had been deposed.

use std::time::Duration;

use etcd_client::{GetOptions, PutOptions, ResponseHeader, Txn, TxnOp};
use lease_core::{Clock, Error, Moment, Result};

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
    /// The Raft term that a quorum had confirmed before the session was asked for.
    term: u64,
    /// An answer has come from another term.
    is_outdated: bool,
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
        let oldest = sent_at - self.timeouts.heartbeat_interval().min(self.ttl() / 2);
        let fresh = || self.session().filter(|it| !it.is_outdated && it.counted_from >= oldest);
        if let Some(session) = fresh() {
            return Ok(session);
        }
        // Heartbeats never wait for this lock.
        let _one_at_a_time = self.refreshing.lock().await;
        if let Some(session) = fresh() {
            return Ok(session);
        }
        self.renewed_session(sent_at).await
    }

    /// A session whose TTL has started again since `sent_at`.
    pub(crate) async fn renewed_session(&self, sent_at: Moment) -> Result<Session> {
        let old = self.session();
        if let Some(session) = old.filter(|session| !session.is_outdated)
            && self.keep_alive(session.id, sent_at).await?
        {
            return Ok(Session { counted_from: sent_at, ..session });
        }
        let new = self.new_session(sent_at, old).await?;
        let mut current = self.session.lock();
        match *current {
            // Another call was faster. Ours has no key yet, and expires.
            Some(other) if old.is_none_or(|old| old.id != other.id) => Ok(other),
            _ => {
                self.moves.lock().clear();
                Ok(*current.insert(new))
            }
        }
    }

    async fn new_session(&self, sent_at: Moment, old: Option<Session>) -> Result<Session> {
        let read = self.get(self.keys.probe(), GetOptions::new().with_count_only()).await?;
        let term = read.header().map_or(0, ResponseHeader::raft_term);
        let id = self.grant_lease(self.ttl()).await?;
        // `abandon` moves only the present session's fence, so the old one's claims must fail now.
        let old_fence = old.map(|old| TxnOp::delete(self.keys.fence(old.id), None));
        let fence = self.write_fence(id, old_fence).await?.ok_or_else(|| self.unsettled())?;
        Ok(Session { id, counted_from: sent_at, term, is_outdated: false, fence })
    }

    /// Makes an etcd lease, and gives its id.
    pub(crate) async fn grant_lease(&self, ttl: Duration) -> Result<i64> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        let granted = self.connection.call(|client| {
            let mut leases = client.lease_client();
            async move { leases.grant(seconds, None).await }
        });
        Ok(granted.await?.id())
    }

    /// Whether an answer that went through a quorum is from the term of `session`. If it is not,
    /// that session is replaced at its next use.
    pub(crate) fn is_same_term(&self, session: &Session, header: Option<&ResponseHeader>) -> bool {
        // With an infinite timeout, no lease depends on the session.
        let is_same = self.timeouts.heartbeat_timeout().finite().is_none()
            || header.is_some_and(|header| header.raft_term() == session.term);
        self.update_session(session.id, |known| known.is_outdated |= !is_same);
        is_same
    }

    fn ttl(&self) -> Duration {
        self.timeouts.heartbeat_timeout().finite().unwrap_or(FENCE_ONLY_TTL)
    }

    pub(crate) fn session(&self) -> Option<Session> {
        *self.session.lock()
    }

    /// Restarts the session's TTL, and says whether etcd still has it.
    async fn keep_alive(&self, id: i64, sent_at: Moment) -> Result<bool> {
        // Opening the stream sends one keep-alive and awaits its answer.
        let stream = self
            .connection
            .call(|client| {
                let mut leases = client.lease_client();
                async move { unless_expired(leases.keep_alive(id).await) }
            })
            .await?;
        match stream {
            Some(_) => self.update_session(id, |it| it.counted_from = it.counted_from.max(sent_at)),
            None => self.end_session(id),
        }
        Ok(stream.is_some())
    }

    /// Fails the claims that are on their way. So does the end of a session, which removes its fence.
    pub(crate) async fn move_fence(&self, session: i64) -> Result<()> {
        match self.write_fence(session, None).await? {
            Some(fence) => self.update_session(session, |known| known.fence = fence),
            None => self.end_session(session),
        }
        Ok(())
    }

    /// The fence's new revision, unless the session has expired.
    async fn write_fence(&self, session: i64, also: Option<TxnOp>) -> Result<Option<i64>> {
        let options = PutOptions::new().with_lease(session);
        let put = TxnOp::put(self.keys.fence(session), r#"{"format":1}"#, Some(options));
        let operations: Vec<_> = [put].into_iter().chain(also).collect();
        let written = self.txn_on_session(Txn::new().and_then(operations)).await?;
        written.map(|response| revision(response.header())).transpose()
    }

    pub(crate) fn update_session(&self, id: i64, update: impl FnOnce(&mut Session)) {
        self.session.lock().as_mut().filter(|session| session.id == id).map(update);
    }

    /// Call only when etcd has said that the session is gone.
    pub(crate) fn end_session(&self, id: i64) {
        let mut session = self.session.lock();
        let Some(ended) = session.take_if(|session| session.id == id) else { return };
        // The last tenth allows for the server's clock.
        if Clock::boot().now() < ended.counted_from + self.ttl() / 10 * 9 {
            self.data_loss.notice();
        }
    }
}
