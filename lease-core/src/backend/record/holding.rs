//! Heartbeats and releases.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::join;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::auxiliary::Place;
use super::own_session::OwnSession;
use super::queue::Queues;
use super::queue_roles::Role;
use super::records::{Records, Rewrite};
use super::session_id::SessionLink;
use super::store::RecordStore;
use crate::backend::claim::Renewal;
use crate::backend::format::Occupant;
use crate::types::clock::Moment;
use crate::types::error::{Error, Result};
use crate::types::grant::{Grant, GrantId};
use crate::types::names::LeaseName;
use crate::types::settings::HeartbeatTimeout;

/// The owner in a grant that is handed over, until its waiter writes it. Look-ups show the entry's.
const NEXT_WAITER: &str = "(the next waiter)";

/// The grant stands, with the deadline that it had.
const NOT_EXTENDED: Renewal = Renewal::Renewed { counted_from: Moment::from_nanos(0) };

pub(super) struct Holdings<S: RecordStore> {
    records: Arc<Records<S>>,
    queues: Arc<Queues<S>>,
    session: Option<Arc<OwnSession<S::Version>>>,
}

impl<S: RecordStore> Holdings<S> {
    pub(super) fn new(
        records: Arc<Records<S>>,
        queues: Arc<Queues<S>>,
        session: Option<Arc<OwnSession<S::Version>>>,
    ) -> Self {
        Self { records, queues, session }
    }

