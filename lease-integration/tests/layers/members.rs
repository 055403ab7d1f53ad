//! Membership. A crash here is the end of a node's runtime.

use std::time::Duration;

use futures_util::future::join_all;
use lease_testkit::servers::{Redis, Topology};
use lease_testkit::{Link, WAIT_LIMIT, eventually, soon};
use leasehold::cluster::{Cluster, ClusterSettings};
use leasehold::sharding::{Sharding, ShardingSettings};
use leasehold::singleton::{Singleton, SingletonSettings};
use leasehold::{Error, LeaseProvider, Result};

use crate::store::{Keys, Store, provider};

async fn join(provider: &LeaseProvider) -> Cluster {
    soon("it joins", Cluster::join(provider, ClusterSettings::new("test", "store"))).await.unwrap()
}

async fn host(cluster: &Cluster, shards: u32) -> Result<Sharding> {
    let mut settings = ShardingSettings::new("many");
    settings.shards = shards;
    settings.settle = Duration::ZERO;
    Sharding::start(cluster, settings, async |_, job| {
        job.stopping().await;
        Ok(())
    })
    .await
}

/// Runs `life` on a runtime of its own, and ends that runtime before it drops the result, so that
/// nothing is released.
async fn crash_after<T>(keys: Keys, life: impl AsyncFnOnce(LeaseProvider) -> T + Send + 'static) {
    let process = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let remains = runtime.block_on(life(provider(&keys)));
        drop(runtime);
        drop(remains);
    });
    process.await.unwrap();
}

pub(crate) async fn thousand_crashes_leave_nothing_behind(store: Store) {
    let link = Link::new();
    let keys_for = async |link: &Link| {
        let mut keys = store.keys(link, "5s").await;
        keys.push(("heartbeat-interval".to_owned(), "2s".to_owned()));
        keys.push(("lease-operation-timeout".to_owned(), "20s".to_owned()));
        keys
    };
    let survivor = join(&provider(&keys_for(&link).await)).await;
    for _ in 0..50 {
        let link = Link::new();
        crash_after(keys_for(&link).await, async |provider| {
            join_all((0..20).map(|_| join(&provider))).await
        })
        .await;
        // A ZooKeeper connection has a thread of its own, which would keep the lock of an unfinished sweep.
        link.cut();
    }
    assert!(survivor.members().await.unwrap().len() > 1, "the crashes were graceful");
    eventually("the dead are not listed", async || survivor.members().await.unwrap().len() == 1)
        .await;
    // Such a lock lasts for another 20s, and a count may start a JVM.
    let removal = async {
        while store.member_records().await > 1 {
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    };
    tokio::time::timeout(WAIT_LIMIT * 4, removal).await.expect("their records are removed");
    assert_eq!(store.member_records().await, 1);
    survivor.leave().await;
    assert_eq!(store.member_records().await, 0);
}

pub(crate) async fn shard_count_changes_only_after_a_full_stop(store: Store) {
    let link = Link::new();
    let keys = store.keys(&link, "5s").await;
    let first = join(&provider(&store.keys(&link, "60s").await)).await;
    let second = join(&provider(&keys)).await;
    let group = host(&first, 4).await.unwrap();
    let refusal = host(&second, 6).await.unwrap_err();
    assert!(
        matches!(refusal, Error::Config(_))
            && refusal.to_string().contains("shards is 6 here, but 4")
    );
    group.stop().await;

    crash_after(keys.clone(), async |provider| {
        let group = host(&join(&provider).await, 6).await.unwrap();
        soon("all start", group.running().wait_for(|it| it.len() == 6)).await.unwrap();
        group
    })
    .await;
    // A node that has only just crashed cannot be told from a live one. After its TTL it can, at the first try.
    tokio::time::sleep(Duration::from_secs(7)).await;
    let group = soon("it is admitted", host(&join(&provider(&keys)).await, 3)).await.unwrap();
    soon("all start", group.running().wait_for(|it| it.len() == 3)).await.unwrap();
}

#[tokio::test]
async fn redis_that_forgets_its_members_does_not_shorten_their_list() {
    let redis = Redis::builder(Topology::Standalone).start().await;
    let url = |interval| {
        format!(
            "redis://{}?restart-wait=12s&heartbeat-timeout=12s&heartbeat-interval={interval}",
            redis.addresses()[0]
        )
    };
    let node = async |interval| join(&provider(&vec![("url".to_owned(), url(interval))])).await;
    let watcher = node("1s").await;
    let slow = node("5s").await;
    let leaver = node("1s").await;
    assert_eq!(watcher.members().await.unwrap().len(), 3);

    redis.cli(0, &["flushall"]).await;
    leaver.leave().await;
    let members = watcher.members().await.unwrap();
    assert_eq!(Vec::from_iter(members.iter().map(|it| &it.id)), [watcher.id(), slow.id()]);
}

#[tokio::test]
async fn members_that_died_long_ago_do_not_count_on_a_store_without_expiry() {
    let store = Store::zookeeper().await;
    let link = Link::new();
    let keys = store.keys(&link, "6s").await;
    crash_after(keys.clone(), async |provider| join(&provider).await).await;
    tokio::time::sleep(Duration::from_secs(7)).await;

    let cluster = join(&provider(&keys)).await;
    let mut settings = SingletonSettings::new("one");
    settings.min_members = 2;
    let singleton = Singleton::start(&cluster, settings, async |_| Ok(())).unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(2), singleton.ended()).await.is_err());
    let _second = join(&provider(&keys)).await;
    soon("it runs", singleton.ended()).await;
}
