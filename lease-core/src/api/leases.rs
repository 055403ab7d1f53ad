//! Makes the leases of one store, with a new contender for each call.

use std::sync::Arc;
use std::time::Duration;

use super::cron::Cron;
use super::handle::LeaseHandle;
use super::inspector::Inspector;
use super::provider::LeaseProvider;
use super::set::LeaseSet;
use crate::config::timing::Timing;
use crate::types::error::Result;
use crate::types::mode::Mode;
use crate::types::names::{LeaseName, OwnerName};

/// Makes leases in one store. It is cheap to clone, and clones share their connection.
///
/// Get one from `leasehold::open(url)`, or from [`LeaseProvider::leases`].
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// use lease_core::MemoryStore;
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let leases = MemoryStore::new().leases().with_ttl(Duration::from_secs(15));
///     let answer = leases.lease("nightly-report")?.run(async |_guard| 6 * 7).await?;
///     assert_eq!(answer, 42);
///     leases.shutdown().await
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Leases {
    provider: LeaseProvider,
    block: Arc<str>,
    owner_label: Option<Arc<str>>,
}

impl LeaseProvider {
    /// Returns the leases of one configuration block. It does not contact the store.
    ///
    /// # Errors
    ///
    /// [`Error::Config`](crate::Error::Config) if the block is missing or wrong.
    pub fn leases(&self, block: &str) -> Result<Leases> {
        self.open(block)?;
        Ok(Leases { provider: self.clone(), block: block.into(), owner_label: None })
    }
}

impl Leases {
    /// Makes a contender for the lease `name`. It does not contact the store.
    ///
    /// Each call has an owner name of its own, so two tasks exclude each other as two processes do.
    /// Only the handle that acquired a lease can release it.
    ///
    /// # Errors
    ///
    /// - [`Error::InvalidInput`](crate::Error::InvalidInput) if `name` is not 1 to 512 bytes, or the
    ///   owner label is too long.
    /// - [`Error::Config`](crate::Error::Config) if timings that were set in code do not fit together.
    /// - [`Error::ShutDown`](crate::Error::ShutDown) after [`shutdown`](Self::shutdown).
    pub fn lease(&self, name: impl AsRef<str>) -> Result<LeaseHandle> {
        self.contender(name.as_ref(), Mode::Exclusive)
    }

    /// Makes a contender that shares `name`: with any number of others like it, and with no holder of
    /// [`lease`](Self::lease). It does not contact the store.
    ///
    /// All wait in one queue, so those who share do not starve one who wants the name alone.
    ///
    /// # Errors
    ///
    /// Those of [`lease`](Self::lease), and [`Error::Unsupported`](crate::Error::Unsupported) for a
    /// backend of your own that keeps no side records.
    ///
    /// # Examples
    ///
    /// ```
    /// #[tokio::main(flavor = "current_thread")]
    /// async fn main() -> lease_core::Result<()> {
    ///     let leases = lease_core::MemoryStore::new().leases();
    ///     let _backup = leases.shared("orders-db")?.hold().await?;
    ///     let _another_backup = leases.shared("orders-db")?.hold().await?;
    ///     assert!(leases.lease("orders-db")?.try_hold().await?.is_none(), "a migration must wait");
    ///     Ok(())
    /// }
    /// ```
    pub fn shared(&self, name: impl AsRef<str>) -> Result<LeaseHandle> {
        self.contender(name.as_ref(), Mode::Shared)
    }

    /// Makes a contender for one of `limit` permits of `name`. It does not contact the store.
    ///
    /// Like any contender, it has one guard at a time. So make one for each task.
    ///
    /// # Errors
    ///
    /// Those of [`shared`](Self::shared), and [`Error::InvalidInput`](crate::Error::InvalidInput) if
    /// `limit` is not 1 to [`Mode::MAX_PERMITS`]. Taking a permit gives that error too, while others
    /// hold permits with another limit.
    ///
    /// # Examples
    ///
    /// ```
    /// #[tokio::main(flavor = "current_thread")]
    /// async fn main() -> lease_core::Result<()> {
    ///     let leases = lease_core::MemoryStore::new().leases();
    ///     leases.semaphore("reboots", 3)?.run(async |_| println!("one of at most three")).await?;
    ///     leases.shutdown().await
    /// }
    /// ```
    pub fn semaphore(&self, name: impl AsRef<str>, limit: usize) -> Result<LeaseHandle> {
        self.contender(name.as_ref(), Mode::semaphore(limit)?)
    }

