use std::future::pending;
use std::time::Duration;

use lease_core::{Error, LossCause, MemoryStore};
use tokio::time::{Instant, sleep};

use crate::store::OddStore;

#[tokio::test(start_paused = true)]
async fn shutdown_heartbeats_until_the_guard_is_dropped() {
    let store = MemoryStore::new();
    let provider = store.provider("jobs");
    let get = |owner| provider.get_lease("job", "jobs", owner).unwrap();
    let guard = get("a").hold().await.unwrap();
    let waiter = get("b");
    let slow_stop = async {
        guard.wind_down().await;
        sleep(Duration::from_secs(360)).await;
        assert!(guard.check_lease());
        drop(guard);
    };
    let (waited, (), shut) =
        tokio::join!(waiter.hold(), slow_stop, provider.shutdown_within(Duration::from_secs(400)));
    shut.unwrap();
    assert!(
        matches!(waited, Err(Error::ShutDown))
            && matches!(waiter.acquire().await, Err(Error::ShutDown))
    );
    assert_eq!(store.provider("jobs").inspect("jobs").unwrap().list("").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn shutdown_leaves_a_guard_that_stays_to_expire() {
    let store = MemoryStore::new();
    let provider = store.provider("jobs");
    let start = Instant::now();
    let guard = provider.get_lease("job", "jobs", "a").unwrap().hold().await.unwrap();
    assert!(provider.shutdown().await.unwrap_err().to_string().contains("left to expire"));
    assert!(guard.check_lease() && start.elapsed() == Duration::from_secs(17));

    let _next = store.provider("jobs").get_lease("job", "jobs", "b").unwrap().hold().await.unwrap();
    assert_eq!((guard.lost().await, start.elapsed().as_secs()), (LossCause::Expired, 132));
}

/// Shuts down during work that never ends, and gives the seconds that the work had left.
async fn grace_of_endless_work(limit: Option<Duration>) -> u64 {
    let store = MemoryStore::new();
    let provider = store.provider("jobs");
    let lease = provider.get_lease("job", "jobs", "a").unwrap();
    let shut_down = async {
        sleep(Duration::from_secs(1)).await;
        let start = Instant::now();
        match limit {
            Some(limit) => provider.shutdown_within(limit).await.unwrap(),
            None => provider.shutdown().await.unwrap(),
        }
        start.elapsed()
    };
    let (result, took) = tokio::join!(lease.run(async |_| pending::<()>().await), shut_down);
    assert!(matches!(result, Err(Error::ShutDown)), "{result:?}");
    assert_eq!(store.provider("jobs").inspect("jobs").unwrap().list("").await.unwrap(), []);
    took.as_secs()
}

#[tokio::test(start_paused = true)]
async fn work_gets_its_grace_and_is_then_dropped_and_released() {
    assert_eq!(grace_of_endless_work(None).await, 12);
    assert_eq!(grace_of_endless_work(Some(Duration::from_secs(60))).await, 55);
    assert_eq!(grace_of_endless_work(Some(Duration::from_secs(4))).await, 2);
}

#[tokio::test(start_paused = true)]
async fn work_that_ends_within_its_grace_gives_its_output() {
    let provider = MemoryStore::new().provider("jobs");
    let lease = provider.get_lease("job", "jobs", "a").unwrap();
    let work = lease.run(async |guard| {
        guard.wind_down().await;
        sleep(Duration::from_secs(11)).await;
        "saved"
    });
    let shut_down = async {
        sleep(Duration::from_secs(1)).await;
        provider.shutdown().await.unwrap();
    };
    assert_eq!(tokio::join!(work, shut_down).0.unwrap(), "saved");
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_within_its_limit() {
    let provider = OddStore { never_closes: true, ..OddStore::default() }.provider();
    let guard = provider.get_lease("job", "jobs", "a").unwrap().hold().await.unwrap();
    let slow_stop = async {
        sleep(Duration::from_secs(3)).await;
        drop(guard);
    };
    let start = Instant::now();
    let limit = Duration::from_secs(4);
    tokio::join!(provider.shutdown_within(limit), slow_stop).0.unwrap();
    assert_eq!(start.elapsed(), limit);
}
