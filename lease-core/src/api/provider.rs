//! Opens configuration blocks, and shuts them down.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::handle::LeaseHandle;
use super::inspector::Inspector;
use super::shutdown_hooks::{ShutdownHook, ShutdownHooks};
use crate::backend::factory::LeaseFactory;
use crate::config::Config;
use crate::config::resolve::Classes;
use crate::config::timing::Timing;
use crate::runtime::context::{Answers, OpenOptions};
use crate::runtime::open_store::OpenStore;
use crate::types::error::{Error, Result};
use crate::types::mode::Mode;
use crate::types::names::{LeaseName, OwnerName};

/// The part of a shutdown's time limit that its hooks must leave for the releases.
const TIME_FOR_RELEASES: Duration = Duration::from_secs(5);

/// Makes leases from the blocks of a configuration. Clones share everything.
///
/// Leases from one block share one connection and one heartbeat task. Use a provider on one Tokio
/// runtime, which has its time and I/O drivers enabled and is not kept from running.
///
/// # Examples
///
/// ```
/// use lease_core::{Config, LeaseProvider};
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let provider = LeaseProvider::new(Config::from_toml("[jobs]\nlease-class = 'memory'")?);
///     let lease = provider.get_lease("nightly-report", "jobs", "worker-1")?;
///     assert!(lease.acquire().await?);
///     provider.shutdown().await
/// }
/// ```
#[derive(Clone)]
pub struct LeaseProvider {
    config: Arc<Config>,
    classes: Arc<Classes<dyn LeaseFactory>>,
    /// What [`Leases`](crate::Leases) has set in code, by block.
    timings: Arc<HashMap<String, Timing>>,
    /// See [`for_cluster`](Self::for_cluster).
    is_for_cluster: bool,
    hooks: Arc<ShutdownHooks>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    stores: HashMap<StoreKey, Arc<OpenStore>>,
    /// By block.
    answers: HashMap<String, Arc<Answers>>,
    is_shut_down: bool,
}

/// A block, and what replaces its own settings.
#[derive(PartialEq, Eq, Hash)]
struct StoreKey {
    block: String,
    timing: Timing,
    is_for_cluster: bool,
}

impl LeaseProvider {
    pub(crate) fn without_classes(config: Config) -> Self {
        Self {
            config: Arc::new(config),
            classes: Arc::default(),
            timings: Arc::default(),
            is_for_cluster: false,
            hooks: Arc::default(),
            state: Arc::default(),
        }
    }

    /// Adds a `lease-class`, or replaces the one with that name. Blocks in use are not affected.
    #[must_use]
    pub fn register(mut self, class: &str, factory: impl LeaseFactory) -> Self {
        Arc::make_mut(&mut self.classes).insert(class.to_owned(), Arc::new(factory));
        self
    }

    /// Returns the lease `name` in the store of `block`, for `owner`. It does not contact the store.
    ///
    /// The same three give the same instance. [`Leases::lease`](crate::Leases::lease) makes up the
    /// owner name for you.
    ///
    /// # Errors
    ///
    /// - [`Error::InvalidInput`] if `name` or `owner` is not 1 to 512 bytes.
    /// - [`Error::Config`] if the block is missing or wrong.
    /// - [`Error::ShutDown`] after a shutdown.
    pub fn get_lease(
        &self,
        name: impl AsRef<str>,
        block: &str,
        owner: impl AsRef<str>,
    ) -> Result<LeaseHandle> {
        let name = LeaseName::new(name)?;
        let owner = OwnerName::new(owner)?;
        LeaseHandle::new(self.open(block)?, name, owner, Mode::Exclusive)
    }

    /// Returns a lease that cannot outlast a dead process, as [`get_lease`](Self::get_lease) does.
    ///
    /// If the block's TTL is infinite, this lease's is ten heartbeat intervals, and at least 120s.
    pub fn get_expiring_lease(
        &self,
        name: impl AsRef<str>,
        block: &str,
        owner: impl AsRef<str>,
    ) -> Result<LeaseHandle> {
        let timeouts = self.open(block)?.context.timeouts;
        if timeouts.heartbeat_timeout().finite().is_some() {
            return self.get_lease(name, block, owner);
        }
        let ttl = (timeouts.heartbeat_interval() * 10).max(Duration::from_secs(120));
        let timing = Timing { ttl: Some(ttl), ..Timing::default() };
        self.clone().with_timing(block, timing).get_lease(name, block, owner)
    }

