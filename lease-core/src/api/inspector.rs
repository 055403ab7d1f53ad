//! Looking at leases without holding them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};

use super::follower::{follow, list_again, look_up};
use super::guard::LeaseGuard;
use crate::backend::claim::Renewal;
use crate::backend::hints::Topic;
use crate::backend::sweep::Sweep;
use crate::runtime::client::Client;
use crate::runtime::driver::Driver;
use crate::runtime::open_store::OpenStore;
use crate::runtime::sweeping::{sweep_fully, sweep_leases, sweep_once};
use crate::runtime::waiting::WaitMode;
use crate::types::endpoint::EndpointHealth;
use crate::types::error::{Error, Result};
use crate::types::grant::GrantId;
use crate::types::holder::Holder;
use crate::types::mode::Mode;
use crate::types::names::{LeaseName, OwnerName};
use crate::types::waiter::Waiter;

/// Looks up, follows, lists and evicts the holders in one store, and checks its health.
///
/// Each call that asks the store can fail as an acquire can.
///
/// # Examples
///
/// ```
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let leases = lease_core::MemoryStore::new().leases();
///     let guard = leases.lease("nightly-report")?.hold().await?;
///     let holder = leases.inspect()?.holder("nightly-report").await?;
///     assert_eq!(holder.map(|holder| holder.token), Some(guard.token()?));
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct Inspector {
    store: Arc<OpenStore>,
    driver: Arc<Driver>,
}

impl Inspector {
    pub(super) fn new(store: &Arc<OpenStore>) -> Result<Self> {
        let unsupported = || store.context.unsupported("look up, list or evict");
        let driver = store.driver().ok_or_else(unsupported)?;
        Ok(Self { store: Arc::clone(store), driver: Arc::clone(driver) })
    }

    pub(super) fn client(&self) -> &Client {
        &self.driver.client
    }

    /// Returns the holder of a lease, or `None` if it is free. Of several, it returns the earliest.
    pub async fn holder(&self, name: impl AsRef<str>) -> Result<Option<Holder>> {
        Ok(self.holders(name).await?.into_iter().next())
    }

    /// Returns all who share a lease or have its permits, the earliest first, or else its one holder.
    pub async fn holders(&self, name: impl AsRef<str>) -> Result<Vec<Holder>> {
        look_up(&self.driver, &Topic::Name(LeaseName::new(name)?)).await
    }

    /// Returns the waiters in a lease's queue, the first one first.
    pub async fn waiters(&self, name: impl AsRef<str>) -> Result<Vec<Waiter>> {
        let name = LeaseName::new(name)?;
        self.client().call(self.client().store.waiters(&name)).await
    }

