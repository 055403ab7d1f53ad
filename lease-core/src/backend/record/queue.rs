//! This client's entries in the queues, and how each finds out whether it is first.
//!
//! A waiter looks only at the nearest entry ahead of it. If that one is alive, it is its job to look
//! further. An entry is dead once it has been unchanged for its timeout. That needs no earlier read
//! of it: revisions come from one counter, so an entry whose revision is below that of one of the
//! waiter's own writes has been unchanged since that write. So all the dead expire together.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::{try_join, try_join_all};
use parking_lot::Mutex;

use super::auxiliary::{AuxiliaryKey, Place};
use super::queue_roles::{QueueRoles, Role};
use super::records::{MAX_ROUNDS, Records};
use super::store::RecordStore;
use super::versioned::Versioned;
use crate::backend::claim::Claim;
use crate::backend::format::Occupant;
use crate::backend::queue::LastRefusal;
use crate::types::clock::Moment;
use crate::types::error::Result;
use crate::types::grant::GrantId;
use crate::types::names::LeaseName;
use crate::types::settings::{HeartbeatTimeout, LONGEST_ENTRY_TIMEOUT};
use crate::types::waiter::Waiter;

/// How many entries are read at once.
pub(super) const PIPELINE: usize = 16;

/// For how long a waiter remembers its own writes: long enough to see any entry expire.
const HISTORY: Duration = LONGEST_ENTRY_TIMEOUT;

/// Where a waiter stands.
pub(super) enum Standing {
    First,
    Behind {
        ahead: Place,
        /// How soon that entry can be removed, if it is not renewed.
        expires_in: Option<Duration>,
    },
    /// Its entry has been removed.
    Lost,
}

/// A waiter of this client, from just before it joins until its entry is gone.
struct LocalWaiter<V> {
    /// What its grant's record is to say.
    occupant: Occupant,
    /// There is none while a join is unanswered.
    entry: Option<OwnEntry<V>>,
}

struct OwnEntry<V> {
    place: Place,
    record: Versioned<V>,
    renewed_at: Moment,
    /// The revision of each recent write, and when its answer came. The oldest is first.
    writes: VecDeque<(u64, Moment)>,
    ahead: Option<Place>,
    /// The entry after this one, as last listed.
    next: Option<Place>,
    refusal: Option<LastRefusal>,
    has_touched_the_record: bool,
}

pub(super) struct Queues<S: RecordStore> {
    records: Arc<Records<S>>,
    pub(super) roles: QueueRoles,
    waiters: Mutex<HashMap<GrantId, LocalWaiter<S::Version>>>,
}

impl<S: RecordStore> Queues<S> {
    pub(super) fn new(records: Arc<Records<S>>) -> Self {
        Self { records, roles: QueueRoles::default(), waiters: Mutex::default() }
    }

    /// Says whether the claim with this id has an entry, or may have.
    pub(super) fn has_waiter(&self, id: GrantId) -> bool {
        self.waiters.lock().contains_key(&id)
    }

    /// Returns what the record of a waiter's grant is to say.
    pub(super) fn occupant(&self, id: GrantId) -> Option<Occupant> {
        self.waiters.lock().get(&id).map(|waiter| waiter.occupant.clone())
    }

    /// Makes the claim's entry, and says whether it has one now.
    pub(super) async fn join(&self, claim: &Claim) -> Result<bool> {
        let store = self.records.auxiliary()?;
        let occupant = Occupant::new(claim);
        let timeout = HeartbeatTimeout::from(claim.entry_timeout);
        let stored = Occupant { timeout, last_heartbeat: occupant.since, ..occupant.clone() };
        // An earlier join may have made an entry that this client has not heard of.
        self.remove_entry(&claim.name, claim.id).await?;
        self.waiters.lock().insert(claim.id, LocalWaiter { occupant, entry: None });
        let Some((place, record)) = store.join_queue(&claim.name, &stored).await? else {
            return Ok(false);
        };
        let entry = OwnEntry {
            place,
            writes: [(record.revision, self.records.clock.now())].into(),
            record,
            renewed_at: claim.sent_at,
            ahead: None,
            next: None,
            refusal: None,
            has_touched_the_record: false,
        };
        if let Some(waiter) = self.waiters.lock().get_mut(&claim.id) {
            waiter.entry = Some(entry);
        }
        Ok(true)
    }