    /// Returns this provider as a cluster uses it, with connections of its own.
    ///
    /// Its waiters stay out of the queues, where a crashed standby would delay the others. Its leases
    /// have `shared-heartbeat`, unless a block turns that off. Its [`Inspector::watch_all`] needs no
    /// more than [`Inspector::list_again`].
    #[must_use]
    pub fn for_cluster(&self) -> Self {
        Self { is_for_cluster: true, ..self.clone() }
    }

    /// Returns look-ups, eviction and the health check for the store of `block`.
    ///
    /// # Errors
    ///
    /// - [`Error::Config`] if the block is missing or wrong.
    /// - [`Error::Unsupported`] for a class that implements [`Lease`](crate::Lease) directly.
    /// - [`Error::ShutDown`] after a shutdown.
    pub fn inspect(&self, block: &str) -> Result<Inspector> {
        Inspector::new(&self.open(block)?)
    }

    /// Runs `hook` at the start of a shutdown, while every lease is still held and usable.
    ///
    /// Hooks run one after another, the newest first. Each must end by itself.
    pub fn before_shutdown(&self, hook: impl Future<Output = ()> + Send + 'static) -> ShutdownHook {
        self.hooks.add(Box::pin(hook))
    }

    /// Stops all work and frees all leases. Call it before the process ends.
    ///
    /// 1. A cluster stops its actors, shards and singletons, each within its own time limit.
    /// 2. New acquires are refused, and every guard is told to [wind down](crate::LeaseGuard::wind_down).
    ///    Work under [`run`](LeaseHandle::run) is dropped after `stop-grace`.
    /// 3. Each lease is freed once its guard is dropped, or at once if it has none.
    ///
    /// Heartbeats go on meanwhile.
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] if a lease is still held `stop-grace` plus `lease-operation-timeout` after
    /// step 2 began. It is left to expire.
    pub async fn shutdown(&self) -> Result<()> {
        self.hooks.run().await;
        self.free_leases(None).await
    }

    /// Does the same as [`shutdown`](Self::shutdown), and ends within `limit`.
    ///
    /// Work under [`run`](LeaseHandle::run) is dropped in time for its lease to be released.
    pub async fn shutdown_within(&self, limit: Duration) -> Result<()> {
        let start = Instant::now();
        // Whatever a hook leaves running is stopped by its guard's wind-down.
        let _ = timeout(limit - TIME_FOR_RELEASES.min(limit / 2), self.hooks.run()).await;
        self.free_leases(Some(limit.saturating_sub(start.elapsed()))).await
    }

    async fn free_leases(&self, limit: Option<Duration>) -> Result<()> {
        let stores: Vec<_> = {
            let mut state = self.state.lock();
            state.is_shut_down = true;
            state.stores.values().cloned().collect()
        };
        let shutdowns = stores.iter().map(|store| {
            let timeouts = store.context.timeouts;
            let usual = timeouts.stop_grace() + timeouts.operation_timeout();
            store.shut_down(limit.unwrap_or(usual))
        });
        join_all(shutdowns).await.into_iter().collect()
    }

    pub(super) fn with_timing(mut self, block: &str, timing: Timing) -> Self {
        let present = Arc::make_mut(&mut self.timings).entry(block.to_owned()).or_default();
        *present = timing.over(*present);
        self
    }

    /// Returns the open block, and opens it at its first use.
    pub(super) fn open(&self, name: &str) -> Result<Arc<OpenStore>> {
        let mut state = self.state.lock();
        if state.is_shut_down {
            return Err(Error::ShutDown);
        }
        let timing = self.timings.get(name).copied().unwrap_or_default();
        let key = StoreKey { block: name.to_owned(), timing, is_for_cluster: self.is_for_cluster };
        if let Some(store) = state.stores.get(&key) {
            return Ok(Arc::clone(store));
        }
        let (mut block, factory) = self.config.resolve(name, &self.classes)?;
        timing.apply(&mut block);
        if self.is_for_cluster {
            block.set("queue", false.to_string());
            block.set_default("shared-heartbeat", true.to_string());
        }
        let answers = Arc::clone(state.answers.entry(name.to_owned()).or_default());
        let options = OpenOptions { is_for_cluster: self.is_for_cluster, answers };
        let store = Arc::new(OpenStore::new(&block, factory, options)?);
        state.stores.insert(key, Arc::clone(&store));
        Ok(store)
    }
}

impl fmt::Debug for LeaseProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaseProvider")
            .field("config", &self.config)
            .field("classes", &self.classes.keys())
            .finish()
    }
}
