use std::time::Duration;

use lease_core::LossCause;
use tokio::time::{Instant, sleep, sleep_until};

use super::answers::assert_transient;
use crate::scene::text;
use crate::{Scene, soon};

pub async fn reply_after_the_deadline_grants_nothing(scene: &Scene) {
    let a = scene.node_with("a", &[("lease-operation-timeout", &text(scene.ttl * 3 / 2))]).await;
    a.warm_up().await;
    a.link.delay(Duration::ZERO, scene.ttl * 11 / 10);
    assert_transient("a reply after the deadline", a.lease.acquire().await);
    assert!(!a.lease.check_lease(), "a reply after the deadline gave a grant");
}

pub async fn deadline_counts_from_the_request(scene: &Scene) {
    let a = scene.node("a").await;
    a.warm_up().await;
    let lag = scene.ttl / 5;
    a.link.delay(Duration::ZERO, lag);
    a.acquire().await;
    // The last request that was answered left at least `lag` ago.
    let latest_request = Instant::now() - lag;
    a.link.cut();
    sleep_until(latest_request + scene.ttl * 91 / 100).await;
    assert!(!a.lease.check_lease(), "the grant is good for more than 0.9 TTL after its request");
}

pub async fn guard_winds_down_before_its_deadline(scene: &Scene) {
    let ttl = scene.ttl * 3;
    let grace = ttl / 2;
    let keys = [("heartbeat-timeout", &*text(ttl)), ("stop-grace", &text(grace))];
    let a = scene.node_with("a", &keys).await;
    let guard = a.hold().await;
    assert!(guard.remaining().unwrap() <= ttl * 9 / 10);
    a.link.cut();
    sleep(scene.ttl / 100).await;

    soon("the guard signals to wind down", guard.wind_down()).await;
    assert!(guard.check_lease(), "the signal came only with the loss");
    assert!(guard.remaining().unwrap() <= grace, "the signal came early");
    assert_eq!(soon("the guard reports the loss", guard.lost()).await, LossCause::Expired);
    assert_eq!(guard.remaining().unwrap(), Duration::ZERO);
}