    /// Renews the claim's entry if that is due, and says whether it has one.
    pub(super) async fn keep_entry(&self, claim: &Claim) -> Result<bool> {
        let entry = self.with_entry(claim.id, |it| (it.place, it.record.clone(), it.renewed_at));
        let Some((place, mut record, renewed_at)) = entry else { return Ok(false) };
        if !claim.must_renew_entry(renewed_at) {
            return Ok(true);
        }
        let store = self.records.auxiliary()?;
        let key = AuxiliaryKey::Entry(claim.name.clone(), place);
        for _ in 0..MAX_ROUNDS {
            let Some(ours) = record.full_occupant() else { break };
            let beat = Occupant { last_heartbeat: Some(SystemTime::now()), ..ours };
            if let Some(written) = store.write(&key, Some(&record), Some(&beat)).await? {
                let now = self.records.clock.now();
                self.with_entry(claim.id, |entry| entry.renewed(written, claim.sent_at, now));
                return Ok(true);
            }
            // The conflict may be with our own write whose answer was lost.
            let Some(present) = store.read(&key).await? else { break };
            record = present;
        }
        self.forget(&claim.name, claim.id);
        Ok(false)
    }

    /// Lists the queue, unless the entry ahead is known and a read of that costs less.
    pub(super) async fn list_if_needed(&self, claim: &Claim) -> Result<Option<Vec<Place>>> {
        let knows_ahead = self.with_entry(claim.id, |entry| entry.ahead.is_some()) == Some(true);
        // After a handover, the listing tells the new holder who is next.
        let can_skip = knows_ahead && !self.records.auxiliary()?.hands_over();
        if can_skip || self.is_first(claim) {
            return Ok(None);
        }
        self.list_for(claim).await.map(Some)
    }

    /// Finds out where a waiter stands, and removes the dead entries just ahead of it.
    pub(super) async fn standing(
        &self,
        claim: &Claim,
        listed: Option<Vec<Place>>,
    ) -> Result<Standing> {
        let entry = self.with_entry(claim.id, |entry| (entry.place, entry.ahead));
        let Some((own, known)) = entry else { return Ok(Standing::Lost) };
        let places = match (listed, known) {
            (Some(places), _) => places,
            (None, None) => return Ok(Standing::First),
            (None, Some(ahead)) => match self.behind(claim, ahead).await? {
                Some(standing) => return Ok(standing),
                None => self.list_for(claim).await?,
            },
        };
        let Some(index) = places.iter().position(|place| *place == own) else {
            self.forget(&claim.name, claim.id);
            return Ok(Standing::Lost);
        };
        let standing = self.nearest_alive(claim, &places[..index]).await?;
        let ahead = match standing {
            Standing::Behind { ahead, .. } => Some(ahead),
            Standing::First | Standing::Lost => None,
        };
        self.with_entry(claim.id, |entry| entry.ahead = ahead);
        Ok(standing)
    }

    async fn nearest_alive(&self, claim: &Claim, ahead: &[Place]) -> Result<Standing> {
        let (others, nearest) = ahead.split_at(ahead.len().saturating_sub(1));
        for places in [nearest].into_iter().chain(others.rchunks(PIPELINE)) {
            let looks = places.iter().rev().map(|place| self.behind(claim, *place));
            if let Some(standing) = try_join_all(looks).await?.into_iter().flatten().next() {
                return Ok(standing);
            }
        }
        Ok(Standing::First)
    }

    /// Returns the standing behind an entry, unless that is gone, or dead and now removed.
    async fn behind(&self, claim: &Claim, ahead: Place) -> Result<Option<Standing>> {
        let store = self.records.auxiliary()?;
        let key = AuxiliaryKey::Entry(claim.name.clone(), ahead);
        let Some(record) = store.read(&key).await? else { return Ok(None) };
        let since = self.with_entry(claim.id, |own| own.first_write_after(record.revision));
        let expires_in =
            since.flatten().map(|since| since + ahead.timeout - self.records.clock.now());
        if expires_in == Some(Duration::ZERO) && store.remove(&key, Some(&record)).await? {
            return Ok(None);
        }
        Ok(Some(Standing::Behind { ahead, expires_in }))
    }

    async fn list_for(&self, claim: &Claim) -> Result<Vec<Place>> {
        let own = self.with_entry(claim.id, |entry| (entry.place, entry.record.revision));
        let Some((own, revision)) = own else { return Ok(Vec::new()) };
        let mut places =
            self.records.auxiliary()?.list_queue_for(&claim.name, own, revision).await?;
        places.sort_unstable();
        self.with_entry(claim.id, |entry| {
            entry.next = places.iter().find(|place| **place > entry.place).copied();
        });
        Ok(places)
    }

    /// Returns a lease's queue, in its order.
    pub(super) async fn list(&self, name: &LeaseName) -> Result<Vec<Place>> {
        let mut places = self.records.auxiliary()?.list_queue(name).await?;
        places.sort_unstable();
        Ok(places)
    }

