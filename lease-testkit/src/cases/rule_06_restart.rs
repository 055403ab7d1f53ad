use lease_core::LossCause;

use crate::{Node, Scene};

pub async fn new_process_takes_its_owners_lease_at_once(scene: &Scene) {
    let (old, new) = (scene.lasting_node("a").await, scene.lasting_node("a").await);
    old.acquire().await;
    old.link.cut();
    assert!(!new.is_refused().await, "the owner's new process was refused");
    assert!(scene.node("b").await.is_refused().await);
}

pub async fn new_process_gets_a_higher_token(scene: &Scene) {
    let (old, new) = (scene.lasting_node("a").await, scene.lasting_node("a").await);
    old.acquire().await;
    let token = old.lease.token().unwrap();
    new.acquire().await;
    assert!(new.lease.token().unwrap() > token, "the token did not grow");
}

pub async fn superseded_process_is_told_and_does_not_fight_back(scene: &Scene) {
    let (old, new) = (scene.lasting_node("a").await, scene.lasting_node("a").await);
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
    scene.throughout(scene.t / 3, "the superseded process does not fight back", stays_down).await;
}

pub async fn instance_that_has_held_supersedes_nobody(scene: &Scene) {
    let (old, new) = (scene.lasting_node("a").await, scene.lasting_node("a").await);
    old.warm_up().await;
    new.acquire().await;
    assert!(old.is_refused().await, "an instance that has held superseded a newer one");
}
