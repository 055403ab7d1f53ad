//! One contender for one lease.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::Stream;
use tokio::time::Instant;

use super::guard::{LeaseGuard, warn_on_failure};
use super::inspector::Inspector;
use crate::backend::lease::{Lease, LossCallback};
use crate::runtime::contender::Attempt;
use crate::runtime::instance::Instance;
use crate::runtime::open_store::OpenStore;
use crate::runtime::waiting::WaitMode;
use crate::types::error::{LossCause, Result};
use crate::types::grant::FencingToken;
use crate::types::holder::Holder;
use crate::types::mode::Mode;
use crate::types::names::{LeaseName, Note, OwnerName};
use crate::types::settings::LeaseSettings;

/// A cloneable handle on one lease instance: a name, in a block, for an owner.
///
/// It is a [`Lease`], and adds guards and waiting. Dropping it does not release the lease. Any of
/// its futures may be dropped at any point; a claim that was under way is then freed.
///
/// # Examples
///
/// ```
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let leases = lease_core::MemoryStore::new().leases();
///     let guard = leases.lease("nightly-report")?.hold().await?;
///     assert!(leases.lease("nightly-report")?.try_hold().await?.is_none());
///     guard.release().await?;
///     leases.shutdown().await
/// }
/// ```
#[derive(Clone)]
pub struct LeaseHandle {
    instance: Arc<Instance>,
    store: Arc<OpenStore>,
}

impl LeaseHandle {
    pub(super) fn new(
        store: Arc<OpenStore>,
        name: LeaseName,
        owner: OwnerName,
        mode: Mode,
    ) -> Result<Self> {
        Ok(Self { instance: store.instance(name, owner, mode)?, store })
    }

    /// Returns the name, owner and timing of this instance.
    pub fn settings(&self) -> &LeaseSettings {
        &self.instance.settings
    }

    /// Tries once to take the lease, and says whether it is now held. See [`Lease::acquire`].
    pub async fn acquire(&self) -> Result<bool> {
        Ok(matches!(self.instance.acquire(None).await?, Attempt::Held(_)))
    }

    /// Tries once to take the lease, and registers `callback` for the loss of that grant. See
    /// [`Lease::acquire_with_callback`]. The callback runs on Tokio's blocking pool.
    pub async fn acquire_with_callback(
        &self,
        callback: impl FnOnce(LossCause) + Send + 'static,
    ) -> Result<bool> {
        Ok(matches!(self.instance.acquire(Some(Box::new(callback))).await?, Attempt::Held(_)))
    }

    /// Releases the lease, and says whether this call freed it. See [`Lease::release`]. After an
    /// error the release goes on in the background.
    pub async fn release(&self) -> Result<bool> {
        self.instance.release(None).await
    }

    /// Says whether the lease is held at this instant, with no I/O. See [`Lease::check_lease`].
    #[inline]
    pub fn check_lease(&self) -> bool {
        self.instance.check()
    }

    /// Returns the fencing token of the current grant. See [`Lease::token`].
    pub fn token(&self) -> Result<FencingToken> {
        self.instance.token()
    }

    /// Waits for the lease, and for any earlier guard on this instance to be dropped.
    ///
    /// Waiters are served in the order in which they came. Once the store has answered this
    /// provider, the wait outlasts every outage.
    ///
    /// # Errors
    ///
    /// - A [transient](crate::Error::is_transient) error, if the store has never answered, or is
    ///   [full](crate::Error::Full) at the block's first claim.
    /// - Any error that needs a person, such as [`Error::Unauthenticated`](crate::Error::Unauthenticated).
    /// - [`Error::ShutDown`](crate::Error::ShutDown).
    pub async fn hold(&self) -> Result<LeaseGuard> {
        loop {
            if let Some(guard) = LeaseGuard::wait_for(&self.instance, WaitMode::Unlimited).await? {
                return Ok(guard);
            }
        }
    }

