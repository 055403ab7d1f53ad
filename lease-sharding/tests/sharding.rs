//! On the in-memory store, with a paused clock.

#![allow(clippy::unwrap_used)]

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use lease_cluster::{Cluster, ClusterSettings};
use lease_core::{Config, MemoryStore, Result};
use lease_sharding::{Sharding, ShardingSettings};
use parking_lot::Mutex;
use tokio::time::sleep;

const T: Duration = Duration::from_secs(120);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
struct Stage {
    store: MemoryStore,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Default)]
struct Tally {
    running: HashSet<u32>,
    starts: usize,
    overlaps: usize,
}

struct Node {
    link: MemoryStore,
    cluster: Cluster,
    sharding: Sharding,
}

impl Node {
    fn load(&self) -> usize {
        self.sharding.running().borrow().len()
    }
}

struct Running(Stage, u32);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.tally.lock().running.remove(&self.1);
    }
}

impl Stage {
    /// Its shards take `drain` to stop.
    async fn try_node(
        &self,
        drain: Duration,
        change: impl FnOnce(&mut ShardingSettings),
    ) -> Result<Node> {
        let link = self.store.separate_link();
        let cluster =
            Cluster::join(&link.provider("jobs"), ClusterSettings::new("shop", "jobs")).await?;
        let (mut settings, stage) = (ShardingSettings::new("many"), self.clone());
        change(&mut settings);
        let sharding = Sharding::start(&cluster, settings, move |shard, job| {
            let mut tally = stage.tally.lock();
            tally.starts += 1;
            tally.overlaps += usize::from(!tally.running.insert(shard.id()));
            let running = Running(stage.clone(), shard.id());
            async move {
                let _until_the_end = running;
                job.stopping().await;
                sleep(drain).await;
                Ok(())
            }
        });
        Ok(Node { sharding: sharding.await?, link, cluster })
    }

    async fn node(&self) -> Node {
        self.try_node(SECOND / 10, |_| {}).await.unwrap()
    }

    /// How many shards run, and how many have started since the last call.
    fn count(&self) -> (usize, usize) {
        let mut tally = self.tally.lock();
        assert_eq!(tally.overlaps, 0, "a shard had two hosts");
        (tally.running.len(), std::mem::take(&mut tally.starts))
    }
}

#[tokio::test(start_paused = true)]
async fn burst_of_joins_is_placed_once_and_evenly() {
    let (stage, mut nodes) = (Stage::default(), Vec::new());
    for _ in 0..5 {
        nodes.push(stage.node().await);
        sleep(SECOND / 2).await;
    }
    sleep(SECOND).await;
    assert_eq!(stage.count(), (256, 256));
    assert!(nodes.iter().all(|node| (50..=52).contains(&node.load())));

    nodes.push(stage.node().await);
    sleep(SECOND * 2).await;
    assert!(matches!(stage.count(), (256, 42..=75)));
    nodes.remove(0).cluster.leave().await;
    sleep(SECOND / 2).await;
    assert!(matches!(stage.count(), (256, 42..=75)), "a leave needs no settling");
}

#[tokio::test(start_paused = true)]
async fn cut_off_node_stops_in_time_and_returns_unaided() {
    let stage = Stage::default();
    // They never stop by themselves.
    let deaf = || stage.try_node(T * 100, |it| it.drain_timeout = T);
    let (a, b) = (deaf().await.unwrap(), stage.node().await);
    sleep(SECOND * 2).await;
    a.link.hang();
    sleep(T * 9 / 10).await;
    assert!(a.load() == 0 && b.load() <= 129);
    sleep(T / 10).await;
    assert_eq!(b.load(), 256);
    a.link.recover();
    sleep(T / 4).await;
    assert!(a.load() >= 127 && stage.count().0 == 256);
}

#[tokio::test(start_paused = true)]
async fn drain_is_cut_short_by_its_timeout() {
    let stage = Stage::default();
    let a = stage.try_node(T * 100, |_| {}).await.unwrap();
    sleep(SECOND * 2).await;
    let b = stage.node().await;
    sleep(SECOND * 10).await;
    assert_eq!((a.load(), b.load()), (256, 0));
    sleep(SECOND * 2).await;
    assert!(b.load() >= 127 && stage.count().0 == 256);
}

#[tokio::test(start_paused = true)]
async fn other_count_is_refused_until_the_last_shard_has_drained() {
    let stage = Stage::default();
    let other = || stage.try_node(SECOND, |it| it.shards = 8);
    let a = stage.try_node(SECOND * 5, |_| {}).await.unwrap();
    sleep(SECOND * 2).await;
    let while_draining = async {
        sleep(SECOND).await;
        other().await.err().unwrap().to_string()
    };
    let ((), refusal) = tokio::join!(a.sharding.stop(), while_draining);
    assert!(refusal.contains("shards is 8 here, but 256"), "{refusal}");
    let b = other().await.unwrap();
    sleep(SECOND * 2).await;
    assert_eq!(b.load(), 8);
}

