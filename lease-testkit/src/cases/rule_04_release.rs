use std::pin::pin;

use futures_util::FutureExt;

use crate::scene::LONG_TTL;
use crate::{Node, Scene};

pub async fn release_frees_the_lease_once(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    a.acquire().await;
    assert!(a.lease.release().await.unwrap(), "the holder's release freed nothing");
    assert!(!a.lease.check_lease());
    assert!(!a.lease.release().await.unwrap(), "a second release claims to have freed it");
    b.acquire().await;
}

async fn assert_undisturbed(scene: &Scene, holder: &Node) {
    let rival = scene.node("rival").await;
    let holds = async || rival.is_refused().await && holder.lease.check_lease();
    scene.throughout(scene.ttl / 3, "the holder keeps its grant", holds).await;
}

pub async fn release_by_a_non_holder_frees_nothing(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    a.acquire().await;
    assert!(!b.lease.release().await.unwrap(), "a non-holder's release freed something");
    assert_undisturbed(scene, &a).await;
}

pub async fn check_is_false_as_soon_as_release_starts(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    a.acquire().await;
    a.link.black_hole();
    let mut release = pin!(a.lease.release());
    assert!(release.as_mut().now_or_never().is_none(), "the release ended without the store");
    assert!(!a.lease.check_lease(), "the check is true during a release");
}

pub async fn release_after_a_loss_leaves_the_successor_alone(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.lasting_node("b").await;
    a.acquire().await;
    a.link.cut();
    b.acquire_eventually("the successor acquires").await;
    a.link.mend();
    assert!(!a.lease.release().await.unwrap(), "a stale release freed something");
    assert_undisturbed(scene, &b).await;
}

/// The two share an owner name, so only the grant's id tells them apart.
pub async fn release_after_being_superseded_leaves_the_successor_alone(scene: &Scene) {
    let old = scene.lasting_node("a").await;
    let new = scene.reclaiming_node("a").await;
    old.acquire().await;
    new.acquire().await;
    assert!(!old.lease.release().await.unwrap(), "a stale release freed something");
    assert_undisturbed(scene, &new).await;
}

pub async fn late_release_leaves_the_next_grant_alone(scene: &Scene) {
    let a = scene.impatient_node("a", Some(LONG_TTL).into()).await;
    a.acquire().await;
    a.link.hold_back();
    // It fails, or succeeds by a second try. Either way the first is still on its way.
    let _ = a.lease.release().await;
    a.acquire_eventually("it acquires again").await;
    a.link.deliver().await;
    assert_undisturbed(scene, &a).await;
}
