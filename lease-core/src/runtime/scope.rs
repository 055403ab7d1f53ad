//! An opened configuration block: its backend, and its live instances.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use humantime::format_duration;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::courtesy::Courtesy;
use super::custom::Custom;
use super::driver::Driver;
use super::managed::Managed;
use super::telemetry::Telemetry;
use super::{Client, Instance, Kind};
use crate::{
    Backend, Backoff, Block, Error, LeaseFactory, LeaseName, LeaseSettings, MakeLease, OwnerName,
    Pace, Result, TimeoutSettings,
};

/// How often a waiter asks a hand-written lease, which gives no hints.
const CUSTOM_POLL: Duration = Duration::from_millis(250);

pub(crate) struct Scope {
    name: String,
    pub(crate) timeouts: TimeoutSettings,
    reclaim: bool,
    has_answered: AtomicBool,
    pub(crate) closing: CancellationToken,
    /// When the shutdown began, and how long it lets work go on. Set before `closing` is cancelled.
    shutdown_grace: OnceLock<(Instant, Duration)>,
    pub(crate) courtesy: Courtesy,
    pub(crate) telemetry: Telemetry,
    pace: Pace,
    source: Source,
    last_owner: Mutex<Option<OwnerName>>,
    instances: Mutex<HashMap<(LeaseName, OwnerName), Weak<Instance>>>,
}

enum Source {
    Engine(Arc<Driver>),
    Custom(Box<MakeLease>),
}

impl Scope {
    pub(crate) fn open(block: &Block, factory: &dyn LeaseFactory) -> Result<Self> {
        let (timeouts, token_offset) = (block.timeouts()?, block.token_offset()?);
        let reclaim = block.parse("reclaim")?.unwrap_or(false);
        let telemetry = Telemetry::new(block.name());
        let (source, mut pace) = match factory.open(block)? {
            Backend::Store(store) => {
                let pace = store.pace();
                let client = Client::new(store, timeouts.operation_timeout(), token_offset);
                let driver = Driver::new(client, timeouts, reclaim, telemetry.clone());
                (Source::Engine(Arc::new(driver)), pace)
            }
            Backend::Leases(_) if token_offset != 0 => {
                return Err(block.error("this lease class does not support `token-offset`"));
            }
            Backend::Leases(make) => (
                Source::Custom(make),
                Pace { poll: CUSTOM_POLL, handover: CUSTOM_POLL * 3 / 2, ..Pace::default() },
            ),
        };
        pace.poll = pace.poll.min(timeouts.heartbeat_interval());
        Ok(Self {
            name: block.name().to_owned(),
            timeouts,
            reclaim,
            has_answered: AtomicBool::new(false),
            closing: CancellationToken::new(),
            shutdown_grace: OnceLock::new(),
            courtesy: Courtesy::new(pace.handover),
            telemetry,
            pace,
            source,
            last_owner: Mutex::default(),
            instances: Mutex::default(),
        })
    }

    pub(crate) fn instance(
        self: &Arc<Self>,
        name: LeaseName,
        owner: OwnerName,
    ) -> Result<Arc<Instance>> {
        // Most leases of a process have one owner, whose name they can share.
        let owner = {
            let mut last = self.last_owner.lock();
            last.take_if(|last| *last != owner);
            last.get_or_insert(owner).clone()
        };
        let key = (name.clone(), owner.clone());
        let mut instances = self.instances.lock();
        if let Some(instance) = instances.get(&key).and_then(Weak::upgrade) {
            return Ok(instance);
        }
        let settings =
            LeaseSettings { name, owner, timeouts: self.timeouts, reclaim: self.reclaim };
        let kind = match &self.source {
            Source::Engine(driver) => Kind::Managed(Managed::new(driver, &settings)),
            Source::Custom(make) => Kind::Custom(Custom::new(make(settings.clone())?)),
        };
        let instance = Arc::new(Instance::new(settings, Arc::clone(self), kind));
        instances.insert(key, Arc::downgrade(&instance));
        Ok(instance)
    }

