//! How many writes a handover and a batch take. Each write is one revision, and so one token.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use lease_testkit::servers::{Etcd, unique_name};
use lease_testkit::{Scene, assert_release_hands_over};

use crate::OnEtcd;

#[tokio::test]
async fn release_writes_the_grant_of_a_waiter_that_cannot_ask() {
    let scene = Scene::new(Arc::new(OnEtcd::new(Etcd::shared().await, unique_name())));
    let [a, b, c] = [
        scene.lasting_node("a").await,
        scene.lasting_node("b").await,
        scene.lasting_node("c").await,
    ];
    assert_release_hands_over([a, b, c]).await;
}

#[tokio::test]
async fn claims_at_one_time_share_a_few_transactions_however_long_their_texts_are() {
    let scene = Scene::new(Arc::new(OnEtcd::new(Etcd::shared().await, unique_name())));
    let a = scene
        .node_with("a", &[("heartbeat-timeout", "120s"), ("lease-operation-timeout", "30s")])
        .await;
    for (text, most) in [(String::new(), 10), ("\u{1}".repeat(500), 100)] {
        let hold = async |index| {
            let lease = a.get(&format!("{text}{index}"), &format!("{text}a"));
            lease.set_note(text.repeat(8)).unwrap();
            lease.hold().await.unwrap()
        };
        let guards = join_all((0..300).map(hold)).await;
        let revisions: BTreeSet<_> = guards.iter().map(|guard| guard.token().unwrap()).collect();
        assert!(revisions.len() <= most, "{} transactions", revisions.len());
    }
}
