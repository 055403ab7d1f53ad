//! The etcd leases that a block's keys are attached to, and the fence that stops late claims.
//!
//! A claim that timed out may still arrive, and its key would then live for as long as the session.
//! So every claim is conditional on the revision of the session's fence key. Writing that key fails
//! all claims that are on their way.
//!
//! A session serves for one Raft term. A leader that wakes from a stall can revoke the sessions that
//! it knew, however well its successor has seen them renewed (etcd issue 15247). It cannot know one
//! that was granted after it had been deposed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{GetOptions, PutOptions, ResponseHeader, Txn, TxnOp};
use futures_util::{StreamExt, TryStreamExt, stream};
use lease_core::{Clock, GrantId, HeartbeatTimeout, Moment, Result};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::connection::Connection;
use crate::pool::{Placement, Pool};
use crate::record::Keys;
use crate::response::revision;

/// With an infinite timeout no lease key is attached to the session, which only has the fence.
const FENCE_ONLY_TTL: Duration = Duration::from_secs(60);

/// How many keep-alives are at the server at once.
const PIPELINE: usize = 32;

/// What this client knows of one session.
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

/// Keeps a block's current session alive, and replaces it when it is gone or outdated.
pub(crate) struct Sessions {
    connection: Arc<Connection>,
    keys: Keys,
    timeout: HeartbeatTimeout,
    /// For how long after a keep-alive the session takes new keys.
    interval: Duration,
    current: Mutex<Option<Session>>,
    /// The current session's. It is locked after `current`.
    pool: Mutex<Pool>,
    /// Lets one claim at a time renew the session or add an etcd lease.
    refreshing: tokio::sync::Mutex<()>,
}

impl Sessions {
    pub(crate) fn new(
        connection: Arc<Connection>,
        keys: Keys,
        timeout: HeartbeatTimeout,
        interval: Duration,
    ) -> Self {
        Self {
            connection,
            keys,
            timeout,
            interval,
            current: Mutex::default(),
            pool: Mutex::default(),
            refreshing: tokio::sync::Mutex::default(),
        }
    }

    /// Says whether the leases' keys are attached to the session. With an infinite TTL they are not.
    pub(crate) fn keys_expire(&self) -> bool {
        self.timeout.finite().is_some()
    }

    /// Returns a session that was kept alive no more than a heartbeat before `sent_at`.
    pub(crate) async fn fresh(&self, sent_at: Moment) -> Result<Session> {
        if let Some(session) = self.if_fresh(sent_at) {
            return Ok(session);
        }
        // Heartbeats never wait for this lock.
        let _one_at_a_time = self.refreshing.lock().await;
        if let Some(session) = self.if_fresh(sent_at) {
            return Ok(session);
        }
        self.renewed(sent_at).await
    }

    /// Does the same, unless that would take a request.
    pub(crate) fn if_fresh(&self, sent_at: Moment) -> Option<Session> {
        let oldest = sent_at - self.interval.min(self.ttl() / 2);
        self.current().filter(|it| !it.is_outdated && it.renewed_at >= oldest)
    }

    /// Returns a session whose TTL has started again since `sent_at`.
    pub(crate) async fn renewed(&self, sent_at: Moment) -> Result<Session> {
        let old = self.current();
        if let Some(session) = old.filter(|session| !session.is_outdated)
            && self.keep_all_alive(session.id, sent_at).await?
        {
            return Ok(session);
        }
        let new = self.create(sent_at, old).await?;
        let mut current = self.current.lock();
        match *current {
            // Another call was faster. Ours has no key yet, and expires.
            Some(other) if old.is_none_or(|old| old.id != other.id) => Ok(other),
            _ => {
                *self.pool.lock() = Pool::new(new.id, sent_at);
                Ok(*current.insert(new))
            }
        }
    }

    async fn create(&self, sent_at: Moment, old: Option<Session>) -> Result<Session> {
        self.check_history().await?;
        let count_only = GetOptions::new().with_count_only();
        let read = self.connection.get(self.keys.probe(), count_only).await?;
        let term = read.header().map_or(0, ResponseHeader::raft_term);
        let id = self.connection.grant_lease(self.ttl()).await?;
        // `abandon` moves only the current session's fence, so the old one's claims must fail now.
        let old_fence = old.map(|old| TxnOp::delete(self.keys.fence(old.id), None));
        let fence = self.write_fence(id, old_fence).await?;
        let fence = fence.ok_or_else(|| self.connection.changed_mid_request())?;
        self.connection.data_loss.wrote_fence(self.keys.fence(id), fence);
        Ok(Session { id, renewed_at: sent_at, term, is_outdated: false, fence })
    }

    /// Looks for the last fence in etcd's history. An idle client's session ends by itself, and a
    /// new store may have passed the old revision since.
    async fn check_history(&self) -> Result<()> {
        let data_loss = &self.connection.data_loss;
        let Some((key, revision)) = data_loss.last_fence() else { return Ok(()) };
        if self.connection.was_missing(key, revision).await? {
            data_loss.notice();
        }
        Ok(())
    }