    /// Waits for the lease for up to `limit`. It returns `None` if somebody else still has it then.
    ///
    /// The last try comes at the limit, and the store gets a second to answer it.
    ///
    /// # Errors
    ///
    /// Those of [`hold`](Self::hold), but a transient error only if the last try fails. So an outage
    /// is never taken for a holder, and a store that is just starting gets time. Nor is a holder that
    /// [seems to have crashed](Holder::looks_abandoned): that is [`Error::NotYet`](crate::Error::NotYet).
    pub async fn hold_timeout(&self, limit: Duration) -> Result<Option<LeaseGuard>> {
        LeaseGuard::wait_for(&self.instance, WaitMode::Limited { start: Instant::now(), limit })
            .await
    }

    /// Tries once. It returns `None` if another owner, or another guard on this instance, has it.
    ///
    /// A process that tries only once in its life should use
    /// [`hold_unless_taken`](Self::hold_unless_taken).
    ///
    /// # Errors
    ///
    /// Any error of the store, transient or not.
    pub async fn try_hold(&self) -> Result<Option<LeaseGuard>> {
        LeaseGuard::wait_for(&self.instance, WaitMode::Never).await
    }

    /// Takes the lease unless a live process holds it.
    ///
    /// On all stores but etcd and SQLite, only watching a record for its whole TTL proves that its
    /// holder is dead. So if the holder [seems to have crashed](Holder::looks_abandoned), this waits
    /// up to one TTL and takes over. It also sits out [`Error::NotYet`](crate::Error::NotYet).
    ///
    /// # Errors
    ///
    /// Any other error of the store, transient or not.
    pub async fn hold_unless_taken(&self) -> Result<Option<LeaseGuard>> {
        LeaseGuard::wait_for(&self.instance, WaitMode::WhileAbandoned).await
    }

    /// Waits for the lease, runs `work` under it, and releases.
    ///
    /// Once `work` has finished under the lease its output is returned, even if the release has to
    /// go on in the background.
    ///
    /// # Errors
    ///
    /// Those of [`hold`](Self::hold) and of [`LeaseGuard::run`].
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&LeaseGuard) -> T) -> Result<T> {
        let guard = self.hold().await?;
        let output = guard.run(work).await?;
        warn_on_failure(guard.release().await);
        Ok(output)
    }

    /// Waits for the lease as `mode` says.
    pub(super) async fn wait_for(&self, mode: WaitMode) -> Result<Option<LeaseGuard>> {
        LeaseGuard::wait_for(&self.instance, mode).await
    }

    /// Attaches a note of up to 4,096 bytes, such as an address, to this instance's next grants.
    pub fn set_note(&self, note: impl AsRef<str>) -> Result<()> {
        *self.instance.require_managed("keep a note")?.note.lock() = Some(Note::new(note)?);
        Ok(())
    }

    /// Asks the store who holds this lease.
    pub async fn holder(&self) -> Result<Option<Holder>> {
        Inspector::new(&self.store)?.holder(&self.instance.settings.name).await
    }

    /// Follows this lease's holder. See [`Inspector::watch`].
    pub fn watch(
        &self,
    ) -> Result<impl Stream<Item = Result<Option<Holder>>> + Send + Unpin + use<>> {
        Inspector::new(&self.store)?.watch(self.instance.settings.name.as_str())
    }
}

#[async_trait]
impl Lease for LeaseHandle {
    fn settings(&self) -> &LeaseSettings {
        self.settings()
    }

    async fn acquire(&self) -> Result<bool> {
        self.acquire().await
    }

    async fn acquire_with_callback(&self, callback: LossCallback) -> Result<bool> {
        self.acquire_with_callback(callback).await
    }

    async fn release(&self) -> Result<bool> {
        self.release().await
    }

    fn check_lease(&self) -> bool {
        self.check_lease()
    }

    fn token(&self) -> Result<FencingToken> {
        self.token()
    }
}

/// Handles are equal when they are on the same instance.
impl PartialEq for LeaseHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.instance, &other.instance)
    }
}

impl Eq for LeaseHandle {}

impl fmt::Debug for LeaseHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LeaseSettings { name, owner, .. } = self.settings();
        f.debug_struct("LeaseHandle").field("name", name).field("owner", owner).finish()
    }
}
