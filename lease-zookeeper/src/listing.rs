//! Listing the leases under a prefix.
//!
//! All leases are children of one node, so any listing fetches every name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use lease_core::backend::{Listing, SharedScan};
use lease_core::{Error, LeaseName, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::record::{Record, Version, name_of};
use crate::requests::Requests;

/// How many reads all listings have on the wire at once. A server takes 1,000 by default, and
/// heartbeats wait behind them.
const PIPELINE: usize = 512;

/// After a fetch of the names, followers pause for this many times its length.
const PAUSE_FACTOR: u32 = 8;
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Where a listing takes its records from.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Server,
    /// The server is asked only for those that have changed since they were last listed.
    Cache,
}

pub(crate) struct Listings {
    requests: Arc<Requests>,
    names: SharedScan<()>,
    /// No listing from the cache starts before this. Each follower pauses by itself too, but many of them
    /// would still keep the client and the server busy with names.
    paused_until: Arc<Mutex<Instant>>,
    reads: Semaphore,
}

impl Listings {
    pub(crate) fn new(requests: Arc<Requests>) -> Arc<Self> {
        let paused_until = Arc::new(Mutex::new(Instant::now()));
        let names = SharedScan::new({
            let requests = Arc::clone(&requests);
            let paused_until = Arc::clone(&paused_until);
            move |_| all_names(Arc::clone(&requests), Arc::clone(&paused_until))
        });
        Arc::new(Self { requests, names, paused_until, reads: Semaphore::new(PIPELINE) })
    }

    /// Returns the leases under `prefix`, by names that are fetched after this call.
    ///
    /// The requests are made in a task. A caller may stop polling, as a stream in a `select!` does, and
    /// would then keep its permits from all the others.
    pub(crate) async fn list(
        self: &Arc<Self>,
        prefix: &str,
        source: Source,
    ) -> Result<Listing<Version>> {
        let listings = Arc::clone(self);
        let prefix = prefix.to_owned();
        // Dropping this ends the task.
        let mut task = JoinSet::new();
        task.spawn(async move { listings.read_all(&prefix, source).await });
        let ended = || Error::Unavailable("the listing was cut short".into());
        task.join_next().await.and_then(std::result::Result::ok).ok_or_else(ended)?
    }

    async fn read_all(&self, prefix: &str, source: Source) -> Result<Listing<Version>> {
        let paused_until = *self.paused_until.lock();
        if matches!(source, Source::Cache) && paused_until > Instant::now() {
            sleep_until(paused_until).await;
        }
        let reads = stream::iter(self.names.list(prefix).await?).map(|(name, ())| async move {
            let record = self.record(&name, source).await?;
            Ok(record.map(|record| (name, record)))
        });
        reads.buffered(PIPELINE).try_filter_map(future::ok).try_collect().await
    }

    async fn record(&self, name: &LeaseName, source: Source) -> Result<Option<Record>> {
        let watch = self.requests.watch_on(name);
        let (Source::Cache, Some(watch)) = (source, &watch) else {
            return self.read(name, watch.is_some()).await;
        };
        let slot = watch.cache.slot(name);
        if let Some(record) = slot.get() {
            return Ok(Some(record.clone()));
        }
        let read = self.read(name, true).await;
        match &read {
            Ok(Some(record)) => _ = slot.set(record.clone()),
            // No event may ever come for this name.
            Ok(None) | Err(_) => watch.cache.forget(name),
        }
        read
    }

    async fn read(&self, name: &LeaseName, watch: bool) -> Result<Option<Record>> {
        let _permit = self.reads.acquire().await;
        let nodes = &self.requests.nodes;
        let node = self.requests.read_node(&nodes.path(name), watch).await?;
        Ok(node.map(|(data, stat)| nodes.decode_any(&data, &stat)))
    }
}

/// Fetches the names of all leases, and starts the followers' pause.
async fn all_names(
    requests: Arc<Requests>,
    paused_until: Arc<Mutex<Instant>>,
) -> Result<BTreeMap<LeaseName, ()>> {
    let start = Instant::now();
    let children = requests.children(&requests.nodes.folder, requests.is_watching()).await?;
    let names = children.iter().filter_map(|child| Some((name_of(child)?, ()))).collect();
    *paused_until.lock() = Instant::now() + (start.elapsed() * PAUSE_FACTOR).min(LONGEST_PAUSE);
    Ok(names)
}
