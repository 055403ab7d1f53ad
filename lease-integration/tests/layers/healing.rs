//! Nodes that cannot do their work.

use lease_integration::SHARDS;
use lease_testkit::{eventually, soon};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::deployment::{Deployment, TTL};
use crate::store::Store;
use crate::test_cluster::{ALL, all_but};

/// Checks that `node` has no shards, says `why`, and costs no call through the others.
async fn assert_is_left_out(deployment: &Deployment, node: usize, why: &str) {
    deployment.settle_on(&all_but(node)).await;
    let (status, message) = deployment.health(node).await;
    assert!(status == 503 && message.contains(why), "{status} {message}");
    let members = deployment.overview().await.members;
    assert!(members.iter().flat_map(|member| &member.problems).any(|it| it.contains(why)));
    deployment.write_through(all_but(node)[0]).await;
}

#[tokio::test]
async fn node_that_loses_only_postgres_gives_its_shards_up_and_comes_back() {
    let deployment = Deployment::start(|_| {}).await;
    deployment.to_postgres[0].cut();
    assert_is_left_out(&deployment, 0, "state store").await;
    deployment.to_postgres[0].mend();
    deployment.settle_on(&ALL).await;
}

#[tokio::test]
async fn node_that_its_peers_cannot_reach_gives_its_shards_up_and_comes_back() {
    let deployment = Deployment::start(|_| {}).await;
    deployment.from_peers[1].cut();
    assert_is_left_out(&deployment, 1, "cannot call this one").await;
    deployment.from_peers[1].mend();
    deployment.settle_on(&ALL).await;
}

#[tokio::test]
async fn node_with_the_wrong_secret_takes_no_shards() {
    let mut deployment = Deployment::prepare().await;
    deployment.cluster.revive(0);
    deployment.settle_on(&[0]).await;
    let tokens = deployment.tokens().await;
    deployment.cluster.nodes[2].config.set("cluster", "secret", "wrong");
    deployment.cluster.revive(2);
    eventually("it answers", async || deployment.health(2).await.0 == 503).await;
    sleep(TTL * 3).await;
    assert_eq!(deployment.tokens().await, tokens);

    deployment.cluster.revive(1);
    assert_is_left_out(&deployment, 2, "`secret`").await;
}

#[tokio::test]
async fn no_shard_moves_while_postgres_is_down_for_all() {
    let deployment = Deployment::start(|_| {}).await;
    let tokens = deployment.tokens().await;
    deployment.to_postgres.iter().for_each(|link| link.cut());
    for node in ALL {
        eventually("it is not ready", async || deployment.health(node).await.0 == 503).await;
    }
    sleep(TTL * 2).await;
    deployment.to_postgres.iter().for_each(|link| link.mend());
    sleep(TTL * 2).await;
    deployment.settle_on(&ALL).await;
    assert_eq!(deployment.tokens().await, tokens);
}

#[tokio::test]
async fn damaged_or_foreign_record_costs_only_its_own_shard() {
    let mut deployment = Deployment::prepare().await;
    let Store::Etcd(etcd, prefix) = &deployment.store else { unreachable!() };
    let leases = deployment.operator.leases("store").unwrap();
    let foreign = leases.lease("test/actor-shards/list/1").unwrap().hold().await.unwrap();
    let held_key = etcd.ctl(&["get", "--prefix", "--keys-only", prefix]).await;
    let held_key = held_key.lines().find(|key| key.contains("actor-shards")).unwrap();
    let damaged_key = format!("{}2", held_key.strip_suffix('1').unwrap());
    etcd.ctl(&["put", &damaged_key, "torn"]).await;

    for node in ALL {
        deployment.cluster.revive(node);
    }
    let others_run = async || deployment.hosts().await.len() == SHARDS as usize - 2;
    eventually("the other shards run", others_run).await;
    foreign.release().await.unwrap();
    etcd.ctl(&["del", &damaged_key]).await;
    deployment.settle_on(&ALL).await;
}