    /// Returns the waiters in a lease's queue, but not one that has become its `holder`.
    pub(super) async fn waiters(
        &self,
        name: &LeaseName,
        holder: Option<GrantId>,
    ) -> Result<Vec<Waiter>> {
        let mut places = self.list(name).await?;
        places.retain(|place| Some(place.id) != holder);
        let mut waiters = Vec::new();
        for places in places.chunks(PIPELINE) {
            let occupants = try_join_all(places.iter().map(|it| self.read(name, *it))).await?;
            waiters.extend(occupants.into_iter().flatten().map(Occupant::into_waiter));
        }
        Ok(waiters)
    }

    /// Returns who has an entry.
    pub(super) async fn read(&self, name: &LeaseName, place: Place) -> Result<Option<Occupant>> {
        let key = AuxiliaryKey::Entry(name.clone(), place);
        Ok(self.records.auxiliary()?.read(&key).await?.and_then(|record| record.occupant))
    }

    pub(super) fn is_first(&self, claim: &Claim) -> bool {
        self.roles.get(&claim.name, claim.id) == Some(Role::First)
    }

    pub(super) fn has_touched_the_record(&self, id: GrantId) -> bool {
        self.with_entry(id, |entry| entry.has_touched_the_record) == Some(true)
    }

    pub(super) fn touched_the_record(&self, id: GrantId) {
        self.with_entry(id, |entry| entry.has_touched_the_record = true);
    }

    /// Notes a read of the lease, at `revision`, that did not show the waiter's grant. It returns when
    /// the entry was last renewed.
    pub(super) fn refused(&self, id: GrantId, revision: u64) -> Option<Moment> {
        self.with_entry(id, |entry| {
            // A grant for this entry is later than the entry too, even if the lease has no record.
            let revision = revision.max(entry.record.revision);
            entry.refusal = Some(LastRefusal::new(entry.renewed_at, revision));
            entry.renewed_at
        })
    }

    pub(super) fn renewed_at(&self, id: GrantId) -> Option<Moment> {
        self.with_entry(id, |entry| entry.renewed_at)
    }

    pub(super) fn last_refusal(&self, id: GrantId) -> Option<LastRefusal> {
        self.with_entry(id, |entry| entry.refusal)?
    }

    /// Notes that a waiter has got its lease.
    pub(super) fn served(&self, claim: &Claim) {
        let next = self.with_entry(claim.id, |entry| entry.next).flatten();
        if self.records.store.auxiliary().is_some_and(|store| store.hands_over()) {
            self.roles.set(&claim.name, claim.id, Role::Holder { next, is_following: false });
        } else {
            self.roles.remove(&claim.name, claim.id);
        }
    }

    /// Removes the entry of a waiter that has written its grant, and starts to follow who is next.
    /// After a failure the grant stands, and its next heartbeat or its release removes the entry.
    pub(super) async fn tidy(&self, name: &LeaseName, id: GrantId) {
        let follow = async {
            if self.roles.start_following(name, id) {
                self.roles.saw_queue(name, &self.list(name).await?);
            }
            Ok(())
        };
        if let Err(error) = try_join(follow, self.remove_entry(name, id)).await {
            tracing::debug!("cannot update the queue of {name:?}: {error}");
        }
    }

    /// Removes the entry of the claim with this id, if it may have one.
    pub(super) async fn remove_entry(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        if !self.has_waiter(id) {
            return Ok(());
        }
        // Once the entry is gone, anybody may take a grant that was handed over to it.
        let known = self.with_entry(id, |entry| {
            entry.refusal = None;
            entry.place
        });
        let places = match known {
            Some(place) => vec![place],
            None => self.list(name).await?,
        };
        for place in places.into_iter().filter(|place| place.id == id) {
            let key = AuxiliaryKey::Entry(name.clone(), place);
            self.records.auxiliary()?.remove(&key, None).await?;
        }
        self.forget(name, id);
        Ok(())
    }

    /// Forgets a waiter. An entry that it still has is left to expire.
    pub(super) fn forget(&self, name: &LeaseName, id: GrantId) {
        self.waiters.lock().remove(&id);
        if self.roles.get(name, id) == Some(Role::First) {
            self.roles.remove(name, id);
        }
    }

    fn with_entry<T>(
        &self,
        id: GrantId,
        step: impl FnOnce(&mut OwnEntry<S::Version>) -> T,
    ) -> Option<T> {
        self.waiters.lock().get_mut(&id)?.entry.as_mut().map(step)
    }
}

impl<V> OwnEntry<V> {
    fn renewed(&mut self, record: Versioned<V>, sent_at: Moment, now: Moment) {
        self.writes.push_back((record.revision, now));
        while self.writes.get(1).is_some_and(|(_, answered)| now - *answered > HISTORY) {
            self.writes.pop_front();
        }
        self.record = record;
        self.renewed_at = sent_at;
    }

    /// Returns a moment by which the store had gone past `revision`.
    fn first_write_after(&self, revision: u64) -> Option<Moment> {
        self.writes.iter().find(|(own, _)| *own > revision).map(|(_, answered)| *answered)
    }
}
