//! What the engine asks of a store.

use std::num::NonZeroUsize;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{join, join_all};

use super::batch::{Applied, Batch};
use super::claim::{Claim, Claimed, Renewal};
use super::hints::Hints;
use super::queue::QueueSupport;
use super::revocation::Revocation;
use super::side::SideStore;
use super::sweep::{Sweep, Unused};
use crate::types::clock::{Clock, Moment};
use crate::types::endpoint::EndpointHealth;
use crate::types::error::{Error, Result};
use crate::types::grant::{Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::names::LeaseName;
use crate::types::waiter::Waiter;

/// The limits within which the engine uses a store.
///
/// Fields may be added, so build it with `..Pace::default()`.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The most grants in one [`LeaseStore::renew`]. With one, each grant keeps its own rhythm.
    pub batch: NonZeroUsize,
    /// The most claims and clean-ups at once outside batches, and apart from those the most look-ups.
    pub requests: NonZeroUsize,
    /// How often a waiter asks when the store gives no hints. The heartbeat interval caps it.
    pub poll: Duration,
    /// For a store with no queue: how long a waiter elsewhere needs to learn of a release and claim.
    /// One who has just released holds back for this long before waiting again. Without hints, it
    /// must be above `poll`.
    pub handover: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            batch: NonZeroUsize::MAX,
            requests: const { NonZeroUsize::new(64).unwrap() },
            poll: Duration::from_secs(1),
            handover: Duration::from_millis(100),
        }
    }
}

