use tokio::time::timeout;

use super::answers::assert_transient;
use crate::scene::text;
use crate::{Losses, Scene, eventually, soon};

pub async fn reentry_is_not_counted(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    for _ in 0..3 {
        assert!(a.lease.acquire().await.unwrap(), "the holder was refused");
    }
    assert!(a.lease.release().await.unwrap());
    assert!(!b.is_refused().await, "one release did not free the lease");
}

pub async fn reentry_keeps_the_token(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    a.acquire().await;
    let token = a.lease.token().unwrap();
    a.acquire().await;
    assert_eq!(a.lease.token().unwrap(), token, "re-entry changed the token");
}

pub async fn reentry_replaces_the_callback_only_if_it_brings_one(scene: &Scene) {
    let a = scene.node("a").await;
    let replaced = a.acquire().await;
    let kept: Losses = a.acquire().await;
    assert!(a.lease.acquire().await.unwrap());
    a.link.cut();
    kept.first().await;
    assert_eq!(replaced.so_far(), [], "the replaced callback was called");
}

pub async fn second_guard_waits_for_the_first(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let first = a.hold().await;
    assert!(a.lease.try_hold().await.unwrap().is_none(), "one instance has two guards");
    let mut second = Box::pin(a.lease.hold());
    assert!(timeout(scene.ttl / 5, &mut second).await.is_err(), "one instance has two guards");
    drop(first);
    let second = soon("the second guard follows the first", second).await.unwrap();
    let stands = async || second.check_lease();
    scene.throughout(scene.ttl / 5, "the first guard's release spares the second", stands).await;
}

pub async fn one_release_frees_after_lost_acquire_replies(scene: &Scene) {
    let keys = [("heartbeat-timeout", "100s"), ("lease-operation-timeout", &text(scene.ttl / 3))];
    let a = scene.node_with("a", &keys).await;
    let b = scene.lasting_node("b").await;
    a.acquire_eventually("a free lease is acquired").await;
    eventually("it is released", async || a.lease.release().await.is_ok()).await;
    a.link.lose_replies();
    for _ in 0..3 {
        assert_transient("an acquire with no reply", a.lease.acquire().await);
    }
    a.link.mend();
    eventually("a release is answered", async || a.lease.release().await.is_ok()).await;
    assert!(!b.is_refused().await, "one release did not free the lease");
}
