//! What shared locks, semaphores and cron ask of a store.

use std::time::SystemTime;

use async_trait::async_trait;

use super::format::Occupant;
use crate::types::error::{Error, Result};
use crate::types::grant::{FencingToken, GrantId};
use crate::types::names::LeaseName;

const TICK: &str = "tick";
const MIN_HOLD: &str = "min-hold";

/// Names a **side record**: one that belongs to a lease, and is not the lease's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SideKey {
    name: LeaseName,
    label: String,
}

impl SideKey {
    /// Returns the key with these parts, unless `label` is not a [label](Self::label).
    pub fn new(name: LeaseName, label: &str) -> Option<Self> {
        let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        let is_label = (1..=63).contains(&label.len()) && label.bytes().all(is_allowed);
        is_label.then(|| Self { name, label: label.to_owned() })
    }

    /// Returns the key of a lease's last tick.
    pub(crate) fn tick(name: &LeaseName) -> Self {
        Self { name: name.clone(), label: TICK.to_owned() }
    }

    /// Returns the key of the time until which a lease is to count as held.
    pub(crate) fn min_hold(name: &LeaseName) -> Self {
        Self { name: name.clone(), label: MIN_HOLD.to_owned() }
    }

    /// Returns the lease that the record belongs to.
    pub fn name(&self) -> &LeaseName {
        &self.name
    }

    /// Returns what tells the record from the lease's others: 1 to 63 of `a-z`, `0-9` and `-`.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Says whether the record is that of a holder, who shares the name or has a permit.
    pub fn is_holder(&self) -> bool {
        ![TICK, MIN_HOLD].contains(&self.label())
    }
}

/// The ticks that may start on a store that can forget its last writes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TickLimits {
    /// The store may have forgotten what was written up to this time, by its own clock.
    pub forgotten_until: SystemTime,
    /// The time on that clock.
    pub now: SystemTime,
}

impl TickLimits {
    /// Returns these limits.
    pub fn new(forgotten_until: SystemTime, now: SystemTime) -> Self {
        Self { forgotten_until, now }
    }
}

/// The side records of a [`LeaseStore`](crate::backend::LeaseStore), and one more way to write a lease.
///
/// A side record is an [`Occupant`] under a key that no lease can have. It never expires by itself.
/// Each write has a new grant id, which serves as the record's version.
///
/// Errors follow the rule of `LeaseStore`. No read here, and no look-up of a lease, may be older than
/// this client's own last write, or than its earlier reads.
#[async_trait]
pub trait SideStore: Send + Sync {
    /// Writes `successor` in place of the lease's grant `id`, and says whether that was still there.
    ///
    /// The new record must last for its own timeout from this call, whatever becomes of this client.
    /// It is never renewed, and keeps the token that it comes with. The old grant is over, as after
    /// its release. A watch must report the lease as [taken](crate::backend::Hints::taken).
    async fn replace_grant(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
    ) -> Result<bool>;

    /// Returns the ids of up to `most` entries in a lease's queue, from the first on. They are as of this
    /// client's last look-up of the lease or later, and may have expired.
    async fn first_waiters(&self, name: &LeaseName, most: usize) -> Result<Vec<GrantId>>;

    /// Says whether there is any such entry.
    async fn has_waiters(&self, name: &LeaseName) -> Result<bool> {
        Ok(!self.first_waiters(name, 1).await?.is_empty())
    }

    /// Returns a record, with its token filled in. One that cannot be understood is
    /// [`Occupant::of_damaged_record`].
    async fn read(&self, key: &SideKey) -> Result<Option<Occupant>>;

    /// Writes a record if it has the version `expected`; `None` expects that there is no record.
    ///
    /// It returns the record's token, or `None` if the record was something else. An occupant without
    /// a token gets one from the counter of the leases' tokens. No other record of the lease has that, and
    /// those with lower ones can be read by then.
    async fn write(
        &self,
        key: &SideKey,
        expected: Option<GrantId>,
        occupant: &Occupant,
    ) -> Result<Option<FencingToken>>;

    /// Deletes a record, with `expected` only in that version, and says whether it is gone now. With
    /// [`NotYet`](crate::Error::NotYet), a dead holder's record goes on counting.
    ///
    /// The version is the grant id that [`read`](Self::read) shows, for a damaged record too.
    async fn remove(&self, key: &SideKey, expected: Option<GrantId>) -> Result<bool>;

    /// Returns the keys of one lease's records, or with `None` those of all leases, in any order.
    async fn list(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>>;

    /// Returns how many records a lease has, as [`list`](Self::list) would show. It may stop counting
    /// once it has `enough`. A quicker way spares the holders of a large semaphore a listing of each other.
    async fn count(&self, name: &LeaseName, _enough: usize) -> Result<usize> {
        Ok(self.list(Some(name)).await?.len())
    }

    /// Says whether the store can forget a write that it has confirmed, as in a failover. It must then
    /// make no new record and no grant until the forgotten holders have written back or stopped.
    fn may_forget(&self) -> bool {
        false
    }

    /// Writes back a holder's record and its lease's `marker`, where the store may have forgotten them
    /// and has granted nothing since. It says whether it has written either.
    async fn restore(
        &self,
        _key: &SideKey,
        _holder: &Occupant,
        _marker: &Occupant,
    ) -> Result<bool> {
        Ok(false)
    }

    /// Returns the limits on ticks, if the store [may forget](Self::may_forget).
    async fn tick_limits(&self) -> Result<Option<TickLimits>> {
        Ok(None)
    }
}

/// Removes a record whose key is used again, if it `is_meant`. Each request names a version, so that one
/// which arrives late spares a later record.
pub(crate) async fn remove_present(
    side: &dyn SideStore,
    key: &SideKey,
    is_meant: impl Fn(&Occupant) -> bool,
) -> Result<()> {
    let mut refused = None;
    while let Some(stored) = side.read(key).await?.filter(&is_meant) {
        if refused == Some(stored.grant) {
            let problem = format!(
                "the {} of {:?} is locked or being changed by another client",
                key.label, key.name
            );
            return Err(Error::Unavailable(problem.into()));
        }
        if side.remove(key, Some(stored.grant)).await? {
            break;
        }
        refused = Some(stored.grant);
    }
    Ok(())
}