    /// Sends one heartbeat, and returns what became of each grant.
    pub(super) async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        let links: Vec<_> = grants.iter().map(|it| self.session.as_ref()?.link_of(it.id)).collect();
        let link = links.iter().flatten().next().copied();
        let confirmed = match link {
            Some(link) => self.renew_session(link, sent_at).await?,
            None => None,
        };
        let renew = async |(grant, own_link): (&Grant, Option<SessionLink>)| {
            let renewal = match (own_link, &confirmed) {
                (None, _) => self.renew_alone(grant, sent_at).await,
                (_, Some(read)) if own_link == link => self.confirm(grant, read, sent_at).await,
                (Some(_), _) => Ok(Renewal::Gone { successor: None }),
            };
            match renewal {
                Ok(Renewal::Renewed { .. }) => self.queues.tidy(&grant.name, grant.id).await,
                // One damaged record must not fail the heartbeat of the others.
                Err(Error::Damaged(_)) if grants.len() > 1 => return Ok(NOT_EXTENDED),
                _ => {}
            }
            renewal
        };
        let renewals: Vec<_> = grants.iter().zip(links).map(renew).collect();
        stream::iter(renewals)
            .buffered(self.records.store.pace().requests.get())
            .try_collect()
            .await
    }

    /// Writes the session's record, and then returns the grants that the store shows in one read. It
    /// returns `None` if the session is over.
    async fn renew_session(
        &self,
        link: SessionLink,
        sent_at: Moment,
    ) -> Result<Option<HashMap<GrantId, u64>>> {
        let Some(session) = &self.session else { return Ok(None) };
        let store = self.records.auxiliary()?;
        let Some(written) = session.renew(store, link, sent_at).await? else { return Ok(None) };
        let leases = store.read_leases_of(written.session, written.revision).await?;
        let grants =
            leases.into_iter().filter_map(|(_, it)| Some((it.occupant?.grant, it.revision)));
        Ok(Some(grants.collect()))
    }

    /// Lets the session's heartbeat count for a grant, if a later read shows that grant. Otherwise
    /// an evicted holder would never stop.
    async fn confirm(
        &self,
        grant: &Grant,
        read: &HashMap<GrantId, u64>,
        sent_at: Moment,
    ) -> Result<Renewal> {
        let renewed = Renewal::Renewed { counted_from: sent_at };
        if let Some(revision) = read.get(&grant.id) {
            if let Some(known) = self.records.observed.lock().at(&grant.name, *revision) {
                known.seen_at = known.seen_at.max(sent_at);
            }
            return Ok(renewed);
        }
        Ok(match self.records.read(&grant.name).await?.and_then(|seen| seen.record.occupant) {
            Some(occupant) if occupant.grant == grant.id => renewed,
            other => Renewal::Gone { successor: other.map(|occupant| occupant.owner) },
        })
    }

    async fn renew_alone(&self, grant: &Grant, sent_at: Moment) -> Result<Renewal> {
        if self.has_lost_its_session(grant).await? {
            return Ok(Renewal::Gone { successor: None });
        }
        let beat = |old: &Occupant| {
            // A grant that was handed over gets its waiter's details and whole timeout.
            let ours = match self.queues.occupant(grant.id).filter(|_| old.since.is_none()) {
                Some(waiter) => Occupant { since: Some(SystemTime::now()), ..waiter },
                None => old.clone(),
            };
            // Somebody may have touched the record since the claim, so its revision is not the token.
            Some(Occupant {
                token: Some(grant.token),
                last_heartbeat: Some(SystemTime::now()),
                ..ours
            })
        };
        Ok(match self.records.rewrite(&grant.name, grant.id, beat).await? {
            Rewrite::Written { is_visible: true } => Renewal::Renewed { counted_from: sent_at },
            Rewrite::Written { .. } => NOT_EXTENDED,
            Rewrite::Gone(successor) => Renewal::Gone { successor },
        })
    }

    /// Says whether the record of a grant outside the current session names an earlier one. A
    /// heartbeat of that record would keep nobody out.
    async fn has_lost_its_session(&self, grant: &Grant) -> Result<bool> {
        if SessionLink::in_id(grant.id).is_none() {
            return Ok(false);
        }
        let record = match self.records.last_of(&grant.name, grant.id) {
            Some(record) => Some(record),
            None => self.records.read(&grant.name).await?.map(|seen| seen.record),
        };
        let occupant = record.and_then(|record| record.occupant).filter(|it| it.grant == grant.id);
        Ok(occupant.is_some_and(|occupant| SessionLink::of(&occupant).is_some()))
    }

    /// Frees a grant of this client's, or hands it over, and says whether it was still there.
    pub(super) async fn release(&self, name: &LeaseName, id: GrantId) -> Result<bool> {
        let next = self.end_grant(name, id);
        let free = async {
            if let Some(next) = next
                && self.hand_over(name, id, next).await?
            {
                return Ok(true);
            }
            self.free(name, id).await
        };
        // The removal is sent second. Without its entry, a grant that was handed over is anybody's to
        // take, and this release would not find it.
        let (was_there, removed) = join(free, self.queues.remove_entry(name, id)).await;
        match removed {
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => self.queues.forget(name, id),
            Ok(()) => {}
        }
        was_there
    }

    /// Writes `successor` in place of anybody's grant, and says whether that was still there.
    pub(super) async fn replace(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
    ) -> Result<bool> {
        let rewrite = self.records.rewrite(name, id, |_| Some(successor.clone())).await?;
        if matches!(rewrite, Rewrite::Gone(_)) {
            return Ok(false);
        }
        self.end_grant(name, id);
        self.queues.remove_entry(name, id).await?;
        Ok(true)
    }

    /// Forgets a grant of this client's, and returns the waiter that was to follow it.
    fn end_grant(&self, name: &LeaseName, id: GrantId) -> Option<Place> {
        if let Some(session) = &self.session {
            session.remove_grant(id);
        }
        match self.queues.roles.remove(name, id)? {
            Role::Holder { next, .. } => next,
            Role::First => None,
        }
    }

    /// Frees anybody's grant, and says whether it was still there.
    pub(super) async fn free(&self, name: &LeaseName, id: GrantId) -> Result<bool> {
        Ok(matches!(self.records.rewrite(name, id, |_| None).await?, Rewrite::Written { .. }))
    }

    /// Writes the next waiter's grant in place of this one, and says whether it could.
    async fn hand_over(&self, name: &LeaseName, id: GrantId, next: Place) -> Result<bool> {
        let Some(record) = self.records.last_of(name, id) else { return Ok(false) };
        let waiter = Occupant {
            grant: next.id,
            owner: NEXT_WAITER.parse()?,
            note: None,
            timeout: HeartbeatTimeout::Finite(next.timeout),
            token: None,
            since: None,
            last_heartbeat: Some(SystemTime::now()),
        };
        let written = self.records.auxiliary()?.hand_over(name, &record, &waiter).await?;
        let Some(written) = written else { return Ok(false) };
        self.records.saw_unless_outdated(name, written);
        Ok(true)
    }
}
