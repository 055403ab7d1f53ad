use lease_core::{Error, FencingToken};

use crate::{Node, Scene};

async fn next_token(node: &Node, above: FencingToken) -> FencingToken {
    node.acquire_eventually("the next owner acquires").await;
    let token = node.lease.token().unwrap();
    assert!(token > above, "the token did not grow: {above}, then {token}");
    token
}

/// Returns a holder that has had a few grants, so that a counter that starts again would show.
async fn holder_with_history(node: &Node) -> FencingToken {
    for _ in 0..3 {
        node.warm_up().await;
    }
    node.acquire().await;
    node.lease.token().unwrap()
}

pub async fn tokens_grow_across_releases(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let mut token = FencingToken::new(0);
    for node in [&a, &a, &b, &a, &b, &b] {
        token = next_token(node, token).await;
        assert!(node.lease.release().await.unwrap());
        let after = node.lease.token();
        assert!(matches!(after, Err(Error::NotHeld)), "a released lease has a token: {after:?}");
    }
}

pub async fn tokens_grow_across_expiry(scene: &Scene) {
    let a = scene.node("a").await;
    let b = scene.node("b").await;
    let token = holder_with_history(&a).await;
    a.link.cut();
    next_token(&b, token).await;
}

pub async fn tokens_grow_across_eviction(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let token = holder_with_history(&a).await;
    let holder = b.lease.holder().await.unwrap().unwrap();
    assert!(b.inspector().force_evict(&holder).await.unwrap());
    next_token(&b, token).await;
}

pub async fn tokens_grow_across_a_deleted_record(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let token = holder_with_history(&a).await;
    scene.fixture.delete_record("job").await;
    next_token(&b, token).await;
}

pub async fn tokens_grow_across_a_store_restart(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let token = holder_with_history(&a).await;
    assert!(a.lease.release().await.unwrap());
    scene.fixture.restart().await;
    next_token(&b, token).await;
}

pub async fn offset_is_added_to_every_token(scene: &Scene) {
    const OFFSET: u64 = 1 << 60;
    let keys = [("heartbeat-timeout", "100s"), ("token-offset", &OFFSET.to_string())];
    let a = scene.node_with("a", &keys).await;
    let plain = scene.node("b").await;
    a.acquire().await;
    let stored = plain.lease.holder().await.unwrap().unwrap().token;
    let shown = a.lease.holder().await.unwrap().unwrap();
    assert_eq!(a.lease.token().unwrap().get(), stored.get() + OFFSET);
    assert_eq!(shown.token.get(), stored.get() + OFFSET);
    assert!(a.inspector().evict(&shown).await.unwrap());
}