#[tokio::test]
async fn call_to_a_frozen_host_ends_in_doubt_when_its_shard_moves() {
    let deployment = Deployment::start(|_| {}).await;
    let actor = deployment.actor_on(1).await;
    let freeze = async {
        deployment.slow_turn_begins(actor).await;
        deployment.cluster.signal(1, "STOP");
    };
    let path = format!("{actor}/method/slow");
    let ((status, message), ()) = tokio::join!(deployment.caller.post(0, &path, "25000"), freeze);
    assert!(status == 502 && message.contains("lost the lease"), "{status} {message}");
}

#[tokio::test]
async fn hung_handler_does_not_lock_its_actor() {
    let deployment = Deployment::start(|node| node.set("actor", "turn-timeout", "6s")).await;
    let (status, message) = deployment.caller.post(0, "a/method/slow", "999999999").await;
    assert!(status == 500 && message.contains("turn-timeout"), "{status} {message}");
    assert_eq!(deployment.caller.post(0, "a/method/add", "\"next\"").await.0, 200);
    assert_eq!(deployment.caller.list(1, "a").await, ["next"]);
}

#[tokio::test]
async fn silent_connections_neither_use_up_the_descriptors_nor_hold_up_term() {
    let mut deployment = Deployment::prepare().await;
    deployment.cluster.nodes[0].config.open_files = Some(128);
    deployment.cluster.revive(0);
    deployment.settle_on(&[0]).await;
    let api = deployment.cluster.log.lock().http[&0];
    let mut silent = Vec::new();
    for _ in 0..200 {
        silent.push(TcpStream::connect(api).await.unwrap());
    }
    // Well before `idle-timeout`.
    timeout(TTL * 5, deployment.write_through(0)).await.unwrap();

    let mut half_sent = TcpStream::connect(api).await.unwrap();
    half_sent.write_all(b"POST /v1.0/actors/list/a/me").await.unwrap();
    soon("it is accepted", deployment.health(0)).await;
    timeout(TTL * 5, deployment.cluster.terminate(0)).await.unwrap();
}

#[tokio::test]
async fn shard_that_fails_on_every_node_moves_no_other() {
    let mut deployment = Deployment::prepare().await;
    deployment.cluster.revive(0);
    deployment.settle_on(&[0]).await;
    deployment.cluster.terminate(0).await;
    deployment.sql("UPDATE leasehold_actor_fences SET token = 1e18 WHERE shard = 7").await;
    for node in ALL {
        deployment.cluster.revive(node);
    }
    for node in ALL {
        eventually("it has shards", async || {
            deployment.hosts().await.values().any(|host| *host == node)
        })
        .await;
    }
    sleep(TTL).await;

    // The last is the failing shard's, if that is held just now.
    let tokens = deployment.tokens().await;
    sleep(TTL * 3).await;
    assert_eq!(deployment.tokens().await[..7], tokens[..7]);
    assert_eq!(deployment.health(0).await.0, 204);
}

#[tokio::test]
async fn unreadable_reminder_leaves_its_actor_working() {
    let deployment = Deployment::start(|_| {}).await;
    let caller = &deployment.caller;
    assert_eq!(caller.post(0, "a/reminders/r", r#"{"dueTime": "1h"}"#).await.0, 204);
    deployment
        .sql("UPDATE leasehold_actor_entries SET value = 'torn' WHERE kind = 'reminder'")
        .await;
    assert_eq!(caller.post(1, "a/method/add", "\"x\"").await.0, 200);
    let (_, listed) = caller.send(2, "GET /v1.0/actors/list/a/reminders", "").await;
    assert!(listed.contains("is damaged"), "{listed}");
}

#[tokio::test]
async fn state_store_that_takes_no_writes_makes_a_node_unready() {
    let deployment = Deployment::start(|_| {}).await;
    deployment.sql("ALTER TABLE leasehold_actor_fences ADD CHECK (false) NOT VALID").await;
    eventually("it is not ready", async || deployment.health(0).await.0 == 503).await;
}
