//! An opened configuration block: its backend, and its live instances.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use humantime::format_duration;
use tokio::time::{Instant, timeout};

use super::client::Client;
use super::context::{BlockContext, OpenOptions};
use super::custom::Custom;
use super::driver::Driver;
use super::instance::{Instance, Kind};
use super::managed::Managed;
use super::registry::Registry;
use crate::backend::factory::{Backend, LeaseFactory, MakeLease};
use crate::backend::store::Pace;
use crate::config::block::Block;
use crate::types::error::{Error, Result};
use crate::types::mode::Mode;
use crate::types::names::{LeaseName, OwnerName};
use crate::types::settings::LeaseSettings;

/// How often a waiter asks a hand-written lease, which gives no hints.
const CUSTOM_POLL: Duration = Duration::from_millis(250);

pub(crate) struct OpenStore {
    pub(crate) context: Arc<BlockContext>,
    source: Source,
    instances: Arc<Registry<Instance>>,
}

enum Source {
    Engine(Arc<Driver>),
    Custom(Box<MakeLease>),
}

impl OpenStore {
    /// Opens `block`. It does no I/O.
    pub(crate) fn new(
        block: &Block,
        factory: &dyn LeaseFactory,
        options: OpenOptions,
    ) -> Result<Self> {
        let timeouts = block.timeouts()?;
        let token_offset = block.token_offset()?;
        let backend = factory.open(block)?;
        let pace = match &backend {
            Backend::Store(store) => store.pace(),
            Backend::Leases(_) => {
                Pace { poll: CUSTOM_POLL, handover: CUSTOM_POLL * 3 / 2, ..Pace::default() }
            }
        };
        let context = Arc::new(BlockContext::new(block, pace, options)?);
        let source = match backend {
            Backend::Store(store) => {
                let client = Client::new(store, timeouts, token_offset);
                Source::Engine(Arc::new(Driver::new(client, Arc::clone(&context))))
            }
            Backend::Leases(_) if token_offset != 0 => {
                return Err(block.error("this lease class does not support `token-offset`"));
            }
            Backend::Leases(make) => Source::Custom(make),
        };
        Ok(Self { context, source, instances: Registry::new() })
    }

    /// Returns the one instance for this name, owner and mode.
    pub(crate) fn instance(
        &self,
        name: LeaseName,
        owner: OwnerName,
        mode: Mode,
    ) -> Result<Arc<Instance>> {
        let context = &self.context;
        if mode != Mode::Exclusive {
            self.require_side_store("be shared, or be a semaphore")?;
        }
        let key = (name.clone(), owner.clone(), mode);
        let settings = LeaseSettings {
            name,
            owner,
            mode,
            timeouts: context.timeouts,
            reclaim: context.reclaim,
        };
        let kind = || match &self.source {
            Source::Engine(driver) => Ok(Kind::Managed(Managed::new(driver, &settings))),
            Source::Custom(make) => Ok(Kind::Custom(Custom::new(make(settings.clone())?, context))),
        };
        self.instances.get_or_insert(key, kind, |kind, registration| {
            Instance::new(settings.clone(), Arc::clone(context), kind, registration)
        })
    }

    /// Returns the engine's driver. A hand-written lease has none.
    pub(crate) fn driver(&self) -> Option<&Arc<Driver>> {
        match &self.source {
            Source::Engine(driver) => Some(driver),
            Source::Custom(_) => None,
        }
    }

    /// Returns the driver of a store with side records, or an error that says `what` needs them.
    pub(crate) fn require_side_store(&self, what: &str) -> Result<&Arc<Driver>> {
        let driver = self.driver().filter(|driver| driver.client.store.side_store().is_some());
        driver.ok_or_else(|| self.context.unsupported(what))
    }

    /// Frees every lease once its guard is gone, and after `limit` leaves the rest to expire.
    pub(crate) async fn shut_down(&self, limit: Duration) -> Result<()> {
        let start = Instant::now();
        self.context.begin_shutdown(limit);
        let result = self.release_all(limit).await;
        let Some(driver) = self.driver() else { return result };
        driver.stop();
        // Closing may free what is left, under work that still runs.
        result?;

        // What a failed close leaves behind expires by itself.
        let close = driver.client.call(driver.client.store.close());
        if let Ok(Err(error)) = timeout(limit.saturating_sub(start.elapsed()), close).await {
            tracing::debug!(block = ?self.context.name, "closing the store failed: {error}");
        }
        Ok(())
    }

    async fn release_all(&self, limit: Duration) -> Result<()> {
        let instances = self.instances.all();
        let mut releases: FuturesUnordered<_> =
            instances.iter().map(|instance| instance.release_and_settle()).collect();
        let all = async {
            let mut result = Ok(());
            while let Some(released) = releases.next().await {
                result = result.and(released);
            }
            result
        };
        timeout(limit, all).await.unwrap_or_else(|_| {
            let problem = format!(
                "{} lease(s) of block {:?} could not be freed within {}, and are left to expire",
                releases.len(),
                self.context.name,
                format_duration(limit)
            );
            Err(Error::Timeout(problem.into()))
        })
    }
}
