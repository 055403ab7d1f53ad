//! Versions, and nodes that are drained.

use std::collections::BTreeSet;

use lease_sharding::Shard;
use tokio::time::sleep;

use crate::fixture::{Fixture, Node, SECOND, TTL};

fn shards(nodes: &[Node]) -> BTreeSet<Shard> {
    nodes.iter().flat_map(|node| node.sharding.running().borrow().clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn no_shard_moves_back_during_a_rolling_upgrade() {
    let mut fixture = Fixture::default();
    fixture.app_version = Some("1.9");
    let mut old = vec![fixture.node().await, fixture.node().await, fixture.node().await];
    let mut new = Vec::new();
    let mut upgraded = BTreeSet::new();
    let mut check = async |new: &[Node]| {
        sleep(SECOND * 3).await;
        assert!(shards(new).is_superset(&upgraded));
        upgraded = shards(new);
    };
    check(&new).await;

    for _ in 0..2 {
        fixture.app_version = Some("1.10");
        new.push(fixture.node().await);
        check(&new).await;
        assert!(new.iter().all(|node| node.load() >= 63));
        old.remove(0).cluster.leave().await;
        check(&new).await;
    }
    // An old node that is started again gets nothing, not even when a new one leaves.
    fixture.app_version = Some("1.9");
    old.push(fixture.node().await);
    check(&new).await;
    new.remove(0).cluster.leave().await;
    check(&new).await;
    assert_eq!((old[1].load(), fixture.count().0), (0, 256));

    // A rollback is the leave of the last new node.
    new.remove(0).cluster.leave().await;
    sleep(SECOND * 3).await;
    assert!(old.iter().all(|node| node.load() >= 127));
}

#[tokio::test(start_paused = true)]
async fn drained_node_hosts_nothing_until_it_resumes() {
    let fixture = Fixture::default();
    let a = fixture.try_node(SECOND * 5, |_| {}).await.unwrap();
    let b = fixture.node().await;
    sleep(SECOND * 2).await;
    let share = a.load();
    a.cluster.drain().await;
    assert_eq!(a.load(), 0);
    sleep(TTL * 2).await;
    assert_eq!((a.load(), b.load()), (0, 256));

    a.cluster.resume();
    sleep(SECOND * 2).await;
    assert_eq!((a.load(), fixture.count().0), (share, 256));
}

#[tokio::test(start_paused = true)]
async fn new_node_that_has_not_settled_gets_the_shards_of_the_last_other_new_one() {
    let mut fixture = Fixture::default();
    let old = fixture.node().await;
    sleep(SECOND * 3).await;
    fixture.app_version = Some("2");
    let first = fixture.node().await;
    sleep(SECOND * 3).await;
    let upgraded = first.sharding.running().borrow().clone();
    let second = fixture.node().await;
    first.cluster.leave().await;
    sleep(SECOND * 3).await;
    assert!(shards(&[second]).is_superset(&upgraded) && old.load() > 0);
}