/// A place that keeps leases. The engine turns one into a [`Lease`](crate::Lease).
///
/// Each method is one atomic step in the store. Deadlines, timeouts, retries, callbacks and
/// clean-up are the engine's business, so any future here may be dropped at any point. A
/// result of [`Error::Unavailable`], [`Error::Timeout`] or [`Error::Full`] means that the request
/// may have taken effect, or still may. Any other error promises that it has not and will not.
#[async_trait]
pub trait LeaseStore: Send + Sync + 'static {
    /// Names the store in messages, with no secret: `etcd at etcd-1:2379`.
    fn describe(&self) -> String;

    /// Takes the lease if it is free, expired, or held by [`Claim::replaces`].
    async fn claim(&self, claim: &Claim) -> Result<Claimed>;

    /// Restarts the timeout of each grant that the store still has, and answers for each in order.
    /// It never brings a grant back. Calls may overlap.
    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>>;

    /// Frees the lease if this grant, by its id, still has it, and says whether it did.
    async fn release(&self, grant: &Grant) -> Result<bool>;

    /// Undoes a claim whose answer never came: frees the lease if the claim took it, and makes sure
    /// that the claim fails if it is still on its way. A read cannot do the second. It also
    /// does all that [`leave`](Self::leave) does.
    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()>;

    /// Returns the live holder of a lease.
    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>>;

    /// Returns the live holders of all leases whose names start with `prefix`, in any order. A
    /// damaged record fails no listing: show it as [`Holder::of_damaged_record`].
    async fn list(&self, prefix: &str) -> Result<Vec<Holder>>;

    /// Does [`list`](Self::list) for a caller who lists the same prefix again and again.
    ///
    /// The answer may come from the store's watch. It may lag, and may lack a record that another
    /// program has made since this client's last `list`.
    async fn list_again(&self, prefix: &str) -> Result<Vec<Holder>> {
        self.list(prefix).await
    }

    /// Returns the most operations that [`apply`](Self::apply) takes. With one, it is never called.
    fn max_batch(&self) -> NonZeroUsize {
        NonZeroUsize::MIN
    }

    /// Makes several claims and releases in one request. Each is atomic, and they need not be so
    /// together. An error of the whole call is that of each.
    async fn apply(&self, batch: &Batch<'_>) -> Result<Applied> {
        let claims = join_all(batch.claims.iter().map(|claim| self.claim(claim)));
        let releases = join_all(batch.releases.iter().map(|grant| self.release(grant)));
        let (claims, releases) = join(claims, releases).await;
        Ok(Applied::new(claims, releases))
    }

    /// Says what the store does for [waiters](Claim::entry_timeout). The answer may change, as when
    /// the client turns out to lack a right.
    fn queue_support(&self) -> QueueSupport {
        QueueSupport::None
    }

    /// Removes a waiter's entry, and frees the lease if it has been handed over to that waiter. None
    /// of that waiter's claims is still on its way.
    async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.abandon(name, id).await
    }

    /// Does [`leave`](Self::leave) for a waiter that now shares the name or has a permit. The lease is not
    /// handed over to that one, so only its entry is left to remove.
    async fn leave_as_holder(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        self.leave(name, id).await
    }

    /// Returns the waiters in a lease's queue, the first one first.
    async fn waiters(&self, _name: &LeaseName) -> Result<Vec<Waiter>> {
        Ok(Vec::new())
    }

    /// Returns what shared locks, semaphores and cron need, if the store has that.
    fn side_store(&self) -> Option<&dyn SideStore> {
        None
    }

    /// Returns the id for a new claim, given a random one. It must not wait for anything.
    fn grant_id(&self, random: GrantId) -> GrantId {
        random
    }

    /// Replaces a grant by its placeholder, and says whether the grant was still there. The
    /// placeholder must expire by itself, and no sooner than the grant would have.
    ///
    /// The default is a look-up and a claim. If the holder releases between the two, the lease
    /// stays blocked for its timeout, so a store that can should do it in one step.
    async fn revoke(&self, revocation: &Revocation) -> Result<bool> {
        let holder = self.lookup(&revocation.grant.name).await?;
        if holder.is_none_or(|holder| holder.grant != revocation.grant.id) {
            return Ok(false);
        }
        let claimed = self.claim(&revocation.to_claim(self.clock().now())).await?;
        Ok(matches!(claimed, Claimed::Granted { .. }))
    }

    /// Frees at once a grant that belongs to someone else, and says whether it was still there.
    async fn evict(&self, grant: &Grant) -> Result<bool> {
        self.release(grant).await
    }

    /// Removes what the free and expired leases under `prefix` have left behind. Their names are
    /// never used again. Only the default [`find_unused`](Self::find_unused) calls it.
    async fn sweep(&self, _prefix: &str) -> Result<()> {
        Ok(())
    }

    /// Finds the records that a sweep can remove, whose names may well be used again. It removes
    /// the entries of dead waiters itself.
    ///
    /// The default finds none. It calls [`sweep`](Self::sweep), unless the sweep runs in the
    /// background.
    async fn find_unused(&self, sweep: &Sweep) -> Result<Unused> {
        if sweep.unused_for.is_zero() {
            self.sweep(&sweep.prefix).await?;
        }
        Ok(Unused::default())
    }

    /// Removes those of a few such records that are still unused, and returns how many.
    async fn remove_unused(&self, _sweep: &Sweep, _names: &[LeaseName]) -> Result<usize> {
        Ok(0)
    }

    /// Looks for what the health check's claim and release do not show, such as settings that are
    /// [unsafe](Error::Unsafe) or a missing right to watch.
    async fn audit(&self) -> Result<()> {
        Ok(())
    }

    /// Tries each endpoint of a store that takes several, and gives each `limit` to answer in.
    async fn check_endpoints(&self, _limit: Duration) -> Vec<EndpointHealth> {
        Vec::new()
    }

    /// Fails if the place that the block names, such as a file or a namespace, does not exist.
    async fn verify_location(&self) -> Result<()> {
        Ok(())
    }

    /// Returns when this client last noticed that the store had lost data, perhaps this lease's
    /// record. Note it before returning any answer that comes from after the loss.
    ///
    /// If the lease had been seen held before, it is then not granted for that holder's timeout. A
    /// token that does not grow has the same effect.
    fn data_loss(&self, _name: &LeaseName) -> Option<Moment> {
        None
    }

    /// Returns the longest time between heartbeats, if this held lease needs them more often than
    /// its block says. It must not wait for anything.
    fn heartbeat_interval(&self, _name: &LeaseName) -> Option<Duration> {
        None
    }

    /// Passes the store's change notifications to `hints` until they break off.
    ///
    /// The engine runs one such call while anybody waits, and calls again after it returns. Call
    /// [`Hints::anything_changed`] once the subscription stands, to cover what came before.
    async fn watch(&self, _hints: &Hints) -> Result<()> {
        Err(Error::Unsupported("this store gives no change hints".into()))
    }

    /// Says whether the watch reports on this lease. If it does not, the lease's waiters poll.
    fn is_watched(&self, _name: &LeaseName) -> bool {
        true
    }

    /// Notes that a request has gone unanswered for `waited`. If it used the present connection,
    /// later ones should use a new one, to another endpoint if there is one.
    fn unanswered(&self, _waited: Duration) {}

    /// Removes what the client itself left, once the provider has shut down and holds nothing here.
    async fn close(&self) -> Result<()> {
        Ok(())
    }

    /// Returns the clock of every [`Moment`] that passes between the engine and this store.
    fn clock(&self) -> Clock {
        Clock::boot()
    }

    /// Returns the limits on batches, requests and polls.
    fn pace(&self) -> Pace {
        Pace::default()
    }
}

impl dyn LeaseStore + '_ {
    /// Returns the [side store](LeaseStore::side_store), or an error that says what is missing.
    pub(crate) fn side(&self) -> Result<&dyn SideStore> {
        self.side_store().ok_or_else(|| {
            let problem = format!("{} has no shared locks, semaphores or cron", self.describe());
            Error::Unsupported(problem.into())
        })
    }
}
