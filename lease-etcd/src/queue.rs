//! This client's entries in the queues.
//!
//! An entry is a key whose value is the waiter's grant, ready to be written, and its place is the
//! revision of its creation. The entries share a session with a short TTL, so etcd removes those of
//! the dead by itself.

use std::collections::HashMap;
use std::sync::Arc;

use etcd_client::{
    Compare, CompareOp, GetOptions, KeyValue, PutOptions, ResponseHeader, SortOrder, SortTarget,
    Txn, TxnOp, TxnResponse,
};
use lease_core::backend::{Claim, Claimed, LastRefusal, Occupant, Queued};
use lease_core::{GrantId, Holder, LeaseName, Result, TimeoutSettings, Waiter};
use parking_lot::Mutex;

use crate::connection::Connection;
use crate::pool::Placement;
use crate::record::{self, Keys};
use crate::response::{all_found, found, revision};
use crate::session::{Session, Sessions};

/// The session and the etcd lease that an entry belongs on.
#[derive(Clone, Copy)]
pub(crate) struct EntryLease {
    session: Session,
    placement: Placement,
}

/// What a waiter finds when it looks at its lease.
pub(crate) enum Standing {
    Answered(Claimed),
    /// It may write its grant, on these conditions.
    Due(Vec<Compare>),
    /// Its entry was lost or moved, so it must start again.
    Changed,
}

struct OwnEntry {
    created: i64,
    /// With the etcd lease that the entry was on.
    refusal: Option<(LastRefusal, i64)>,
    /// The revision and the etcd lease of the last write of its grant that the watch has shown.
    grant: Option<(i64, i64)>,
}

pub(crate) struct Queues {
    connection: Arc<Connection>,
    keys: Keys,
    sessions: Sessions,
    entries: Mutex<HashMap<GrantId, OwnEntry>>,
}

impl Queues {
    pub(crate) fn new(connection: Arc<Connection>, keys: Keys, timeouts: TimeoutSettings) -> Self {
        let ttl = timeouts.entry_timeout();
        let sessions = Sessions::new(connection.clone(), keys.clone(), Some(ttl).into(), ttl / 4);
        Self { connection, keys, sessions, entries: Mutex::default() }
    }

    pub(crate) fn has_entry(&self, id: GrantId) -> bool {
        self.entries.lock().contains_key(&id)
    }

    /// Says whether an entry can be made with no further request.
    pub(crate) fn has_session(&self, claim: &Claim) -> bool {
        self.sessions.if_fresh(claim.sent_at).is_some()
    }

    /// Renews the entries' session if that is due, and returns the etcd lease for the claim's entry.
    pub(crate) async fn lease_for(&self, claim: &Claim) -> Result<Option<EntryLease>> {
        let session = self.sessions.fresh(claim.sent_at).await?;
        let placement = self.sessions.place_claim(&session, claim.id).await?;
        Ok(placement.map(|placement| EntryLease { session, placement }))
    }

    /// Finds out which of the entries' etcd leases have expired.
    pub(crate) async fn check_session(&self, claim: &Claim) -> Result<()> {
        self.sessions.renewed(claim.sent_at).await.map(drop)
    }

    /// Returns a condition that is true while a lease has no waiter.
    pub(crate) fn is_empty(&self, name: &LeaseName) -> Compare {
        Compare::create_revision(self.keys.queue(name), CompareOp::Equal, 0).with_prefix()
    }

    /// Returns the operations that make the claim's entry, and read it and the one ahead.
    pub(crate) fn join(&self, claim: &Claim, lease: EntryLease) -> [TxnOp; 2] {
        let last_two = newest_first().with_limit(2);
        [self.put_entry(claim, lease), TxnOp::get(self.keys.queue(&claim.name), Some(last_two))]
    }

    /// Takes the response to those operations. It returns the answer, unless the waiter must look again.
    pub(crate) fn joined(
        &self,
        claim: &Claim,
        lease: EntryLease,
        response: &TxnResponse,
        header: Option<&ResponseHeader>,
        holder: Option<Holder>,
    ) -> Result<Option<Claimed>> {
        let newest = all_found(response);
        let is_own = |entry: &&KeyValue| self.id_of(entry) == Some(claim.id);
        // An earlier claim may have made the entry. Its place is then still to be read.
        let own = newest.first().filter(is_own);
        let created = own.map_or(0, KeyValue::create_revision);
        self.entries.lock().insert(claim.id, OwnEntry { created, refusal: None, grant: None });
        let ahead = newest.get(1);
        let is_due = match &holder {
            Some(holder) => holder.grant == claim.id,
            None => ahead.is_none(),
        };
        if own.is_none() || is_due || !self.sessions.check_term(&lease.session, header) {
            return Ok(None);
        }
        self.refuse(claim, lease, header, holder, ahead).map(Some)
    }

