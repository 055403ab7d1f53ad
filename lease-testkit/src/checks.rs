//! Checks that do not apply to every store. A backend's own test calls them, and makes the change
//! with its store's own tools.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use lease_core::Error;
use tokio::time::{Instant, sleep, timeout};

use crate::scene::text;
use crate::{Link, Node, Scene, eventually, soon};

/// Asserts that the lease `job` is waited for, listed and left alone once `upgrade` has given its
/// record format 2.
pub async fn assert_newer_format_is_held(scene: &Scene, upgrade: impl AsyncFnOnce()) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    a.acquire().await;
    a.link.cut();
    upgrade().await;

    let wait = timeout(scene.ttl * 5 / 4, b.lease.hold()).await;
    assert!(wait.is_err(), "a record of a newer format was not waited for: {wait:?}");
    b.inspector().sweep("").await.unwrap();
    let listed = b.inspector().list("").await.unwrap();
    assert!(matches!(&listed[..], [holder] if holder.has_newer_format()), "{listed:?}");
    let refusal = b.inspector().force_evict(&listed[0]).await.unwrap_err();
    assert!(matches!(refusal, Error::Unsupported(_)), "{refusal}");
    assert!(b.lease.hold_unless_taken().await.unwrap().is_none());
}

/// Asserts that a client which had seen a lease held does not take it for that holder's TTL, once
/// `lose_data` has made the store forget it.
pub async fn assert_data_loss_is_waited_out(scene: &Scene, lose_data: impl AsyncFnOnce()) {
    let holder = scene.lasting_node("holder").await;
    let brief_holder = scene.node("brief").await;
    let waiter = scene.node("waiter").await;
    let onlooker = scene.node("onlooker").await;
    holder.acquire().await;
    assert!(waiter.is_refused().await);
    let late_waiter = scene.node("late").await;
    assert!(late_waiter.is_refused().await);
    assert!(brief_holder.get("brief", "brief").acquire().await.unwrap());
    assert!(onlooker.inspector().holder("brief").await.unwrap().is_some());
    // Neither hears of the loss.
    holder.link.cut();
    brief_holder.link.cut();

    let mut wait = pin!(waiter.lease.hold());
    let rest = async {
        // The waiter is asleep by then.
        sleep(scene.ttl / 10).await;
        lose_data().await;
        let lost = Instant::now();
        let brief = onlooker.get("brief", "onlooker");
        let _guard = soon("the wait ends after the holder's TTL", brief.hold()).await.unwrap();
        assert!(lost.elapsed() >= scene.ttl, "a forgotten holder was not waited for");
        let unseen = waiter.get("unseen", "waiter");
        eventually("other names are granted", async || unseen.acquire().await.unwrap_or(false))
            .await;
    };
    tokio::select! {
        result = &mut wait => panic!("a waiter went ahead of a forgotten holder: {result:?}"),
        () = rest => {}
    }
    // What the first waiter has done since must not hide the loss from the second.
    let refusal = soon("the store answers", async {
        loop {
            match late_waiter.lease.acquire().await {
                Err(Error::Unavailable(_) | Error::Timeout(_)) => sleep(scene.ttl / 10).await,
                result => return result.expect_err("a second waiter went ahead"),
            }
        }
    })
    .await;
    assert!(matches!(refusal, Error::NotYet { .. }), "{refusal}");
    assert!(refusal.to_string().contains("lost"), "{refusal}");
}

/// Asserts that the addresses of two separate stores, listed as `endpoints`, give no second holder.
pub async fn assert_separate_stores_are_refused(scene: &Scene, one: SocketAddr, other: SocketAddr) {
    let node = async |first, second| {
        let endpoints = format!("{first},{second}");
        let keys = [("endpoints", &*endpoints), ("lease-operation-timeout", "30s")];
        scene.node_with("a", &keys).await
    };
    for (first, second) in [(one, other), (other, one)] {
        let result = node(first, second).await.lease.acquire().await;
        assert!(matches!(result, Err(Error::Unsafe(_))), "separate stores gave {result:?}");
    }

    // The second is down at first, and then the only one that is up.
    let first = Link::new();
    let second = Link::new();
    second.cut();
    let a = node(first.proxy(one).await, second.proxy(other).await).await;
    a.acquire().await;
    first.cut();
    second.mend();
    eventually("the other store is refused", async || {
        let result = a.get("another", "a").acquire().await;
        assert!(result.is_err(), "the other store was used");
        matches!(result, Err(Error::Unsafe(_)))
    })
    .await;
}

