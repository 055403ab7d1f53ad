//! It has a binary to itself, because it counts every allocation of the process.

#![allow(clippy::unwrap_used)]

use std::alloc::System;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use lease_actors::state::{Actor, Commit, Entry, Fence, StateStore};
use lease_actors::{ActorType, Actors, Method, Schedule};
use lease_cluster::{Cluster, ClusterSettings};
use lease_core::{Config, LeaseProvider, Result, async_trait};
use lease_sharding::ShardingSettings;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const COUNT: usize = 100_000;
const TOUCH: Method<(), ()> = Method::new("idler", "touch");

/// It keeps nothing, so all that is counted is the host's.
struct NullStore(AtomicBool);

#[async_trait]
impl StateStore for NullStore {
    async fn identity(&self) -> Result<String> {
        Ok("store".to_owned())
    }

    async fn raise(&self, _: &Fence, _: &str) -> Result<bool> {
        Ok(true)
    }

    async fn reminders(&self, _: &Fence, _: &str) -> Result<Vec<(String, String, i64)>> {
        Ok(Vec::new())
    }

    async fn load(&self, _: Actor<'_>) -> Result<(u64, Vec<Entry>)> {
        Ok((0, Vec::new()))
    }

    async fn commit(&self, _: Actor<'_>, _: u64, _: &[Entry]) -> Result<Commit> {
        self.0.store(true, SeqCst);
        Ok(Commit::Done)
    }
}

#[tokio::test(start_paused = true)]
async fn idle_actors_and_waiting_reminders_cost_no_task_and_memory_returns() {
    let provider = LeaseProvider::new(Config::from_url("jobs", "memory:?heartbeat-timeout=1h"));
    let cluster = Cluster::listen(&provider, ClusterSettings::new("shop", "jobs")).await.unwrap();
    let idler = ActorType::new("idler", |_| ())
        .method(TOUCH, async |_, _, ()| Ok(()))
        .on_reminder(async |_, _, _| Ok(()));
    let mut group = ShardingSettings::new("idlers");
    let store = Arc::new(NullStore(false.into()));
    group.shards = 16;
    let actors = Actors::start(&cluster, group, store.clone(), [idler.into()]).await.unwrap();
    tokio::time::sleep(Duration::from_secs(60)).await;
    let usage = || {
        let heap = HEAP.stats();
        let runtime = tokio::runtime::Handle::current();
        (heap.bytes_allocated - heap.bytes_deallocated, runtime.metrics().num_alive_tasks())
    };
    let (bytes, tasks) = usage();
    let each = || {
        assert!(usage().1 <= tasks + 5);
        usage().0.saturating_sub(bytes) / COUNT
    };

    for id in 0..COUNT {
        actors.client().call(TOUCH, &id.to_string(), &()).await.unwrap();
    }
    assert!((100..1024).contains(&each()), "{} bytes an actor", each());
    tokio::time::sleep(Duration::from_secs(3700)).await;
    assert!(each() < 5, "{} bytes stay", each());
    assert!(!store.0.load(SeqCst), "an actor that writes nothing has written");

    for id in 0..COUNT {
        actors
            .client()
            .set_reminder("idler", &id.to_string(), "r", Schedule::due("1h"), &())
            .await
            .unwrap();
    }
    assert!((50..300).contains(&each()), "{} bytes a reminder", each());
}
