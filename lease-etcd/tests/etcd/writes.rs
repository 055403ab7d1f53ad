//! How many writes a handover and a batch take. Each write is one revision, and so one token.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lease_testkit::servers::{Etcd, unique_name};
use lease_testkit::{Scene, eventually, soon};

use crate::OnEtcd;

#[tokio::test]
async fn release_writes_the_grant_of_a_waiter_that_cannot_ask() {
    let scene = Scene::new(Arc::new(OnEtcd::new(Etcd::shared().await, unique_name())));
    let [a, b, c] = [
        scene.lasting_node("a").await,
        scene.lasting_node("b").await,
        scene.lasting_node("c").await,
    ];
    let has_waiter = async || !a.inspector().waiters("job").await.unwrap().is_empty();
    a.acquire().await;
    let release = async {
        eventually("b waits", has_waiter).await;
        a.lease.release().await.unwrap();
    };
    let (guard, ()) = tokio::join!(b.lease.hold(), release);

    let release = async {
        eventually("c waits", has_waiter).await;
        // By then its watch stands, and b's has shown its entry.
        tokio::time::sleep(Duration::from_secs(2)).await;
        c.link.cut();
        guard.unwrap().release().await.unwrap();
        assert_eq!(a.lease.holder().await.unwrap().unwrap().owner.as_str(), "c");
        c.link.mend();
    };
    let (guard, ()) = tokio::join!(soon("c learns of its grant", c.lease.hold()), release);
    assert!(guard.unwrap().check_lease());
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
