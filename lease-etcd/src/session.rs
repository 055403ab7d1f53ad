//! The etcd leases that a block's keys hang on, and the fence that stops late claims.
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
use futures_util::{StreamExt, TryStreamExt, stream};
use lease_core::{Clock, Error, GrantId, Moment, Result};

use crate::error::is_lease_gone;
use crate::pool::{Placement, Pool};
use crate::store::EtcdStore;

/// With an infinite timeout no lease key hangs on the session, which then only carries the fence.
const FENCE_ONLY_TTL: Duration = Duration::from_secs(60);

/// How many keep-alives are at the server at once.
const PIPELINE: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Session {
    /// Its first etcd lease. The [`Pool`] has them all.
    pub(crate) id: i64,
    /// When its etcd leases were last kept alive.
    renewed_at: Moment,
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
        let fresh = || self.session().filter(|it| !it.is_outdated && it.renewed_at >= oldest);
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
            && self.keep_all_alive(session.id, sent_at).await?
        {
            return Ok(session);
        }
        let new = self.new_session(sent_at, old).await?;
        let mut current = self.session.lock();
        match *current {
            // Another call was faster. Ours has no key yet, and expires.
            Some(other) if old.is_none_or(|old| old.id != other.id) => Ok(other),
            _ => {
                *self.pool.lock() = Pool::new(new.id, sent_at);
                Ok(*current.insert(new))
            }
        }
    }

    async fn new_session(&self, sent_at: Moment, old: Option<Session>) -> Result<Session> {
        self.data_loss.check_history(&self.connection).await?;
        let read = self.get(self.keys.probe(), GetOptions::new().with_count_only()).await?;
        let term = read.header().map_or(0, ResponseHeader::raft_term);
        let id = self.grant_lease(self.ttl()).await?;
        // `abandon` moves only the present session's fence, so the old one's claims must fail now.
        let old_fence = old.map(|old| TxnOp::delete(self.keys.fence(old.id), None));
        let fence = self.write_fence(id, old_fence).await?.ok_or_else(|| self.unsettled())?;
        self.data_loss.wrote_fence(self.keys.fence(id), fence);
        Ok(Session { id, renewed_at: sent_at, term, is_outdated: false, fence })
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

    /// The etcd lease for a grant's key, which is made if all are full. `None` if `session` has
    /// been replaced.
    pub(crate) async fn place(
        &self,
        session: &Session,
        grant: GrantId,
    ) -> Result<Option<Placement>> {
        if let Some(placement) = self.place_if_room(session, grant) {
            return Ok(Some(placement));
        } else if !self.pool.lock().belongs_to(session.id) {
            return Ok(None);
        }
        let asked = Clock::boot().now();
        let lease = self.grant_lease(self.ttl()).await?;
        let mut pool = self.pool.lock();
        if !pool.belongs_to(session.id) {
            return Ok(None);
        }
        pool.add(lease, asked);
        Ok(pool.place(grant))
    }

    /// [`place`](Self::place) for a claim. Of many at once, only one makes a new etcd lease.
    pub(crate) async fn place_claim(
        &self,
        session: &Session,
        grant: GrantId,
    ) -> Result<Option<Placement>> {
        if let Some(placement) = self.place_if_room(session, grant) {
            return Ok(Some(placement));
        }
        let _one_at_a_time = self.refreshing.lock().await;
        self.place(session, grant).await
    }

    fn place_if_room(&self, session: &Session, grant: GrantId) -> Option<Placement> {
        let mut pool = self.pool.lock();
        pool.belongs_to(session.id).then(|| pool.place(grant))?
    }

    /// Restarts the TTL of the session's etcd leases, and says whether it is still the session.
    async fn keep_all_alive(&self, id: i64, sent_at: Moment) -> Result<bool> {
        self.pool.lock().drop_empty();
        let leases = self.pool.lock().leases();
        let keep_alives = stream::iter(leases).map(|lease| self.keep_alive(lease, sent_at));
        keep_alives.buffer_unordered(PIPELINE).try_collect::<()>().await?;
        self.update_session(id, |it| it.renewed_at = it.renewed_at.max(sent_at));
        Ok(self.session().is_some_and(|session| session.id == id))
    }

    async fn keep_alive(&self, lease: i64, sent_at: Moment) -> Result<()> {
        // Opening the stream sends one keep-alive and awaits its answer.
        let stream = self.connection.call(|client| {
            let mut leases = client.lease_client();
            async move { unless_expired(leases.keep_alive(lease).await) }
        });
        match stream.await? {
            Some(_) => self.pool.lock().renewed(lease, sent_at),
            None => self.lease_gone(lease),
        }
        Ok(())
    }

    /// Ends the session, and with it whatever keys it has.
    pub(crate) async fn close_session(&self) -> Result<()> {
        self.session.lock().take();
        let leases = std::mem::take(&mut *self.pool.lock()).leases();
        let revoke = |lease| {
            self.connection.call(move |client| {
                let mut leases = client.lease_client();
                async move { unless_expired(leases.revoke(lease).await).map(drop) }
            })
        };
        stream::iter(leases).map(revoke).buffer_unordered(PIPELINE).try_collect().await
    }

    /// Fails the claims that are on their way. So does the end of a session, which removes its fence.
    pub(crate) async fn move_fence(&self, session: i64) -> Result<()> {
        match self.write_fence(session, None).await? {
            Some(fence) => self.update_session(session, |known| known.fence = fence),
            None => self.lease_gone(session),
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

    /// Call only when etcd has said that this etcd lease is gone. With its first, the session ends.
    pub(crate) fn lease_gone(&self, lease: i64) {
        // Under this lock, so that nobody finds the session ended before the loss is noted.
        let mut session = self.session.lock();
        session.take_if(|session| session.id == lease);
        let Some(counted_from) = self.pool.lock().remove_lease(lease) else { return };
        // The last tenth allows for the server's clock.
        if Clock::boot().now() < counted_from + self.ttl() / 10 * 9 {
            self.data_loss.notice();
        }
    }
}