#[tokio::test(start_paused = true)]
async fn node_that_returns_to_another_count_ends() {
    let stage = Stage::default();
    let a = stage.node().await;
    sleep(SECOND * 2).await;
    a.link.hang();
    sleep(T * 2).await;
    let b = stage.try_node(SECOND, |it| it.shards = 8).await.unwrap();
    a.link.recover();
    assert!(a.sharding.ended().await.unwrap_err().to_string().contains("shards is 256 here"));
    sleep(T).await;
    assert_eq!((a.load(), b.load(), stage.count().0), (0, 8, 8));
}

#[tokio::test(start_paused = true)]
async fn node_without_the_role_hosts_nothing_and_bad_counts_are_refused() {
    let stage = Stage::default();
    let config =
        Config::from_toml("[many]\nname = 'many'\nrole = 'worker'\nsettle = '2 seconds'").unwrap();
    let read = ShardingSettings::from_config(&config, "many").unwrap();
    let (a, b) = (stage.try_node(SECOND, |it| *it = read).await.unwrap(), stage.node().await);
    sleep(T).await;
    assert_eq!((a.load(), b.load()), (0, 256));
    for shards in [0, 4097] {
        let error = stage.try_node(SECOND, |it| it.shards = shards).await.err().unwrap();
        assert!(error.to_string().contains("1 to 4096"));
    }
}

#[tokio::test(start_paused = true)]
async fn shard_that_ends_by_itself_is_started_again() {
    let provider = MemoryStore::new().provider("jobs");
    let cluster = Cluster::join(&provider, ClusterSettings::new("shop", "jobs")).await.unwrap();
    let (mut settings, (started, mut starts)) =
        (ShardingSettings::new("many"), tokio::sync::mpsc::unbounded_channel());
    settings.shards = 1;
    let job = move |_, job: lease_cluster::Job| {
        std::future::ready(started.send(job.token()).map_err(Into::into))
    };
    let _sharding = Sharding::start(&cluster, settings, job).await.unwrap();
    assert!(starts.recv().await.unwrap().unwrap() < starts.recv().await.unwrap().unwrap());
}

#[tokio::test(start_paused = true)]
async fn seeded_churn_never_gives_a_shard_two_hosts() {
    for seed in 0..10 {
        let (stage, mut rng, mut nodes) =
            (Stage::default(), fastrand::Rng::with_seed(seed), Vec::<Node>::new());
        for _ in 0..25 {
            let node = rng.usize(..nodes.len().max(1));
            match if nodes.len() < 2 { 0 } else { rng.u8(..5) } {
                0 | 1 => nodes.push(
                    stage.try_node(SECOND * rng.u32(..15), |it| it.shards = 16).await.unwrap(),
                ),
                2 => drop(nodes.remove(node)),
                3 => nodes[node].link.hang(),
                _ => nodes[node].link.recover(),
            }
            sleep(SECOND * rng.choice([0, 1, 5, 110]).unwrap()).await;
        }
        nodes.iter().for_each(|node| node.link.recover());
        sleep(T * 2).await;
        let loads = nodes.iter().map(Node::load);
        assert!(
            stage.count().0 == 16 && loads.clone().max().unwrap() - loads.min().unwrap() <= 2,
            "{seed}"
        );
    }
}

/// Every call goes round all the shards, so each handoff meets calls that need a draining shard.
#[cfg(feature = "transport")]
#[tokio::test]
async fn handlers_that_call_each_other_do_not_hold_up_a_handoff() {
    use lease_sharding::Router;

    let store = MemoryStore::new();
    let node = async || {
        let cluster =
            Cluster::listen(&store.provider("jobs"), ClusterSettings::new("shop", "jobs"))
                .await
                .unwrap();
        let (mut settings, shared) = (
            ShardingSettings::new("many"),
            Arc::new(tokio::sync::SetOnce::<Router<u32, ()>>::new()),
        );
        (settings.shards, settings.settle, settings.drain_timeout) = (4, Duration::ZERO, T);
        let own = Arc::clone(&shared);
        let started = Sharding::start_with_calls(&cluster, settings, move |_, _, calls| {
            let router = Arc::clone(&own);
            let pass_on = move |(_, hops): (String, u32)| {
                let router = Arc::clone(&router);
                async move {
                    sleep(SECOND / 500).await;
                    if let Some(hops) = hops.checked_sub(1) {
                        router.wait().await.call(hops.to_string(), hops).await.unwrap();
                    }
                }
            };
            futures_util::FutureExt::map(calls.serve(pass_on), Ok)
        });
        let (sharding, router) = started.await.unwrap();
        shared.set(router.clone()).unwrap();
        (cluster, sharding, router)
    };
    let (_cluster, _sharding, router) = node().await;
    let calls = futures_util::future::join_all((0..8).map(async |caller| {
        loop {
            router.call(format!("{caller}"), 12).await.unwrap();
        }
    }));
    let churn = async {
        for _ in 0..5 {
            let (cluster, sharding, _) = node().await;
            sharding.running().wait_for(|running| !running.is_empty()).await.unwrap();
            sleep(SECOND / 20).await;
            cluster.leave().await;
        }
    };
    tokio::select! {
        _ = calls => {}
        () = lease_testkit::soon("the handoffs end", churn) => {}
    }
}