    /// Removes the entry of an instance that is being dropped, unless a new one has taken it.
    pub(super) fn forget(&self, settings: &LeaseSettings) {
        let key = (settings.name.clone(), settings.owner.clone());
        let mut instances = self.instances.lock();
        if instances.get(&key).is_some_and(|instance| instance.strong_count() == 0) {
            instances.remove(&key);
        }
    }

    pub(crate) fn driver(&self) -> Option<&Arc<Driver>> {
        match &self.source {
            Source::Engine(driver) => Some(driver),
            Source::Custom(_) => None,
        }
    }

    /// How long a waiter sleeps before asking again, jittered so that waiters do not ask together.
    pub(crate) fn poll_delay(&self) -> Duration {
        let has_hints = self.driver().is_some_and(|driver| driver.hints.are_flowing());
        let longest = if has_hints { self.timeouts.heartbeat_interval() } else { self.pace.poll };
        longest.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// Notes whether the result of an acquire or a look-up is an answer from the store.
    pub(crate) fn note_answer<T>(&self, result: &Result<T>) {
        if matches!(result, Ok(_) | Err(Error::NotYet { .. } | Error::Full(_))) {
            self.has_answered.store(true, Relaxed);
        }
    }

    /// Says whether the store has ever answered.
    pub(crate) fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    /// Returns the delays between a waiter's failed tries.
    pub(crate) fn backoff(&self) -> Backoff {
        let longest = self.timeouts.heartbeat_interval().min(Duration::from_secs(5));
        Backoff::new(longest / 8, longest)
    }

    pub(crate) fn unsupported(&self, what: &str) -> Error {
        Error::Unsupported(format!("the lease class of block {:?} cannot {what}", self.name).into())
    }

    /// Resolves when a shutdown has given running work all the time that it can.
    pub(crate) async fn shutdown_grace_over(&self) {
        self.closing.cancelled().await;
        if let Some((start, grace)) = self.shutdown_grace.get() {
            sleep(grace.saturating_sub(start.elapsed())).await;
        }
    }

    /// The part of a shutdown's `limit` that belongs to running work. The rest is for the releases:
    /// one operation timeout, or as little as half of a limit that is too short for `stop-grace`.
    fn grace_within(&self, limit: Duration) -> Duration {
        let least = self.timeouts.stop_grace().min(limit / 2);
        limit.saturating_sub(self.timeouts.operation_timeout()).max(least)
    }

    /// Frees every lease once its guard is gone, and after `limit` leaves the rest to expire.
    pub(crate) async fn shut_down(&self, limit: Duration) -> Result<()> {
        let start = Instant::now();
        self.shutdown_grace.get_or_init(|| (start, self.grace_within(limit)));
        self.closing.cancel();
        let instances: Vec<_> = self.instances.lock().values().filter_map(Weak::upgrade).collect();
        let mut vacating: FuturesUnordered<_> = instances.iter().map(|it| it.vacate()).collect();
        let mut result = Ok(());
        let all = async {
            while let Some(vacated) = vacating.next().await {
                result = result.clone().and(vacated);
            }
        };
        let in_time = timeout(limit, all).await.is_ok();
        if !in_time {
            result = Err(Error::Timeout(
                format!(
                    "{} lease(s) of block {:?} could not be freed within {}, and are left to expire",
                    vacating.len(),
                    self.name,
                    format_duration(limit)
                )
                .into(),
            ));
        }
        if let Some(driver) = self.driver() {
            driver.peek(|state| state.engine.stop());
            driver.hints.stop();
            // Every lease is free by now. What a failed close leaves behind expires by itself.
            let close = driver.client.call(driver.client.store.close());
            let left = limit.saturating_sub(start.elapsed());
            if in_time && let Ok(Err(error)) = timeout(left, close).await {
                tracing::debug!(block = ?self.name, "closing the store failed: {error}");
            }
        }
        result
    }
}
