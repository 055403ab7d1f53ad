//! Listings that share one request, or take their records from the watch.

use std::pin::pin;

use futures_util::{FutureExt, Stream, StreamExt};
use lease_core::{Error, Holder, Result};
use lease_testkit::{eventually, soon};

use crate::{OnZooKeeper, RARE_POLLS};

/// Waits for a listing whose holders are exactly these.
async fn until_owners(
    listings: &mut (impl Stream<Item = Result<Vec<Holder>>> + Unpin),
    owners: &[&str],
) {
    let is_awaited = |holders: Vec<Holder>| {
        holders.iter().map(|it| it.owner.as_str()).eq(owners.iter().copied())
    };
    let wait = async { while !listings.next().await.unwrap().is_ok_and(is_awaited) {} };
    soon("the holders are listed", wait).await;
}

#[tokio::test]
async fn listing_that_is_no_longer_polled_holds_up_no_other_and_serves_no_later_one() {
    let scene = OnZooKeeper::shared().await.scene();
    let a = scene.lasting_node("a").await;
    let inspector = a.inspector();
    assert_eq!(inspector.list("").await.unwrap(), []);
    let mut parked = pin!(inspector.list(""));
    assert!(parked.as_mut().now_or_never().is_none());

    a.acquire().await;
    assert_eq!(inspector.list("").await.unwrap().len(), 1);
}

#[tokio::test]
async fn follower_reads_only_the_leases_that_have_changed() {
    const LEASES: usize = 100;
    let zookeeper = OnZooKeeper::alone(1).await;
    let a = zookeeper.scene().node_with("a", &RARE_POLLS).await;
    let b = zookeeper.scene().node_with("b", &RARE_POLLS).await;
    let mut listings = b.inspector().watch_all("");
    let mut guards = Vec::new();
    for number in 0..LEASES {
        guards.push(a.get(&number.to_string(), "a").hold().await.unwrap());
    }
    until_owners(&mut listings, &["a"; LEASES]).await;

    let before = zookeeper.gauge("zk_packets_received").await;
    while let Some(guard) = guards.pop() {
        guard.release().await.unwrap();
        until_owners(&mut listings, &vec!["a"; guards.len()]).await;
    }
    let requests = zookeeper.gauge("zk_packets_received").await - before;
    assert!(requests < 10 * LEASES as u64, "{requests} requests");
}

#[tokio::test]
async fn follower_shows_the_holders_of_a_store_that_was_wiped() {
    let zookeeper = OnZooKeeper::alone(1).await;
    let scene = zookeeper.scene();
    let a = scene.node_with("a", &RARE_POLLS).await;
    // The new holder's record is to have a lower revision.
    for _ in 0..50 {
        a.lease.run(async |_| ()).await.unwrap();
    }
    a.acquire().await;
    let follower = scene.node_with("follower", &RARE_POLLS).await;
    let mut listings = follower.inspector().watch_all("");
    until_owners(&mut listings, &["a"]).await;
    let is_watching = async || zookeeper.gauge("zk_watch_count").await > 0;
    tokio::select! {
        _ = listings.next() => unreachable!("nothing has changed"),
        () = eventually("the follower watches", is_watching) => {}
    }

    a.link.black_hole();
    zookeeper.server.wipe().await;
    let b = scene.node_with("b", &RARE_POLLS).await;
    b.acquire_eventually("the new store grants the lease").await;
    // Until its watch stands again, the follower would list in full.
    let sessions = async || zookeeper.gauge("zk_global_sessions").await == 2;
    eventually("the follower has connected again", sessions).await;
    until_owners(&mut listings, &["b"]).await;
}

#[tokio::test]
async fn follower_waits_for_a_holder_whose_node_was_deleted() {
    let zookeeper = OnZooKeeper::shared().await;
    let scene = zookeeper.scene();
    let a = scene.node_with("a", &RARE_POLLS).await;
    a.acquire().await;
    let follower = scene.node_with("follower", &RARE_POLLS).await;
    let mut listings = follower.inspector().watch_all("");
    until_owners(&mut listings, &["a"]).await;
    let path = zookeeper.path("job");
    let delete = async { zookeeper.server.cli(&["delete", &path]).await.unwrap() };
    tokio::join!(delete, until_owners(&mut listings, &[]));

    // It never saw the holder, and its record covers the loss up.
    scene.lasting_node("newcomer").await.lease.run(async |_| ()).await.unwrap();
    let refusal = follower.lease.acquire().await.unwrap_err();
    assert!(matches!(refusal, Error::NotYet { .. }), "{refusal:?}");
}
