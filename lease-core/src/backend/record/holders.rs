//! Who holds a lease, where its record alone does not say.
//!
//! A record that names a session lives as long as that session. One that was handed over lives no
//! longer than its waiter's entry. That entry goes only after the waiter has written the record
//! itself, has given up, or has been silent past the grant's deadline.

use std::sync::Arc;

use super::other_sessions::OtherSessions;
use super::queue::Queues;
use super::records::{MAX_ROUNDS, Record, Records, Seen};
use super::session_id::SessionLink;
use super::store::RecordStore;
use crate::types::clock::Moment;
use crate::types::error::Result;
use crate::types::holder::Holder;
use crate::types::names::LeaseName;

pub(super) struct Holders<S: RecordStore> {
    records: Arc<Records<S>>,
    queues: Arc<Queues<S>>,
    pub(super) sessions: OtherSessions<S::Version>,
}

impl<S: RecordStore> Holders<S> {
    pub(super) fn new(records: Arc<Records<S>>, queues: Arc<Queues<S>>) -> Self {
        Self { sessions: OtherSessions::new(records.clock), records, queues }
    }

    /// Returns the holder of a record, unless the lease was free or had expired by `asked`.
    pub(super) async fn of(
        &self,
        name: &LeaseName,
        seen: &Seen<S>,
        asked: Moment,
    ) -> Result<Option<Holder>> {
        let mut later = None;
        for _ in 0..MAX_ROUNDS {
            let seen = later.as_ref().unwrap_or(seen);
            let Some(holder) = self.as_recorded(name, seen, asked).await? else { return Ok(None) };
            if !self.is_handed_over(&seen.record) {
                return Ok(Some(holder));
            }
            if let Some(holder) = self.as_its_entry_says(holder).await? {
                return Ok(Some(holder));
            }
            // The waiter may have written the record, and then removed its entry.
            let present = self.records.read(name).await?;
            later = present.filter(|it| it.record.revision > seen.record.revision);
            if later.is_none() {
                return Ok(None);
            }
        }
        Err(self.records.contended(name))
    }

    /// Does the same, but takes a grant that was handed over for a live one.
    pub(super) async fn as_recorded(
        &self,
        name: &LeaseName,
        seen: &Seen<S>,
        asked: Moment,
    ) -> Result<Option<Holder>> {
        let Some(holder) = self.records.holder(name, seen, asked) else { return Ok(None) };
        let (Some(link), Some(store)) =
            (link_of::<S>(&seen.record), self.records.store.auxiliary())
        else {
            return Ok(Some(holder));
        };
        let holder = Holder { timeout: link.ttl(), ..holder };
        self.sessions.apply(store, link.session, holder, asked).await
    }

    /// Makes sure that a record with no live holder gets no more heartbeats from elsewhere, so that a
    /// swap of it is safe. If this says no, the record must be judged again.
    pub(super) async fn revoke_session(&self, record: &Record<S>) -> Result<bool> {
        let Some(link) = link_of::<S>(record) else { return Ok(true) };
        self.sessions.revoke(self.records.auxiliary()?, link.session, link.ttl()).await
    }

    pub(super) fn is_handed_over(&self, record: &Record<S>) -> bool {
        self.records.store.auxiliary().is_some_and(|store| store.is_handed_over(record))
    }

    /// Gives a grant that was handed over the details of its waiter, unless that one's entry is gone.
    async fn as_its_entry_says(&self, holder: Holder) -> Result<Option<Holder>> {
        for place in self.queues.list(&holder.name).await? {
            if place.id == holder.grant
                && let Some(waiter) = self.queues.read(&holder.name, place).await?
            {
                return Ok(Some(Holder { owner: waiter.owner, note: waiter.note, ..holder }));
            }
        }
        Ok(None)
    }
}

fn link_of<S: RecordStore>(record: &Record<S>) -> Option<SessionLink> {
    record.occupant.as_ref().and_then(SessionLink::of)
}
