//! The one record whose heartbeat keeps all of this client's leases alive.
//!
//! Those leases' records never change. So they are written as infinite, or a client that knows no
//! sessions would take them. A session that is revoked or missing is never used again.

use std::collections::HashSet;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::auxiliary::{AuxiliaryKey, AuxiliaryStore};
use super::records::MAX_ROUNDS;
use super::session_id::{SessionId, SessionLink};
use super::versioned::Versioned;
use crate::backend::claim::Claim;
use crate::backend::format::Occupant;
use crate::types::clock::Moment;
use crate::types::error::{Error, Result};
use crate::types::grant::GrantId;
use crate::types::settings::TimeoutSettings;

pub(super) struct OwnSession<V> {
    timeouts: TimeoutSettings,
    current: Mutex<Option<Session<V>>>,
    /// Lets one claim at a time write the record. Heartbeats never wait for it.
    refreshing: tokio::sync::Mutex<()>,
}

struct Session<V> {
    link: SessionLink,
    record: Stored<V>,
    /// How many grant ids it has given out.
    count: u32,
    /// The grants whose records name it.
    grants: HashSet<GrantId>,
}

#[derive(Clone)]
enum Stored<V> {
    NotYet,
    /// Its creation has been sent. If that goes unanswered the session is given up, since the request
    /// could still arrive after a revocation and a sweep.
    InDoubt,
    Written {
        record: Box<Versioned<V>>,
        sent_at: Moment,
    },
}

/// A confirmed write of the session's record.
#[derive(Clone, Copy)]
pub(super) struct SessionHeartbeat {
    pub(super) session: SessionId,
    pub(super) revision: u64,
}

impl<V: Clone> OwnSession<V> {
    pub(super) fn new(timeouts: TimeoutSettings) -> Self {
        Self { timeouts, current: Mutex::default(), refreshing: tokio::sync::Mutex::default() }
    }

    /// Returns a grant id that names the current session, which need not be in the store yet.
    pub(super) fn grant_id(&self, random: GrantId) -> GrantId {
        let mut current = self.current.lock();
        if current.is_none() {
            let new =
                |link| Session { link, record: Stored::NotYet, count: 0, grants: HashSet::new() };
            *current = SessionLink::new(random, self.timeouts.heartbeat_timeout()).map(new);
        }
        let Some(session) = current.as_mut() else { return random };
        session.count = session.count.wrapping_add(1);
        session.link.grant_id(session.count)
    }

    /// Makes sure that the session which a claim's id names has had a recent heartbeat, and returns
    /// when that was sent. It returns `None` if that session is over.
    pub(super) async fn prepare(
        &self,
        store: &dyn AuxiliaryStore<V>,
        link: SessionLink,
        claim: &Claim,
    ) -> Result<Option<Moment>> {
        let oldest = claim.sent_at - self.timeouts.heartbeat_interval();
        let _one_at_a_time = self.refreshing.lock().await;
        let heartbeat = match self.stored(link) {
            Some(Stored::Written { sent_at, .. }) if sent_at >= oldest => return Ok(Some(sent_at)),
            Some(Stored::Written { .. }) => self.renew(store, link, claim.sent_at).await?,
            Some(Stored::NotYet) => self.create(store, link, claim).await?,
            Some(Stored::InDoubt) | None => self.end(link),
        };
        Ok(heartbeat.map(|_| claim.sent_at))
    }

    async fn create(
        &self,
        store: &dyn AuxiliaryStore<V>,
        link: SessionLink,
        claim: &Claim,
    ) -> Result<Option<SessionHeartbeat>> {
        self.update(link, |session| session.record = Stored::InDoubt);
        let occupant = Occupant {
            grant: link.grant_id(0),
            note: None,
            timeout: link.ttl(),
            last_heartbeat: Some(SystemTime::now()),
            ..Occupant::new(claim)
        };
        let key = AuxiliaryKey::Session(link.session);
        match store.write(&key, None, Some(&occupant)).await {
            Ok(Some(record)) => Ok(self.written(link, record, claim.sent_at)),
            Ok(None) => Ok(self.end(link)),
            Err(error) => {
                self.end(link);
                Err(error)
            }
        }
    }

    /// Writes a heartbeat of a session. It returns `None` if that session is over.
    pub(super) async fn renew(
        &self,
        store: &dyn AuxiliaryStore<V>,
        link: SessionLink,
        sent_at: Moment,
    ) -> Result<Option<SessionHeartbeat>> {
        let Some(Stored::Written { record, .. }) = self.stored(link) else { return Ok(None) };
        let key = AuxiliaryKey::Session(link.session);
        let mut record = *record;
        for _ in 0..MAX_ROUNDS {
            let Some(ours) = record.occupant.clone() else { return Ok(self.end(link)) };
            let beat = Occupant { last_heartbeat: Some(SystemTime::now()), ..ours };
            if let Some(written) = store.write(&key, Some(&record), Some(&beat)).await? {
                return Ok(self.written(link, written, sent_at));
            }
            // The conflict may be with our own write whose answer was lost.
            let Some(present) = store.read(&key).await? else { return Ok(self.end(link)) };
            record = present;
        }
        Err(Error::Unavailable("the record of this client's session keeps changing".into()))
    }

    /// Notes that a grant's record may name the session.
    pub(super) fn add_grant(&self, link: SessionLink, id: GrantId) {
        self.update(link, |session| {
            session.grants.insert(id);
        });
    }

    pub(super) fn remove_grant(&self, id: GrantId) {
        if let Some(session) = self.current.lock().as_mut() {
            session.grants.remove(&id);
        }
    }

    /// Returns the current session, if it keeps this grant alive.
    pub(super) fn link_of(&self, id: GrantId) -> Option<SessionLink> {
        self.current.lock().as_ref().filter(|it| it.grants.contains(&id)).map(|it| it.link)
    }

    /// Removes the record, once the session has no leases.
    pub(super) async fn close(&self, store: &dyn AuxiliaryStore<V>) -> Result<()> {
        let session = self.current.lock().take();
        if let Some(session) = session.filter(|it| !matches!(it.record, Stored::NotYet)) {
            store.remove(&AuxiliaryKey::Session(session.link.session), None).await?;
        }
        Ok(())
    }

    fn stored(&self, link: SessionLink) -> Option<Stored<V>> {
        self.current.lock().as_ref().filter(|it| it.link == link).map(|it| it.record.clone())
    }

    fn update(&self, link: SessionLink, change: impl FnOnce(&mut Session<V>)) {
        if let Some(session) = self.current.lock().as_mut().filter(|it| it.link == link) {
            change(session);
        }
    }

    fn written(
        &self,
        link: SessionLink,
        record: Versioned<V>,
        sent_at: Moment,
    ) -> Option<SessionHeartbeat> {
        let revision = record.revision;
        self.update(link, |session| match &session.record {
            Stored::Written { record: later, .. } if later.revision > revision => {}
            _ => session.record = Stored::Written { record: Box::new(record), sent_at },
        });
        Some(SessionHeartbeat { session: link.session, revision })
    }

    /// Gives the session up, so that the next grant id names a new one. It returns no heartbeat.
    fn end(&self, link: SessionLink) -> Option<SessionHeartbeat> {
        self.current.lock().take_if(|session| session.link == link);
        None
    }
}
