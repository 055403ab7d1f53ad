use std::pin::pin;

use lease_core::LossCause;
use tokio::time::timeout;

use crate::{Node, Scene, soon};

pub async fn process_with_the_holders_name_waits_like_any_other(scene: &Scene) {
    let first = scene.lasting_node("orders").await;
    let second = scene.lasting_node("orders").await;
    let guard = first.hold().await;
    assert!(second.is_refused().await, "two processes with one owner name hold the lease");

    let mut wait = pin!(second.lease.hold());
    let early = timeout(scene.ttl / 3, &mut wait).await;
    assert!(early.is_err(), "two processes with one owner name hold the lease");
    assert!(guard.release().await.unwrap());
    let guard = soon("the second process follows the release", wait).await.unwrap();
    drop(guard);
}

pub async fn name_clash_on_an_infinite_lease_is_an_error(scene: &Scene) {
    let first = scene.infinite_node("orders").await;
    let second = scene.infinite_node("orders").await;
    first.acquire().await;
    let error = soon("the second process is answered", second.lease.hold()).await.unwrap_err();
    assert!(!error.is_transient() && error.to_string().contains("reclaim"), "{error}");
    assert!(first.lease.check_lease());
}

pub async fn reclaim_takes_the_owners_lease_at_once(scene: &Scene) {
    let old = scene.reclaiming_node("a").await;
    let new = scene.reclaiming_node("a").await;
    old.acquire().await;
    old.link.cut();
    assert!(!new.is_refused().await, "the owner's new process was refused");
    assert!(scene.node("b").await.is_refused().await);
}

pub async fn reclaim_gives_a_higher_token(scene: &Scene) {
    let old = scene.reclaiming_node("a").await;
    let new = scene.reclaiming_node("a").await;
    old.acquire().await;
    let token = old.lease.token().unwrap();
    new.acquire().await;
    assert!(new.lease.token().unwrap() > token, "the token did not grow");
}

pub async fn superseded_process_is_told_and_does_not_fight_back(scene: &Scene) {
    let old = scene.reclaiming_node("a").await;
    let new = scene.reclaiming_node("a").await;
    let losses = old.acquire().await;
    new.acquire().await;
    assert_eq!(losses.first().await, LossCause::Superseded);

    // The provider must remember it with no handle left.
    let Node { provider, lease, link: _link } = old;
    drop(lease);
    let stays_down = async || {
        let again = provider.get_lease("job", crate::scene::BLOCK, "a").unwrap();
        !again.acquire().await.unwrap() && new.lease.check_lease()
    };
    scene.throughout(scene.ttl / 3, "the superseded process does not fight back", stays_down).await;
}

pub async fn instance_that_has_held_supersedes_nobody(scene: &Scene) {
    let old = scene.reclaiming_node("a").await;
    let new = scene.reclaiming_node("a").await;
    old.warm_up().await;
    new.acquire().await;
    assert!(old.is_refused().await, "an instance that has held superseded a newer one");
}
