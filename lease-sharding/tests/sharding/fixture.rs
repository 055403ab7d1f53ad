//! Nodes whose shards count their starts.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use lease_cluster::{Cluster, ClusterSettings};
use lease_core::{MemoryStore, Result};
use lease_sharding::{Sharding, ShardingSettings};
use parking_lot::Mutex;
use tokio::time::sleep;

pub(crate) const TTL: Duration = Duration::from_secs(120);
pub(crate) const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(crate) struct Fixture {
    pub(crate) store: MemoryStore,
    /// That of the nodes which are started from now on.
    pub(crate) app_version: Option<&'static str>,
    counters: Arc<Mutex<Counters>>,
}

#[derive(Default)]
struct Counters {
    running: HashSet<u32>,
    starts: usize,
    overlaps: usize,
}

pub(crate) struct Node {
    pub(crate) link: MemoryStore,
    pub(crate) cluster: Cluster,
    pub(crate) sharding: Sharding,
}

impl Node {
    pub(crate) fn load(&self) -> usize {
        self.sharding.running().borrow().len()
    }
}

struct Running(Fixture, u32);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.counters.lock().running.remove(&self.1);
    }
}

impl Fixture {
    /// Its shards take `drain` to stop.
    pub(crate) async fn try_node(
        &self,
        drain: Duration,
        change: impl FnOnce(&mut ShardingSettings),
    ) -> Result<Node> {
        let link = self.store.separate_link();
        let mut joining = ClusterSettings::new("shop", "jobs");
        joining.app_version = self.app_version.map(str::parse).transpose()?;
        let cluster = Cluster::join(&link.provider("jobs"), joining).await?;
        let mut settings = ShardingSettings::new("many");
        let fixture = self.clone();
        change(&mut settings);
        let sharding = Sharding::start(&cluster, settings, move |shard, job| {
            let mut counters = fixture.counters.lock();
            counters.starts += 1;
            counters.overlaps += usize::from(!counters.running.insert(shard.id()));
            let running = Running(fixture.clone(), shard.id());
            async move {
                let _until_the_end = running;
                job.stopping().await;
                sleep(drain).await;
                Ok(())
            }
        });
        Ok(Node { sharding: sharding.await?, link, cluster })
    }

    pub(crate) async fn node(&self) -> Node {
        self.try_node(SECOND / 10, |_| {}).await.unwrap()
    }

    /// How many shards run, and how many have started since the last call.
    pub(crate) fn count(&self) -> (usize, usize) {
        let mut counters = self.counters.lock();
        assert_eq!(counters.overlaps, 0, "a shard had two hosts");
        (counters.running.len(), std::mem::take(&mut counters.starts))
    }
}