    /// Says whether an answer that went through a quorum is from the term of `session`. If it is
    /// not, that session is replaced at its next use.
    pub(crate) fn check_term(&self, session: &Session, header: Option<&ResponseHeader>) -> bool {
        // With an infinite timeout, no lease depends on the session.
        let is_same =
            !self.keys_expire() || header.is_some_and(|header| header.raft_term() == session.term);
        self.update_session(session.id, |known| known.is_outdated |= !is_same);
        is_same
    }

    fn ttl(&self) -> Duration {
        self.timeout.finite().unwrap_or(FENCE_ONLY_TTL)
    }

    pub(crate) fn current(&self) -> Option<Session> {
        *self.current.lock()
    }

    /// Returns the etcd lease for a grant's key, which is made if all are full. Returns `None` if
    /// `session` has been replaced.
    pub(crate) async fn place(
        &self,
        session: &Session,
        grant: GrantId,
    ) -> Result<Option<Placement>> {
        if let Some(placement) = self.place_if_room(session, grant) {
            return Ok(Some(placement));
        }
        if !self.pool.lock().belongs_to(session.id) {
            return Ok(None);
        }
        let asked = Clock::boot().now();
        let lease = self.connection.grant_lease(self.ttl()).await?;
        let mut pool = self.pool.lock();
        if !pool.belongs_to(session.id) {
            return Ok(None);
        }
        pool.add(lease, asked);
        Ok(pool.place(grant))
    }

    /// Does [`place`](Self::place) for a claim. Of many at once, only one makes a new etcd lease.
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
        if pool.belongs_to(session.id) { pool.place(grant) } else { None }
    }

    /// Makes room on an etcd lease, once a grant has no key.
    pub(crate) fn remove_grant(&self, grant: GrantId) {
        self.pool.lock().remove_grant(grant);
    }

    /// Locks and returns the revisions of the writes that moved keys to the current session.
    pub(crate) fn moves(&self) -> MappedMutexGuard<'_, HashMap<GrantId, i64>> {
        MutexGuard::map(self.pool.lock(), |pool| &mut pool.moves)
    }

    /// Restarts the TTL of the session's etcd leases, and says whether it is still the session.
    async fn keep_all_alive(&self, id: i64, sent_at: Moment) -> Result<bool> {
        self.pool.lock().drop_empty();
        let leases = self.pool.lock().leases();
        let keep_alives = stream::iter(leases).map(|lease| self.keep_alive(lease, sent_at));
        keep_alives.buffer_unordered(PIPELINE).try_collect::<()>().await?;
        self.update_session(id, |it| it.renewed_at = it.renewed_at.max(sent_at));
        Ok(self.current().is_some_and(|session| session.id == id))
    }

    async fn keep_alive(&self, lease: i64, sent_at: Moment) -> Result<()> {
        if self.connection.keep_alive(lease).await? {
            self.pool.lock().renewed(lease, sent_at);
        } else {
            self.lease_gone(lease);
        }
        Ok(())
    }

    /// Ends the session, and with it whatever keys it has.
    pub(crate) async fn close(&self) -> Result<()> {
        self.current.lock().take();
        let leases = std::mem::take(&mut *self.pool.lock()).leases();
        let revocations = stream::iter(leases).map(|lease| self.connection.revoke_lease(lease));
        revocations.buffer_unordered(PIPELINE).try_collect().await
    }

    /// Fails the claims that are on their way. So does the end of a session, which removes its fence.
    pub(crate) async fn move_fence(&self, session: i64) -> Result<()> {
        match self.write_fence(session, None).await? {
            Some(fence) => self.saw_fence(session, fence),
            None => self.lease_gone(session),
        }
        Ok(())
    }

    /// Writes the fence and returns its new revision, unless the session has expired.
    async fn write_fence(&self, session: i64, also: Option<TxnOp>) -> Result<Option<i64>> {
        let options = PutOptions::new().with_lease(session);
        let put = TxnOp::put(self.keys.fence(session), r#"{"format":1}"#, Some(options));
        let operations: Vec<_> = [put].into_iter().chain(also).collect();
        let written = self.connection.txn_on_session(Txn::new().and_then(operations)).await?;
        written.map(|response| revision(response.header())).transpose()
    }

    /// Notes the revision of a session's fence.
    pub(crate) fn saw_fence(&self, session: i64, revision: i64) {
        self.update_session(session, |known| known.fence = revision);
    }

    fn update_session(&self, id: i64, update: impl FnOnce(&mut Session)) {
        if let Some(session) = self.current.lock().as_mut()
            && session.id == id
        {
            update(session);
        }
    }

    /// Forgets an etcd lease. Call it only when etcd has said that the lease is gone. With its first
    /// etcd lease, the session ends.
    pub(crate) fn lease_gone(&self, lease: i64) {
        // Under this lock, so that nobody finds the session ended before the loss is noted.
        let mut session = self.current.lock();
        session.take_if(|session| session.id == lease);
        let Some(counted_from) = self.pool.lock().remove_lease(lease) else { return };
        // The last tenth allows for the server's clock.
        if Clock::boot().now() < counted_from + self.ttl() / 10 * 9 {
            self.connection.data_loss.notice();
        }
    }
}
