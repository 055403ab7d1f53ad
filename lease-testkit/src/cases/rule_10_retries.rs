use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::answers::{acquire_until_answered, answer_of};
use crate::scene::text;
use crate::{Link, Scene, eventually, soon};

pub async fn lease_outlives_its_timeout_while_heartbeats_go_on(scene: &Scene) {
    let a = scene.node_with_ttl("a", scene.ttl * 2).await;
    let b = scene.node("b").await;
    // With no handle left: a held lease stays held.
    assert!(a.get("kept", "a").acquire().await.unwrap());
    let rival = b.get("kept", "b");
    let refused = async || !rival.acquire().await.unwrap();
    scene.throughout(scene.ttl * 3, "the lease is held", refused).await;
    assert!(a.get("kept", "a").check_lease());
}

/// Asserts that a holder keeps its lease through an outage of more than three heartbeats.
async fn outage_loses_nothing(scene: &Scene, fault: fn(&Link)) {
    let ttl = scene.ttl * 2;
    let keys = [("heartbeat-timeout", &*text(ttl)), ("heartbeat-interval", &text(ttl / 20))];
    let a = scene.node_with("a", &keys).await;
    let b = scene.node("b").await;
    let losses = a.acquire().await;
    fault(&a.link);
    sleep(ttl / 5).await;
    a.link.mend();
    let held = async || a.lease.check_lease() && b.is_refused().await;
    scene
        .throughout(ttl * 9 / 10, "the lease is held after an outage that ended in time", held)
        .await;
    assert_eq!(losses.so_far(), []);
}

pub async fn failed_heartbeats_lose_nothing(scene: &Scene) {
    outage_loses_nothing(scene, Link::cut).await;
}

pub async fn silent_connection_is_replaced_in_time(scene: &Scene) {
    outage_loses_nothing(scene, Link::black_hole).await;
}

pub async fn lost_heartbeat_replies_lose_nothing(scene: &Scene) {
    outage_loses_nothing(scene, Link::lose_replies).await;
}

pub async fn instance_acquires_again_after_a_loss(scene: &Scene) {
    let a = scene.node_with_ttl("a", scene.ttl * 2).await;
    let losses = a.acquire().await;
    a.link.cut();
    losses.first().await;
    a.link.mend();
    a.acquire_eventually("the instance acquires again").await;
    scene
        .throughout(scene.ttl * 2, "the new grant is renewed", async || a.lease.check_lease())
        .await;
}

pub async fn flood_of_acquires_starves_no_heartbeat(scene: &Scene) {
    let ttl = scene.ttl * 2;
    let a = scene.node_with_ttl("a", ttl).await;
    let held: Vec<_> = (0..150).map(|index| a.get(&format!("held-{index}"), "a")).collect();
    for lease in &held {
        assert!(lease.acquire().await.unwrap());
    }
    let rivals: Vec<_> = (0..1000)
        .map(|index| a.get(&format!("held-{}", index % 150), &format!("r{index}")))
        .collect();
    let mut refusals = 0;
    let end = Instant::now() + ttl;
    while Instant::now() < end {
        // An acquire may time out in the crowd, but must not succeed.
        let results = join_all(rivals.iter().map(|rival| rival.acquire())).await;
        for acquired in results.into_iter().filter_map(answer_of) {
            assert!(!acquired, "a held lease expired");
            refusals += 1;
        }
        assert!(held.iter().all(|lease| lease.check_lease()), "a held lease was lost in the flood");
        sleep(ttl / 20).await;
    }
    assert!(refusals > 0, "the store answered no acquire of the flood");
    for rival in &rivals[..held.len()] {
        assert!(!acquire_until_answered(rival).await, "a held lease expired");
    }
}

pub async fn store_restart_loses_nothing(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let losses = a.acquire().await;
    scene.fixture.restart().await;
    sleep(scene.ttl / 2).await;
    assert_eq!(losses.so_far(), [], "the lease did not survive the restart");
    assert!(!acquire_until_answered(&b.lease).await, "the lease did not survive the restart");
    assert!(a.lease.release().await.unwrap(), "the lease did not survive the restart");
}

pub async fn contenders_settle_on_one_holder_after_a_wipe(scene: &Scene) {
    let nodes = [scene.node("a").await, scene.node("b").await, scene.node("c").await];
    let holders = || nodes.iter().filter(|node| node.lease.check_lease()).count();
    let contend = join_all(nodes.iter().map(async |node| {
        loop {
            node.lease.hold().await.expect("a wipe is no permanent error").lost().await;
        }
    }));
    let observe = async {
        eventually("one contender holds", async || holders() == 1).await;
        for node in &nodes {
            // Each has been served once, so none takes the wipe for a mistake in its settings.
            eventually("the store answers", async || node.lease.acquire().await.is_ok()).await;
        }
        scene.fixture.wipe().await;
        sleep(scene.ttl).await;
        eventually("one contender holds again", async || holders() == 1).await;
        scene
            .throughout(scene.ttl / 2, "at most one contender holds", async || holders() <= 1)
            .await;
    };
    tokio::select! {
        _ = contend => unreachable!(),
        () = observe => {}
    }
    let d = scene.node("d").await;
    let guard = soon("the store still serves", d.lease.hold()).await.unwrap();
    drop(guard);
}
