//! What the engine asks of a store.

use std::num::NonZeroUsize;
use std::time::Duration;

use async_trait::async_trait;

use super::claim::{Claim, Claimed, Renewal};
use super::hints::Hints;
use super::revocation::Revocation;
use crate::types::clock::{Clock, Moment};
use crate::types::endpoint::EndpointHealth;
use crate::types::error::{Error, Result};
use crate::types::grant::{Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::names::LeaseName;

/// The limits within which the engine uses a store.
///
/// Fields may be added, so build it with `..Pace::default()`.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The most grants in one [`LeaseStore::renew`]. With one, each grant keeps its own rhythm.
    pub batch: NonZeroUsize,
    /// The most claims and clean-ups at once, and apart from those the most look-ups.
    pub requests: NonZeroUsize,
    /// How often a waiter asks when the store gives no hints. The heartbeat interval caps it.
    pub poll: Duration,
    /// How long a waiter elsewhere needs to learn of a release and claim. One who has just released
    /// holds back for this long before waiting again. Without hints, it must be above `poll`.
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
    /// that the claim fails if it is still on its way. A read cannot do the second.
    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()>;

    /// Returns the live holder of a lease.
    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>>;

    /// Returns the live holders of all leases whose names start with `prefix`, in any order. A
    /// damaged record fails no listing: show it as [`Holder::of_damaged_record`].
    async fn list(&self, prefix: &str) -> Result<Vec<Holder>>;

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
    /// never used again.
    async fn sweep(&self, _prefix: &str) -> Result<()> {
        Ok(())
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
