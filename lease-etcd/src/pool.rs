//! Which of a session's etcd leases each key is attached to.
//!
//! For a user who is not root, etcd checks the permission of every key on a lease at each put. So a
//! session takes further etcd leases, each with a limited number of keys.

use std::collections::{BTreeMap, HashMap};

use lease_core::{GrantId, Moment};

const MAX_KEYS: usize = 512;

/// The etcd leases of one session.
#[derive(Default)]
pub(crate) struct Pool {
    /// The session's id, which is also that of its first etcd lease.
    session: i64,
    leases: BTreeMap<i64, EtcdLease>,
    placed: HashMap<GrantId, i64>,
    /// For each grant whose key was moved to this session, the revision of that write.
    pub(crate) moves: HashMap<GrantId, i64>,
}

struct EtcdLease {
    keys: usize,
    counted_from: Moment,
}

/// The etcd lease of one key.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) lease: i64,
    /// No later than the sending of its last confirmed keep-alive. A key that joins it now expires
    /// one TTL after that, not one TTL after its claim.
    pub(crate) counted_from: Moment,
}

impl Pool {
    pub(crate) fn new(session: i64, counted_from: Moment) -> Self {
        let mut pool = Self { session, ..Self::default() };
        pool.add(session, counted_from);
        pool
    }

    pub(crate) fn belongs_to(&self, session: i64) -> bool {
        self.session == session
    }

    pub(crate) fn add(&mut self, lease: i64, counted_from: Moment) {
        self.leases.insert(lease, EtcdLease { keys: 0, counted_from });
    }

    /// Returns the etcd lease that this grant has, or else one with room, if there is one.
    pub(crate) fn place(&mut self, grant: GrantId) -> Option<Placement> {
        if let Some(&lease) = self.placed.get(&grant) {
            return Some(Placement { lease, counted_from: self.leases.get(&lease)?.counted_from });
        }
        let (&lease, known) = self.leases.iter_mut().find(|(_, it)| it.keys < MAX_KEYS)?;
        known.keys += 1;
        self.placed.insert(grant, lease);
        Some(Placement { lease, counted_from: known.counted_from })
    }

    /// Makes room, once a grant has no key.
    pub(crate) fn remove_grant(&mut self, grant: GrantId) {
        self.moves.remove(&grant);
        let Some(lease) = self.placed.remove(&grant) else { return };
        if let Some(known) = self.leases.get_mut(&lease) {
            known.keys -= 1;
        }
    }

    /// Forgets an etcd lease that is gone, and returns the moment from which it was last counted.
    pub(crate) fn remove_lease(&mut self, lease: i64) -> Option<Moment> {
        let removed = self.leases.remove(&lease)?;
        self.placed.retain(|_, placed| *placed != lease);
        Some(removed.counted_from)
    }

    pub(crate) fn renewed(&mut self, lease: i64, sent_at: Moment) {
        if let Some(known) = self.leases.get_mut(&lease) {
            known.counted_from = known.counted_from.max(sent_at);
        }
    }

    /// Leaves the empty etcd leases to expire, except for the first, which has the fence.
    pub(crate) fn drop_empty(&mut self) {
        self.leases.retain(|lease, known| known.keys > 0 || *lease == self.session);
    }

    pub(crate) fn leases(&self) -> Vec<i64> {
        self.leases.keys().copied().collect()
    }
}
