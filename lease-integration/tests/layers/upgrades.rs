//! Deploys, one node at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use lease_testkit::eventually;

use crate::deployment::Deployment;
use crate::test_cluster::{ALL, all_but};

#[tokio::test]
async fn two_rolls_change_the_version_the_types_and_the_secret() {
    let mut deployment = Deployment::start(|node| {
        node.set("cluster", "app-version", "1.9");
        node.extra_type = Some("removed".to_owned());
    })
    .await;
    let mut upgraded = BTreeSet::new();
    for node in ALL {
        let config = &mut deployment.cluster.nodes[node].config;
        config.set("cluster", "app-version", "1.10");
        config.set("cluster", "secret", "second");
        config.set("cluster", "previous-secret", "first");
        config.extra_type = Some("added".to_owned());
        deployment.cluster.restart_gracefully(node).await;

        // An old node may be left with none of so few shards.
        let hosts = deployment.settle(&ALL, &ALL[..=node]).await.into_iter();
        let on_new_nodes: BTreeSet<_> =
            hosts.filter(|(_, host)| *host <= node).map(|it| it.0).collect();
        assert!(on_new_nodes.is_superset(&upgraded));
        upgraded = on_new_nodes;
        for via in ALL {
            deployment.write_through(via).await;
            let added =
                deployment.caller.send(via, "POST /v1.0/actors/added/a/method/add", "\"x\"").await;
            assert_eq!(added.0, 200, "{added:?}");
        }
    }
    assert_eq!(Vec::from_iter(deployment.overview().await.actor_types.keys()), ["added", "list"]);

    for node in ALL {
        deployment.cluster.nodes[node].config.unset("cluster", "previous-secret");
        deployment.cluster.restart_gracefully(node).await;
        deployment.settle_on(&ALL).await;
        deployment.write_through(node).await;
    }
    assert_eq!(deployment.caller.list(0, 0).await.len(), 12);
}

#[tokio::test]
async fn join_does_not_abort_a_turn_that_outlasts_the_drain_timeout() {
    let mut deployment = Deployment::prepare().await;
    for node in &mut deployment.cluster.nodes {
        node.config.set("group", "drain-timeout", "500ms");
    }
    deployment.cluster.revive(0);
    deployment.settle_on(&[0]).await;

    // Enough actors for every shard to have one.
    let turns = Vec::from_iter((0..40).map(|actor| {
        let caller = deployment.caller.clone();
        let millis = Duration::from_secs(8).as_millis().to_string();
        tokio::spawn(async move { caller.post(0, &format!("{actor}/method/slow"), &millis).await })
    }));
    deployment.slow_turn_begins(39).await;
    deployment.cluster.revive(1);
    for turn in turns {
        let answer = turn.await.unwrap();
        assert_eq!(answer.0, 200, "{answer:?}");
    }
    deployment.settle_on(&[0, 1]).await;
}

#[tokio::test]
async fn drained_node_passes_calls_on_and_hosts_again_when_it_resumes() {
    let deployment = Deployment::start(|_| {}).await;
    deployment.cluster.signal(2, "USR1");
    eventually("the drain ends", async || deployment.cluster.log.lock().runs.contains_key("drain"))
        .await;
    assert!(!deployment.hosts().await.values().any(|host| *host == 2));
    deployment.settle_on(&all_but(2)).await;
    deployment.write_through(2).await;
    assert_eq!(deployment.health(2).await.0, 503);

    deployment.cluster.signal(2, "USR2");
    deployment.settle_on(&ALL).await;
}