    /// Makes this host's contender for the ticks of the job `name`. It does not contact the store.
    ///
    /// `schedule` is a cron expression or a duration: see [`Schedule`](crate::Schedule).
    ///
    /// # Errors
    ///
    /// Those of [`shared`](Self::shared), and [`Error::InvalidInput`](crate::Error::InvalidInput) for a
    /// schedule that does not parse, or never fires.
    pub fn cron(&self, name: impl AsRef<str>, schedule: impl AsRef<str>) -> Result<Cron> {
        let store = self.provider.open(&self.block)?;
        let driver = store.require_side_store("keep ticks")?;
        Cron::new(self.lease(name)?, Arc::clone(driver), schedule.as_ref())
    }

    fn contender(&self, name: &str, mode: Mode) -> Result<LeaseHandle> {
        let name = LeaseName::new(name)?;
        LeaseHandle::new(self.provider.open(&self.block)?, name, self.new_owner()?, mode)
    }

    /// Makes a contender that takes all of these leases, or none. It does not contact the store.
    ///
    /// # Errors
    ///
    /// Those of [`lease`](Self::lease), and [`Error::InvalidInput`](crate::Error::InvalidInput) for
    /// no name, more than [`LeaseSet::MAX_NAMES`], or a name that is given twice.
    pub fn all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<LeaseSet> {
        let owner = self.new_owner()?;
        LeaseSet::new(names, |name| self.provider.get_lease(name, &self.block, &owner))
    }

    fn new_owner(&self) -> Result<OwnerName> {
        let unique = OwnerName::unique();
        match &self.owner_label {
            Some(label) => OwnerName::new(format!("{label}@{unique}")),
            None => Ok(unique),
        }
    }

    /// Returns the store's look-ups, eviction and health check.
    ///
    /// # Errors
    ///
    /// Those of [`LeaseProvider::inspect`].
    pub fn inspect(&self) -> Result<Inspector> {
        self.provider.inspect(&self.block)
    }

    /// Puts `label` before each owner name, for those who look a holder up. The names stay unique.
    #[must_use]
    pub fn with_owner_label(self, label: &str) -> Self {
        Self { owner_label: Some(label.into()), ..self }
    }

    /// Sets the TTL, `heartbeat-timeout`: how long a lease outlives its last heartbeat.
    ///
    /// Like the other timings that are set here, it overrides the configuration. Each distinct timing
    /// has a connection of its own, so set it once and clone the result.
    #[must_use]
    pub fn with_ttl(self, ttl: Duration) -> Self {
        self.with_timing(Timing { ttl: Some(ttl), ..Timing::default() })
    }

    /// Sets `heartbeat-interval`: the time between heartbeats.
    #[must_use]
    pub fn with_heartbeat_interval(self, interval: Duration) -> Self {
        self.with_timing(Timing { heartbeat_interval: Some(interval), ..Timing::default() })
    }

    /// Sets `stop-grace`: the time that work gets to stop cleanly.
    #[must_use]
    pub fn with_stop_grace(self, grace: Duration) -> Self {
        self.with_timing(Timing { stop_grace: Some(grace), ..Timing::default() })
    }

    /// Sets `lease-operation-timeout`: how long the store has to answer one call.
    #[must_use]
    pub fn with_operation_timeout(self, timeout: Duration) -> Self {
        self.with_timing(Timing { operation_timeout: Some(timeout), ..Timing::default() })
    }

    fn with_timing(self, timing: Timing) -> Self {
        Self { provider: self.provider.with_timing(&self.block, timing), ..self }
    }

    /// Returns the provider behind these leases. In [`block`](Self::block) it has their timing.
    pub fn provider(&self) -> &LeaseProvider {
        &self.provider
    }

    /// Returns the name of the configuration block.
    pub fn block(&self) -> &str {
        &self.block
    }

    /// Stops all work and frees all leases of the whole provider. Call it before the process ends.
    ///
    /// # Errors
    ///
    /// Those of [`LeaseProvider::shutdown`], which also gives the order.
    pub async fn shutdown(&self) -> Result<()> {
        self.provider.shutdown().await
    }

    /// Does the same as [`shutdown`](Self::shutdown), and ends within `limit`.
    pub async fn shutdown_within(&self, limit: Duration) -> Result<()> {
        self.provider.shutdown_within(limit).await
    }
}
