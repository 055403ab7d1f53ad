//! Health checks, and what a node publishes of its state.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use lease_cluster::{Cluster, ClusterSettings};
use lease_core::{Config, MemoryStore};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn check_that_keeps_failing_is_published_and_a_short_failure_is_not() {
    let leases = MemoryStore::new().leases();
    let oldest = Cluster::join(&leases, "shop").await.unwrap();
    let other = Cluster::join(&leases, "shop").await.unwrap();
    let is_down = Arc::new(AtomicBool::new(true));
    let flag = Arc::clone(&is_down);
    let _check = oldest.add_health_check("database", move || {
        let error = format!("it is\ndown{}", "é\"".repeat(5000));
        std::future::ready(if flag.load(SeqCst) { Err(error.into()) } else { Ok(()) })
    });
    sleep(SECOND * 10).await;
    assert!(oldest.health().borrow().is_ready());

    sleep(SECOND * 10).await;
    assert!(oldest.health().borrow().to_string().starts_with("database: it is down"));
    let members = other.members().await.unwrap();
    assert_eq!(Vec::from_iter(members.iter().map(|it| &it.id)), [oldest.id(), other.id()]);
    assert!(members[0].problems[0].starts_with("database: it is down"));

    is_down.store(false, SeqCst);
    sleep(SECOND * 5).await;
    assert!(oldest.health().borrow().is_ready());
    assert!(other.members().await.unwrap()[0].problems.is_empty());
    assert_eq!(leases.inspect().unwrap().list("shop/").await.unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn check_that_hangs_fails_until_it_is_dropped() {
    let cluster = Cluster::join(&MemoryStore::new().leases(), "shop").await.unwrap();
    let check = cluster.add_health_check("database", std::future::pending);
    sleep(SECOND * 30).await;
    assert!(cluster.health().borrow().problems["database"].contains("no answer"));
    drop(check);
    sleep(SECOND).await;
    assert!(cluster.health().borrow().is_ready());
}

#[tokio::test(start_paused = true)]
async fn node_is_not_ready_while_it_is_cut_off_or_drained_or_after_it_has_left() {
    let store = MemoryStore::new();
    let cluster = Cluster::join(&store.leases(), "shop").await.unwrap();
    let state = || cluster.health().borrow().to_string();
    store.hang();
    sleep(SECOND * 120).await;
    assert_eq!(state(), "it has no member lease");
    store.recover();
    sleep(SECOND * 60).await;
    assert_eq!(state(), "ready");

    cluster.drain().await;
    assert_eq!(state(), "it is draining");
    cluster.resume();
    assert_eq!(state(), "ready");
    cluster.leave().await;
    assert_eq!(state(), "it has no member lease; it is leaving");
}

#[tokio::test]
async fn app_version_is_read_as_text_and_a_bad_one_is_named() {
    let read = |version: &str| {
        let text = format!("[c]\nname = 'shop'\nuse-lease = 'jobs'\napp-version = {version}");
        ClusterSettings::from_config(&Config::from_toml(&text).unwrap(), "c")
    };
    let cluster =
        Cluster::join(&MemoryStore::new().provider("jobs"), read("'1.10'").unwrap()).await;
    let members = cluster.unwrap().members().await.unwrap();
    assert_eq!(members[0].app_version.as_ref().unwrap().to_string(), "1.10");
    for bad in ["1.10", "'latest'"] {
        assert!(read(bad).unwrap_err().to_string().contains("`app-version`"), "{bad}");
    }
}