    /// Looks at the lease and the queue, for a waiter that has an entry.
    pub(crate) async fn look(&self, claim: &Claim) -> Result<Standing> {
        if let Some(handed_over) = self.accept(claim) {
            return Ok(Standing::Answered(handed_over));
        }
        let Some(lease) = self.lease_for(claim).await? else { return Ok(Standing::Changed) };
        let Some(created) = self.entries.lock().get(&claim.id).map(|entry| entry.created) else {
            return Ok(Standing::Changed);
        };
        let key = self.keys.lease(claim.name.as_str());
        let entry_key = self.keys.entry(&claim.name, claim.id);
        let just_ahead =
            newest_first().with_max_create_revision((created - 1).max(1)).with_limit(1);
        let reads = [
            TxnOp::get(&*key, None),
            TxnOp::get(&*entry_key, None),
            TxnOp::get(self.keys.queue(&claim.name), Some(just_ahead)),
        ];
        let response = self.connection.txn(Txn::new().and_then(reads)).await?;
        let mut found = found(&response);
        let stored = found.next().flatten();
        let entry = found.next().flatten();
        let ahead = found.next().flatten();

        let holder = stored.as_ref().map(|it| record::decode(&claim.name, it)).transpose()?;
        let has_own_grant = holder.as_ref().is_some_and(|holder| holder.grant == claim.id);
        if has_own_grant && let Some(stored) = stored {
            self.saw_grant(claim.id, &stored);
            let rewrite = || Standing::Due(record::is_grant(&key, claim.id).to_vec());
            return Ok(self.accept(claim).map_or_else(rewrite, Standing::Answered));
        }
        let Some(entry) = entry else {
            self.forget(claim.id);
            return Ok(Standing::Changed);
        };
        let is_same_entry =
            Compare::create_revision(entry_key, CompareOp::Equal, entry.create_revision());
        if entry.create_revision() != created {
            self.update(claim.id, |own| own.created = entry.create_revision());
            return Ok(Standing::Changed);
        }
        if holder.is_none() && ahead.is_none() {
            let is_free = Compare::create_revision(key, CompareOp::Equal, 0);
            return Ok(Standing::Due(vec![is_free, is_same_entry]));
        }
        if !self.sessions.check_term(&lease.session, response.header()) {
            return Ok(Standing::Changed);
        }
        if entry.lease() != lease.placement.lease {
            let to_new_lease =
                Txn::new().when([is_same_entry]).and_then([self.put_entry(claim, lease)]);
            self.connection.txn_on_session(to_new_lease).await?;
            return Ok(Standing::Changed);
        }
        self.refuse(claim, lease, response.header(), holder, ahead.as_ref()).map(Standing::Answered)
    }

    fn refuse(
        &self,
        claim: &Claim,
        EntryLease { placement, .. }: EntryLease,
        header: Option<&ResponseHeader>,
        holder: Option<Holder>,
        ahead: Option<&KeyValue>,
    ) -> Result<Claimed> {
        let refusal = LastRefusal::new(placement.counted_from, revision(header)?.unsigned_abs());
        self.update(claim.id, |entry| entry.refusal = Some((refusal, placement.lease)));
        let ahead = ahead.and_then(|entry| self.id_of(entry));
        Ok(Queued::new(holder, ahead, placement.counted_from).into())
    }

    /// Notes that a lease's key has the grant with this id, which may be one of these waiters'.
    pub(crate) fn saw_grant(&self, id: GrantId, stored: &KeyValue) {
        self.update(id, |entry| entry.grant = Some((stored.mod_revision(), stored.lease())));
    }

    /// Returns the grant that a release has written for this waiter, if it can be used as it is.
    fn accept(&self, claim: &Claim) -> Option<Claimed> {
        let entries = self.entries.lock();
        let entry = entries.get(&claim.id)?;
        let (refusal, entry_lease) = entry.refusal?;
        // On any other etcd lease, nothing is known of its expiry.
        let (revision, _) = entry.grant.filter(|(_, lease)| *lease == entry_lease)?;
        refusal.accept(claim, record::token(revision))
    }

    /// Returns the operation that deletes a waiter's entry.
    pub(crate) fn delete_entry(&self, name: &LeaseName, id: GrantId) -> TxnOp {
        TxnOp::delete(self.keys.entry(name, id), None)
    }

    /// Forgets a waiter that has no entry any more, or never had one.
    pub(crate) fn forget(&self, id: GrantId) {
        self.entries.lock().remove(&id);
        self.sessions.remove_grant(id);
    }

    pub(crate) async fn waiters(&self, name: &LeaseName) -> Result<Vec<Waiter>> {
        let response = self.connection.get(self.keys.queue(name), oldest_first()).await?;
        let occupants = response.kvs().iter().filter_map(|it| Occupant::from_json(it.value()).ok());
        Ok(occupants.map(Occupant::into_waiter).collect())
    }

    pub(crate) async fn close(&self) -> Result<()> {
        self.sessions.close().await
    }

    fn put_entry(&self, claim: &Claim, lease: EntryLease) -> TxnOp {
        let options = PutOptions::new().with_lease(lease.placement.lease);
        TxnOp::put(
            self.keys.entry(&claim.name, claim.id),
            Occupant::new(claim).to_json(),
            Some(options),
        )
    }

    fn id_of(&self, entry: &KeyValue) -> Option<GrantId> {
        self.keys.parse_entry(entry.key()).map(|(_, id)| id)
    }

    fn update(&self, id: GrantId, change: impl FnOnce(&mut OwnEntry)) {
        if let Some(entry) = self.entries.lock().get_mut(&id) {
            change(entry);
        }
    }
}

fn newest_first() -> GetOptions {
    GetOptions::new().with_prefix().with_sort(SortTarget::Create, SortOrder::Descend)
}

pub(crate) fn oldest_first() -> GetOptions {
    GetOptions::new().with_prefix().with_sort(SortTarget::Create, SortOrder::Ascend)
}
