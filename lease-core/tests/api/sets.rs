//! Several names at once.

use std::future::pending;
use std::time::Duration;

use lease_core::{Error, LeaseSet, Leases, LossCause, MemoryStore};
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

async fn held(leases: &Leases) -> Vec<String> {
    let holders = leases.inspect().unwrap().list("").await.unwrap();
    holders.iter().map(|holder| holder.name.to_string()).collect()
}

#[tokio::test]
async fn bad_names_are_refused_with_their_cause() {
    let leases = MemoryStore::new().leases();
    let numbers = || (0..).map(|number: u64| number.to_string());
    for (result, cause) in [
        (leases.all([""; 0]), "no lease names"),
        (leases.all(["a", "b", "a"]), "\"a\" is given twice"),
        (leases.all(["a", ""]), "is empty"),
        (leases.all(numbers()), "give 1 to 64"),
    ] {
        let error = result.unwrap_err();
        assert!(matches!(error, Error::InvalidInput(_)), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    let largest = leases.all(numbers().take(LeaseSet::MAX_NAMES)).unwrap();
    let guard = largest.hold().await.unwrap();
    assert!(matches!(guard.token("64"), Err(Error::InvalidInput(_))));
}

#[tokio::test(start_paused = true)]
async fn one_limit_covers_all_the_waits() {
    let leases = MemoryStore::new().leases();
    let a = leases.lease("a").unwrap().hold().await.unwrap();
    let _b = leases.lease("b").unwrap().hold().await.unwrap();
    tokio::spawn(async move {
        sleep(SECOND * 8).await;
        drop(a);
    });
    let start = Instant::now();
    assert!(leases.all(["a", "b"]).unwrap().hold_timeout(SECOND * 10).await.unwrap().is_none());
    assert_eq!(start.elapsed().as_secs(), 10);
    assert_eq!(held(&leases).await, ["b"]);
}

#[tokio::test(start_paused = true)]
async fn dropped_wait_frees_what_it_had_taken() {
    let leases = MemoryStore::new().leases();
    let _b = leases.lease("b").unwrap().hold().await.unwrap();
    assert!(timeout(SECOND, leases.all(["b", "a"]).unwrap().hold()).await.is_err());
    sleep(SECOND).await;
    assert_eq!(held(&leases).await, ["b"]);
}

#[tokio::test(start_paused = true)]
async fn lease_that_is_lost_during_the_wait_is_taken_again() {
    let store = MemoryStore::new();
    let leases = store.leases();
    let b = leases.lease("b").unwrap().hold().await.unwrap();
    let both = leases.all(["a", "b"]).unwrap();
    let waiter = tokio::spawn(async move { both.run(async |guard| guard.token("a")).await });
    sleep(SECOND).await;
    assert!(store.lose("a"));
    let rival = leases.lease("a").unwrap().hold().await.unwrap();
    sleep(SECOND * 60).await;

    drop(b);
    sleep(SECOND).await;
    assert_eq!(held(&leases).await, ["a"], "it holds a later name while it waits");
    let rivals_token = rival.token().unwrap();
    drop(rival);
    assert!(waiter.await.unwrap().unwrap().unwrap() > rivals_token);
}

#[tokio::test(start_paused = true)]
async fn lease_that_is_evicted_during_the_wait_is_given_up_and_taken_again() {
    let leases = MemoryStore::new().leases().with_heartbeat_interval(SECOND);
    let b = leases.lease("b").unwrap().hold().await.unwrap();
    let both = leases.all(["a", "b"]).unwrap();
    let waiter = tokio::spawn(async move { both.hold().await });
    sleep(SECOND).await;
    let inspector = leases.inspect().unwrap();
    let evicted = inspector.holder("a").await.unwrap().unwrap();
    assert!(inspector.evict(&evicted).await.unwrap());
    sleep(SECOND * 2).await;
    drop(b);
    let guard = waiter.await.unwrap().unwrap();
    assert!(guard.token("a").unwrap() > evicted.token);
}

#[tokio::test(start_paused = true)]
async fn loss_of_one_drops_the_work_and_frees_the_others() {
    let store = MemoryStore::new();
    let leases = store.leases();
    let all = leases.all(["a", "b", "c"]).unwrap();
    let result = all.run(async |_| {
        assert!(store.lose("b"));
        pending::<()>().await;
    });
    assert!(matches!(result.await, Err(Error::Lost(LossCause::Removed))));
    sleep(SECOND).await;
    assert_eq!(held(&leases).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn eviction_of_one_winds_all_down_and_brings_the_deadline_forward() {
    let leases = MemoryStore::new().leases();
    let guard = leases.all(["a", "b"]).unwrap().hold().await.unwrap();
    let deadline = guard.deadline().unwrap().unwrap();
    let inspector = leases.inspect().unwrap();
    let holder = inspector.holder("b").await.unwrap().unwrap();
    assert!(inspector.evict(&holder).await.unwrap());
    guard.wind_down().await;
    assert!(guard.check_lease());
    assert!(guard.deadline().unwrap().unwrap() < deadline);
    assert_eq!(guard.lost().await, LossCause::Removed);
    assert_eq!(guard.deadline().unwrap(), None);
}