/// Asserts that a listing shows a damaged record as such, and the other leases as usual.
pub async fn assert_damage_spares_listings(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    assert!(a.get("another", "a").acquire().await.unwrap());
    a.acquire().await;
    a.link.cut();
    scene.fixture.damage_record("job").await;

    let b = scene.node("b").await;
    let inspector = b.inspector();
    inspector.sweep("").await.unwrap();
    let listed = inspector.list("").await.unwrap();
    let damaged: Vec<_> = listed.iter().map(|it| (it.name.as_str(), it.is_damaged())).collect();
    assert_eq!(damaged, [("another", false), ("job", true)]);
}

/// Asserts that with `shared-heartbeat`, leases outlive their TTL with no write of their records, and
/// end with their client. `version` returns something that changes with each write of the lease `job`.
pub async fn assert_one_heartbeat_serves_all<T: PartialEq>(
    scene: &Scene,
    version: impl AsyncFn() -> T,
) {
    let ttl = scene.ttl * 2;
    let keys = [("shared-heartbeat", "true"), ("heartbeat-timeout", &text(ttl))];
    let a = scene.node_with("a", &keys).await;
    let b = scene.node("b").await;
    let leases = ["job", "evicted", "third"].map(|name| a.get(name, "a"));
    let guards = join_all(leases.iter().map(async |lease| lease.hold().await.unwrap())).await;
    let wait = timeout(ttl * 3 / 2, b.lease.hold()).await;
    assert!(wait.is_err(), "the lease of a live session was not waited for: {wait:?}");
    // That waiter may have rewritten the record.
    let later_version = version().await;
    sleep(ttl / 2).await;
    assert!(version().await == later_version, "the record has heartbeats of its own");

    let inspector = b.inspector();
    let evicted = inspector.holder("evicted").await.unwrap().unwrap();
    assert_eq!(evicted.timeout.finite(), Some(ttl));
    assert!(inspector.evict(&evicted).await.unwrap());
    soon("the evicted holder is told", guards[1].lost()).await;
    assert!(guards[0].check_lease() && guards[2].check_lease());

    a.link.cut();
    let _successor = soon("the lease ends with its session", b.lease.hold()).await.unwrap();
    assert!(!guards[0].check_lease(), "two owners hold");
    a.link.mend();
    let again = soon("the client starts a new session", a.get("fourth", "a").hold()).await;
    assert!(again.unwrap().check_lease());
}

/// Asserts that a holder that has itself waited writes the next waiter's grant when it releases. The
/// nodes' owners must be `a`, `b` and `c`.
pub async fn assert_release_hands_over([a, b, c]: [Node; 3]) {
    let has_waiter = async || !a.inspector().waiters("job").await.unwrap().is_empty();
    a.acquire().await;
    let release = async {
        eventually("b waits", has_waiter).await;
        // By then it has been refused, and has started its watch.
        sleep(Duration::from_secs(3)).await;
        a.lease.release().await.unwrap();
    };
    let (guard, ()) = tokio::join!(b.lease.hold(), release);

    let release = async {
        eventually("c waits", has_waiter).await;
        // By then b's watch has shown c's entry.
        sleep(Duration::from_secs(3)).await;
        c.link.cut();
        guard.unwrap().release().await.unwrap();
        assert_eq!(a.lease.holder().await.unwrap().unwrap().owner.as_str(), "c");
        c.link.mend();
    };
    let (guard, ()) = tokio::join!(soon("c learns of its grant", c.lease.hold()), release);
    assert!(guard.unwrap().check_lease());
}
