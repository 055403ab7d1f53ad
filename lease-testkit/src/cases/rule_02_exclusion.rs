use std::cell::Cell;

use futures_util::future::join_all;
use lease_core::Error;
use tokio::time::sleep;

use super::answers::acquire_until_answered;
use crate::{Link, Node, Scene, soon};

async fn nodes(scene: &Scene, count: usize) -> Vec<Node> {
    let mut nodes = Vec::new();
    for index in 0..count {
        nodes.push(scene.lasting_node(&format!("node-{index}")).await);
    }
    nodes
}

pub async fn one_of_many_racers_wins(scene: &Scene) {
    let nodes = nodes(scene, 4).await;
    for round in 0..20 {
        let answers = join_all(nodes.iter().map(|node| node.lease.acquire())).await;
        let winners: Vec<_> =
            nodes.iter().zip(answers).filter(|(_, won)| won.clone().unwrap()).collect();
        assert_eq!(winners.len(), 1, "round {round} did not have exactly one winner");
        assert!(winners[0].0.lease.release().await.unwrap());
    }
}

pub async fn owners_on_one_node_exclude_each_other(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    a.acquire().await;
    assert!(!a.get("job", "b").acquire().await.unwrap(), "two owners on one node hold one name");
}

/// Racers release at once, so that a claim often conflicts with a record that is free again.
pub async fn contenders_never_overlap(scene: &Scene) {
    let nodes = nodes(scene, 4).await;
    let grants = Cell::new(0);
    let contend = async |node: &Node| {
        while grants.get() < 60 {
            if node.lease.acquire().await.unwrap() {
                grants.set(grants.get() + 1);
                tokio::task::yield_now().await;
                let holders = nodes.iter().filter(|node| node.lease.check_lease()).count();
                assert_eq!(holders, 1, "two owners hold the lease at once");
                assert!(node.lease.release().await.unwrap(), "the grant was overwritten");
            }
            tokio::task::yield_now().await;
        }
    };
    soon("the contenders take 60 turns", join_all(nodes.iter().map(contend))).await;
}

async fn successor_waits_for_the_holder(scene: &Scene, fault: fn(&Link)) {
    let a = scene.node("a").await;
    let b = scene.node("b").await;
    a.acquire().await;
    fault(&a.link);
    soon("the holder's check turns false", async {
        while a.lease.check_lease() {
            let acquired = b.lease.acquire().await.unwrap();
            assert!(!(acquired && a.lease.check_lease()), "two owners hold the lease at once");
            sleep(scene.ttl / 100).await;
        }
    })
    .await;
    a.link.cut();
    b.acquire_eventually("the successor acquires").await;
    assert!(!a.lease.check_lease(), "two owners hold the lease at once");
}

pub async fn holder_cut_off_never_overlaps_its_successor(scene: &Scene) {
    successor_waits_for_the_holder(scene, Link::black_hole).await;
}

pub async fn holder_that_hears_no_replies_never_overlaps_its_successor(scene: &Scene) {
    successor_waits_for_the_holder(scene, Link::lose_replies).await;
}

pub async fn store_restart_gives_no_second_holder(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    a.acquire().await;
    scene.fixture.restart().await;
    let excluded = async || !(acquire_until_answered(&b.lease).await && a.lease.check_lease());
    scene.throughout(scene.ttl / 2, "only one owner holds the lease", excluded).await;
}

pub async fn damaged_record_is_not_taken_for_a_free_one(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    a.acquire().await;
    a.link.cut();
    scene.fixture.damage_record("job").await;
    // Twice, since the first try must not have repaired or removed it.
    for _ in 0..2 {
        let result = b.lease.acquire().await;
        assert!(matches!(result, Err(Error::Damaged(_))), "a damaged record gave {result:?}");
    }
    let result = soon("a waiter gives up", b.lease.hold()).await;
    assert!(matches!(result, Err(Error::Damaged(_))), "a damaged record gave {result:?}");
    assert!(b.get("another", "b").acquire().await.unwrap(), "the damage spread to another lease");
}
