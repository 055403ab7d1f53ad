//! `lease cluster`, beside nodes in the test's own process.

use std::time::Duration;

use lease_testkit::{eventually, soon};
use leasehold::cluster::{Cluster, ClusterSettings, Job, JobResult};
use leasehold::sharding::{Sharding, ShardingSettings};
use leasehold::singleton::{Phase, Singleton, SingletonSettings};
use serde_json::{Value, json};

use crate::harness::Harness;

async fn until_stopped(job: Job) -> JobResult {
    job.stopping().await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn members_versions_singletons_and_shards_are_shown() {
    let harness = Harness::new();
    let leases =
        leasehold::open(format!("sqlite://{}", harness.path("leases.db").display())).unwrap();
    let mut settings = ClusterSettings::named("shop");
    settings.app_version = Some("1.10".parse().unwrap());
    settings.roles.push("worker\x1b[2J".to_owned());
    let host = Cluster::join(&leases, settings).await.unwrap();
    let drained = Cluster::join(&leases, "shop").await.unwrap();
    let _other_cluster = Cluster::join(&leases, "shop2").await.unwrap();
    drained.drain().await;

    let singleton =
        Singleton::start(&host, SingletonSettings::new("bill/ing"), until_stopped).unwrap();
    let mut group = ShardingSettings::new("orders");
    group.shards = 3;
    group.settle = Duration::ZERO;
    let sharding = Sharding::start(&host, group, |_, job| until_stopped(job)).await.unwrap();
    soon("the shards run", sharding.running().wait_for(|it| it.len() == 3)).await.unwrap();
    soon("the singleton runs", singleton.state().wait_for(|it| it.phase == Phase::Running))
        .await
        .unwrap();
    eventually("the drain is published", async || host.members().await.unwrap()[1].is_draining)
        .await;

    let id = host.id().as_str();
    let text = harness.finish(&mut harness.lease("cluster shop")).expect(0).out;
    let lines: Vec<_> =
        text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    let expected = [
        "NODE VERSION ADDRESS ROLES STATE",
        &format!(r"{id} 1.10 - worker\u{{1b}}[2J ready"),
        &format!("{} - - - draining", drained.id()),
        "",
        "SINGLETON NODE",
        &format!("bill/ing {id}"),
        "",
        "GROUP SHARDS NODE",
        &format!("orders 3 of 3 {id}"),
    ];
    assert_eq!(lines, expected);

    let json = harness.finish(&mut harness.lease("cluster shop --json")).expect(0).out;
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["members"][0]["app_version"], "1.10");
    assert_eq!(json["singletons"], json!({"bill/ing": id}));
    assert_eq!(json["groups"], json!({"orders": {"shards": 3, "holders": {id: [0, 1, 2]}}}));

    let none = harness.finish(&mut harness.lease("cluster sho")).expect(0).out;
    assert_eq!(none.trim(), "the cluster sho has no members");
    leases.shutdown().await.unwrap();
}
