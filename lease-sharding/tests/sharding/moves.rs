//! Joins, leaves and crashes.

use std::time::Duration;

use lease_cluster::{Cluster, ClusterSettings};
use lease_core::{Config, MemoryStore};
use lease_sharding::{Sharding, ShardingSettings};
use tokio::time::sleep;

use crate::fixture::{Fixture, Node, SECOND, TTL};

#[tokio::test(start_paused = true)]
async fn burst_of_joins_is_placed_once_and_evenly() {
    let fixture = Fixture::default();
    let mut nodes = Vec::new();
    for _ in 0..5 {
        nodes.push(fixture.node().await);
        sleep(SECOND / 2).await;
    }
    sleep(SECOND).await;
    assert_eq!(fixture.count(), (256, 256));
    assert!(nodes.iter().all(|node| (50..=52).contains(&node.load())));

    nodes.push(fixture.node().await);
    sleep(SECOND * 2).await;
    assert!(matches!(fixture.count(), (256, 42..=75)));
    nodes.remove(0).cluster.leave().await;
    sleep(SECOND / 2).await;
    assert!(matches!(fixture.count(), (256, 42..=75)), "a leave needs no settling");
}

#[tokio::test(start_paused = true)]
async fn cut_off_node_stops_in_time_and_returns_unaided() {
    let fixture = Fixture::default();
    // They never stop by themselves.
    let never_stopping = || fixture.try_node(TTL * 100, |it| it.drain_timeout = TTL);
    let a = never_stopping().await.unwrap();
    let b = fixture.node().await;
    sleep(SECOND * 2).await;
    a.link.hang();
    sleep(TTL * 9 / 10).await;
    assert!(a.load() == 0 && b.load() <= 129);
    sleep(TTL / 10).await;
    assert_eq!(b.load(), 256);
    a.link.recover();
    sleep(TTL / 4).await;
    assert!(a.load() >= 127 && fixture.count().0 == 256);
}

#[tokio::test(start_paused = true)]
async fn drain_is_cut_short_by_its_timeout() {
    let fixture = Fixture::default();
    let a = fixture.try_node(TTL * 100, |_| {}).await.unwrap();
    sleep(SECOND * 2).await;
    let b = fixture.node().await;
    sleep(SECOND * 10).await;
    assert_eq!((a.load(), b.load()), (256, 0));
    sleep(SECOND * 2).await;
    assert!(b.load() >= 127 && fixture.count().0 == 256);
}

#[tokio::test(start_paused = true)]
async fn other_count_is_refused_until_the_last_shard_has_drained() {
    let fixture = Fixture::default();
    let other = || fixture.try_node(SECOND, |it| it.shards = 8);
    let a = fixture.try_node(SECOND * 5, |_| {}).await.unwrap();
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
async fn shard_that_the_first_release_holds_refuses_this_one() {
    let fixture = Fixture::default();
    let old =
        fixture.store.provider("jobs").get_lease("shop/shards/many/7", "jobs", "old").unwrap();
    old.set_note(r#"{"format":1,"terms":{"shards":"256"}}"#).unwrap();
    let guard = old.hold().await.unwrap();
    let refusal = fixture.try_node(SECOND, |_| {}).await.err().unwrap().to_string();
    assert!(refusal.contains("runs an older release"), "{refusal}");

    guard.release().await.unwrap();
    let _node = fixture.node().await;
    sleep(SECOND * 2).await;
    // The first release refuses a holder whose note has any format but 1.
    let inspector = fixture.store.provider("jobs").inspect("jobs").unwrap();
    let note = inspector.holder("shop/shards/many/7").await.unwrap().unwrap().note.unwrap();
    assert_eq!(note.as_str(), r#"{"format":2,"shared_config":{"shards":256}}"#);
}

#[tokio::test(start_paused = true)]
async fn node_that_returns_to_another_count_ends() {
    let fixture = Fixture::default();
    let a = fixture.node().await;
    sleep(SECOND * 2).await;
    a.link.hang();
    sleep(TTL * 2).await;
    let b = fixture.try_node(SECOND, |it| it.shards = 8).await.unwrap();
    a.link.recover();
    assert!(a.sharding.ended().await.unwrap_err().to_string().contains("shards is 256 here"));
    sleep(TTL).await;
    assert_eq!((a.load(), b.load(), fixture.count().0), (0, 8, 8));
}

#[tokio::test(start_paused = true)]
async fn node_without_the_role_hosts_nothing_and_bad_counts_are_refused() {
    let fixture = Fixture::default();
    let config =
        Config::from_toml("[many]\nname = 'many'\nrole = 'worker'\nsettle = '2 seconds'").unwrap();
    let read = ShardingSettings::from_config(&config, "many").unwrap();
    let a = fixture.try_node(SECOND, |it| *it = read).await.unwrap();
    let b = fixture.node().await;
    sleep(TTL).await;
    assert_eq!((a.load(), b.load()), (0, 256));
    for shards in [0, 4097] {
        let error = fixture.try_node(SECOND, |it| it.shards = shards).await.err().unwrap();
        assert!(error.to_string().contains("1 to 4096"));
    }
    let error = fixture.try_node(SECOND, |it| it.settle = Duration::MAX).await.err().unwrap();
    assert!(error.to_string().contains("`settle`"));
}

#[tokio::test(start_paused = true)]
async fn shard_that_ends_by_itself_is_started_again() {
    let provider = MemoryStore::new().provider("jobs");
    let cluster = Cluster::join(&provider, ClusterSettings::new("shop", "jobs")).await.unwrap();
    let mut settings = ShardingSettings::new("many");
    let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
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
        let fixture = Fixture::default();
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut nodes = Vec::<Node>::new();
        for _ in 0..25 {
            let node = rng.usize(..nodes.len().max(1));
            match if nodes.len() < 2 { 0 } else { rng.u8(..5) } {
                0 | 1 => nodes.push(
                    fixture.try_node(SECOND * rng.u32(..15), |it| it.shards = 16).await.unwrap(),
                ),
                2 => drop(nodes.remove(node)),
                3 => nodes[node].link.hang(),
                _ => nodes[node].link.recover(),
            }
            sleep(SECOND * rng.choice([0, 1, 5, 110]).unwrap()).await;
        }
        nodes.iter().for_each(|node| node.link.recover());
        sleep(TTL * 2).await;
        let loads = nodes.iter().map(Node::load);
        assert!(
            fixture.count().0 == 16 && loads.clone().max().unwrap() - loads.min().unwrap() <= 2,
            "{seed}"
        );
    }
}

/// Every call goes round all the shards, so each handover meets calls that need a draining shard.
#[cfg(feature = "transport")]
#[tokio::test]
async fn handlers_that_call_each_other_do_not_hold_up_a_handover() {
    use std::sync::Arc;

    use lease_sharding::Router;

    let store = MemoryStore::new();
    let node = async || {
        let cluster =
            Cluster::listen(&store.provider("jobs"), ClusterSettings::new("shop", "jobs"))
                .await
                .unwrap();
        let mut settings = ShardingSettings::new("many");
        let shared = Arc::new(tokio::sync::SetOnce::<Router<u32, ()>>::new());
        settings.shards = 4;
        settings.settle = Duration::ZERO;
        settings.drain_timeout = TTL;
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
        () = lease_testkit::soon("the handovers end", churn) => {}
    }
}
