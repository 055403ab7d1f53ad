use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::config::Classes;
use crate::runtime::Scope;
use crate::{
    Config, Error, Inspector, LeaseFactory, LeaseHandle, LeaseName, MemoryStore, OwnerName, Result,
};

/// Makes leases from configuration blocks. Clones share everything.
///
/// Leases from one block share one connection and one heartbeat task. Use a provider on one Tokio
/// runtime, which has its time and I/O drivers enabled and is not kept from running.
#[derive(Clone)]
pub struct LeaseProvider {
    config: Arc<Config>,
    classes: Arc<Classes>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By block, and by the timeout that replaces the block's own.
    scopes: HashMap<(String, Option<Duration>), Arc<Scope>>,
    is_shut_down: bool,
}

impl LeaseProvider {
    /// A provider that knows the class `memory`, as a store of its own.
    pub fn new(config: Config) -> Self {
        let provider =
            Self { config: Arc::new(config), classes: Arc::default(), state: Arc::default() };
        provider.register("memory", MemoryStore::new())
    }

    /// Adds a `lease-class`, or replaces the one with that name. Blocks in use are not affected.
    #[must_use]
    pub fn register(mut self, class: &str, factory: impl LeaseFactory) -> Self {
        Arc::make_mut(&mut self.classes).insert(class.to_owned(), Arc::new(factory));
        self
    }

    /// The lease `name` in the store of `block`, for `owner`. The same three give the same instance.
    ///
    /// It checks the names and the block, and does not contact the store.
    pub fn get_lease(
        &self,
        name: impl AsRef<str>,
        block: &str,
        owner: impl AsRef<str>,
    ) -> Result<LeaseHandle> {
        let (name, owner) = (LeaseName::new(name)?, OwnerName::new(owner)?);
        self.scope(block, None)?.instance(name, owner).map(LeaseHandle)
    }

    /// [`get_lease`](Self::get_lease) for a lease that must not outlast a dead process. If the block's
    /// `heartbeat-timeout` is infinite, this lease's is ten heartbeat intervals, and at least 120s.
    pub fn get_expiring_lease(
        &self,
        name: impl AsRef<str>,
        block: &str,
        owner: impl AsRef<str>,
    ) -> Result<LeaseHandle> {
        let (name, owner) = (LeaseName::new(name)?, OwnerName::new(owner)?);
        let mut scope = self.scope(block, None)?;
        if scope.timeouts.heartbeat_timeout().finite().is_none() {
            let timeout = (scope.timeouts.heartbeat_interval() * 10).max(Duration::from_secs(120));
            scope = self.scope(block, Some(timeout))?;
        }
        scope.instance(name, owner).map(LeaseHandle)
    }

    /// Look-ups, eviction and the health check for the store of `block`. It fails with
    /// [`Error::Unsupported`] for a class that implements [`Lease`](crate::Lease) directly.
    pub fn inspect(&self, block: &str) -> Result<Inspector> {
        Inspector::new(&self.scope(block, None)?)
    }

    /// Signals every guard to [wind down](crate::LeaseGuard::wind_down), and frees each lease once
    /// its guard is dropped; one with no guard is freed at once. New acquires are refused.
    /// Work under [`run`](LeaseHandle::run) is dropped after the block's `stop-grace`.
    ///
    /// Heartbeats go on meanwhile, for up to the block's `stop-grace` plus its
    /// `lease-operation-timeout`. What is left then is left to expire, and the result is an error.
    pub async fn shutdown(&self) -> Result<()> {
        self.shut_down(None).await
    }

    /// [`shutdown`](Self::shutdown) with another time limit. Work under [`run`](LeaseHandle::run)
    /// is dropped in time for its lease to be released within it.
    pub async fn shutdown_within(&self, limit: Duration) -> Result<()> {
        self.shut_down(Some(limit)).await
    }

    async fn shut_down(&self, limit: Option<Duration>) -> Result<()> {
        let scopes: Vec<_> = {
            let mut state = self.state.lock();
            state.is_shut_down = true;
            state.scopes.values().cloned().collect()
        };
        let shutdowns = scopes.iter().map(|scope| {
            let usual = scope.timeouts.stop_grace() + scope.timeouts.operation_timeout();
            scope.shut_down(limit.unwrap_or(usual))
        });
        join_all(shutdowns).await.into_iter().collect()
    }

    fn scope(&self, name: &str, timeout: Option<Duration>) -> Result<Arc<Scope>> {
        let mut state = self.state.lock();
        if state.is_shut_down {
            return Err(Error::ShutDown);
        }
        let key = (name.to_owned(), timeout);
        if let Some(scope) = state.scopes.get(&key) {
            return Ok(Arc::clone(scope));
        }
        let (mut block, factory) = self.config.resolve(name, &self.classes)?;
        if let Some(timeout) = timeout {
            block.set("heartbeat-timeout", format!("{}ms", timeout.as_millis()));
        }
        let scope = Arc::new(Scope::open(&block, factory)?);
        state.scopes.insert(key, Arc::clone(&scope));
        Ok(scope)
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