    /// Returns the holders of all leases whose names start with `prefix`, sorted by name. A name
    /// comes once for each of its holders.
    pub async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        look_up(&self.driver, &Topic::Prefix(prefix.to_owned())).await
    }

    /// Does [`list`](Self::list) at less cost, for a caller who lists one prefix again and again.
    ///
    /// The answer may lag a little. On Kubernetes it lacks the Leases that other programs, or
    /// release 0.1.0, have made since the last `list`.
    pub async fn list_again(&self, prefix: &str) -> Result<Vec<Holder>> {
        list_again(&self.driver, prefix).await
    }

    /// Follows a lease: the present holder, and then each change.
    ///
    /// A grant that comes and goes between two looks is not reported. An error is an item, after
    /// which the stream tries again. It ends at shutdown.
    pub fn watch(
        &self,
        name: &str,
    ) -> Result<impl Stream<Item = Result<Option<Holder>>> + Send + Unpin + use<>> {
        let holders = follow(&self.driver, Topic::Name(LeaseName::new(name)?));
        Ok(holders.map_ok(|mut holders| holders.pop()))
    }

    /// Follows a [`list`](Self::list), as [`watch`](Self::watch) does.
    ///
    /// There is an item whenever a grant has come or gone, or has begun
    /// or ceased to [look abandoned](Holder::looks_abandoned).
    pub fn watch_all(
        &self,
        prefix: &str,
    ) -> impl Stream<Item = Result<Vec<Holder>>> + Send + Unpin + use<> {
        follow(&self.driver, Topic::Prefix(prefix.to_owned()))
    }

    /// Removes the records that free and expired leases under `prefix` have left. Long-running
    /// clients do that by themselves, after `sweep-after`.
    ///
    /// On a store without expiry, a dead holder's record goes in a call that comes at least its
    /// timeout after this provider first saw it.
    pub async fn sweep(&self, prefix: &str) -> Result<()> {
        let sweep = Sweep::new(prefix, Duration::ZERO);
        // A cluster sweeps at every heartbeat, and its leases have no side records.
        if self.driver.context.is_for_cluster {
            sweep_leases(self.client(), &sweep).await?;
        } else {
            sweep_once(self.client(), &sweep).await?;
        }
        Ok(())
    }

    /// Does [`sweep`](Self::sweep), and returns how many records it has removed. If some
    /// [look abandoned](Holder::looks_abandoned), it takes their TTL to observe and remove those too.
    pub async fn sweep_fully(&self, prefix: &str) -> Result<usize> {
        sweep_fully(self.client(), &Sweep::new(prefix, Duration::ZERO)).await
    }

    /// Revokes exactly the grant that `holder` describes, and says whether it was still there.
    ///
    /// The holder is told at its next heartbeat, and its guard gets `stop-grace` to wind down. The
    /// lease is free once that holder has released it or dropped its guard, or else after its
    /// timeout. Until then look-ups show a holder that [is evicted](Holder::is_evicted).
    pub async fn evict(&self, holder: &Holder) -> Result<bool> {
        refuse_unreadable(holder)?;
        if holder.is_evicted() {
            // Writing the placeholder again would only put its expiry off.
            let present = self.client().lookup(&holder.name).await?;
            return Ok(present.iter().any(|present| present.grant == holder.grant));
        }
        let stored = self.client().stored(holder);
        self.client().call(self.client().modes.revoke(&stored)).await
    }

    /// Frees that grant at once, evicted or not, and says whether it was still there.
    ///
    /// Use it only for a holder that is known to be dead. A live one runs beside its successor
    /// until its next heartbeat.
    pub async fn force_evict(&self, holder: &Holder) -> Result<bool> {
        refuse_unreadable(holder)?;
        let stored = self.client().stored(holder);
        let was_there = self.client().call(self.client().modes.evict(&stored)).await?;
        self.driver.watcher.hints.freed_here(&holder.name);
        Ok(was_there)
    }

    /// Says whether the store has ever answered an acquire, a look-up or a listing of this block.
    /// Until it has, a failure is more likely a mistyped address than an outage.
    pub fn has_answered(&self) -> bool {
        self.store.context.has_answered()
    }

    /// Checks that the place which the block names exists, and creates nothing.
    ///
    /// A SQLite file that has yet to be made has no holders, and so has a mistyped one. This tells
    /// a tool that only looks on that "free" would mean little.
    pub async fn verify_location(&self) -> Result<()> {
        self.client().call(self.client().store.verify_location()).await
    }

    /// Tries each of the block's endpoints. [`check_health`](Self::check_health) passes as long as
    /// enough of them serve. The list is empty for a store that takes only one.
    pub async fn check_endpoints(&self) -> Vec<EndpointHealth> {
        self.client().store.check_endpoints(self.store.context.timeouts.operation_timeout()).await
    }

    /// Does all that a lease needs, on a throwaway name: claim, look up, renew, list and release.
    pub async fn check_health(&self) -> Result<()> {
        let client = self.client();
        let store = &client.store;
        let name = LeaseName::new(format!("leasehold-check-{}", GrantId::random()))?;
        let wrong = |what| Error::Unavailable(format!("{} {what}", store.describe()).into());

        let instance = self.store.instance(name.clone(), OwnerName::unique(), Mode::Exclusive)?;
        let guard = LeaseGuard::wait_for(&instance, WaitMode::Never).await?;
        let guard = guard.ok_or_else(|| wrong("refused an unused name"))?;
        let holder =
            client.lookup(&name).await?.pop().ok_or_else(|| wrong("does not show a new grant"))?;
        let renewals = client
            .call(store.renew(&[client.stored(&holder).to_grant()], client.clock.now()))
            .await?;
        if !matches!(renewals[..], [Renewal::Renewed { .. }]) {
            return Err(wrong("did not renew a new grant"));
        }
        self.list(name.as_str()).await?;
        guard.release().await?;
        sweep_leases(client, &Sweep::new(name.as_str(), Duration::ZERO)).await?;
        client.call(store.audit()).await
    }
}

fn refuse_unreadable(holder: &Holder) -> Result<()> {
    let name = &holder.name;
    if holder.has_newer_format() {
        let problem = format!("lease {name:?} is held by a newer release; evict it with that");
        return Err(Error::Unsupported(problem.into()));
    } else if holder.is_damaged() {
        return Err(Error::damaged(name, "the store", "it has no grant to evict"));
    }
    Ok(())
}

/// Names the store, with no secret.
impl fmt::Display for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.client().store.describe())
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inspector").field(&self.client().store.describe()).finish()
    }
}
