use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use crate::{Scene, eventually};

pub async fn check_is_false_until_acquire_completes(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    assert!(!a.lease.check_lease());
    a.warm_up().await;
    a.link.delay(Duration::ZERO, scene.ttl / 10);
    let mut acquire = Box::pin(a.lease.acquire());
    let acquired = loop {
        match timeout(scene.ttl / 100, &mut acquire).await {
            Ok(acquired) => break acquired,
            Err(_) => assert!(!a.lease.check_lease(), "the check is true before acquire completed"),
        }
    };
    assert!(acquired.unwrap() && a.lease.check_lease());
}

pub async fn first_check_after_a_pause_is_false(scene: &Scene) {
    let a = scene.node("a").await;
    let losses = a.acquire().await;
    a.link.cut();
    // Time passes and no task runs, as in a process that was stopped.
    if scene.fixture.follows_paused_clock() {
        tokio::time::advance(scene.ttl * 2).now_or_never();
    } else {
        std::thread::sleep(scene.ttl * 2);
    }
    assert!(!a.lease.check_lease(), "the first check after a pause is true");
    losses.first().await;
}

pub async fn late_heartbeat_reply_does_not_revive_the_grant(scene: &Scene) {
    let a = scene.node_with("a", &[("lease-operation-timeout", "60s")]).await;
    a.acquire().await;
    // These come just after the deadline, and would each reach past it if they were counted.
    a.link.delay(Duration::ZERO, scene.ttl * 85 / 100);
    eventually("the check turns false", async || !a.lease.check_lease()).await;
    a.link.mend();
    scene.throughout(scene.ttl, "the check stays false", async || !a.lease.check_lease()).await;
}
