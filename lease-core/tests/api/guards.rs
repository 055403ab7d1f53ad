use std::time::Duration;

use futures_util::FutureExt;
use lease_core::{Config, Error, LeaseHandle, LeaseProvider, LossCause, MemoryStore};
use tokio::time::{Instant, sleep};

fn lease(store: &MemoryStore, owner: &str) -> LeaseHandle {
    store.provider("jobs").get_lease("job", "jobs", owner).unwrap()
}

#[tokio::test(start_paused = true)]
async fn guard_winds_down_at_eight_tenths_and_is_lost_at_nine() {
    let store = MemoryStore::new();
    let start = Instant::now();
    let guard = lease(&store, "a").hold().await.unwrap();
    store.hang();
    guard.wind_down().await;
    assert_eq!((start.elapsed().as_secs(), guard.remaining().unwrap().as_secs()), (96, 12));
    assert_eq!(guard.lost().await, LossCause::Expired);
    assert_eq!(start.elapsed().as_secs(), 108);
}

#[tokio::test(start_paused = true)]
async fn store_that_fails_and_recovers_in_time_costs_nothing() {
    let store = MemoryStore::new();
    let link = store.separate_link();
    let guard = lease(&link, "a").hold().await.unwrap();
    link.fail();
    assert!(!lease(&store, "b").acquire().await.unwrap());
    sleep(Duration::from_secs(100)).await;
    link.recover();
    guard.renewed().await;
    assert_eq!(guard.remaining().unwrap(), Duration::from_secs(108));
}

#[tokio::test(start_paused = true)]
async fn stale_guard_leaves_a_later_grant_alone() {
    let store = MemoryStore::new();
    let lease = lease(&store, "a");
    let stale = lease.hold().await.unwrap();
    store.lose("job");
    assert_eq!(stale.lost().await, LossCause::Removed);
    assert!(lease.acquire().await.unwrap());
    assert!(!stale.check_lease() && stale.token().unwrap() < lease.token().unwrap());
    assert!(!stale.release().await.unwrap());
    assert!(lease.check_lease());
}

#[tokio::test(start_paused = true)]
async fn run_gives_the_output_and_frees_the_lease() {
    let store = MemoryStore::new();
    let a = lease(&store, "a");
    let text = String::from("token");
    let task = tokio::spawn(async move {
        a.run(async |guard| format!("{text} {}", guard.token().unwrap())).await
    });
    assert_eq!(task.await.unwrap().unwrap(), "token 1");
    assert!(lease(&store, "b").acquire().await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn work_gets_no_further_step_after_a_pause() {
    let store = MemoryStore::new();
    let lease = lease(&store, "a");
    let result = lease.run(async |_| {
        tokio::time::advance(Duration::from_secs(240)).await;
        panic!("the work went on without its lease");
    });
    assert!(matches!(result.await, Err(Error::Lost(LossCause::Expired))));
}

#[tokio::test(start_paused = true)]
async fn guard_can_be_dropped_outside_the_runtime() {
    let store = MemoryStore::new();
    let guard = lease(&store, "a").hold().await.unwrap();
    std::thread::spawn(move || drop(guard)).join().unwrap();
    let start = Instant::now();
    let guard = lease(&store, "b").hold().await.unwrap();
    drop(guard);
    assert!(start.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn callback_may_own_the_last_handle() {
    let store = MemoryStore::new();
    let provider = store.provider("jobs");
    let get = |name| provider.get_lease(name, "jobs", "a").unwrap();
    for _ in 0..2 {
        let owned = get("other");
        assert!(get("job").acquire_with_callback(move |_| drop(owned)).await.unwrap());
    }
    assert!(get("job").release().await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn of_two_releases_at_once_one_frees_it() {
    let lease = lease(&MemoryStore::new(), "a");
    let (first, second) = tokio::join!(lease.acquire(), lease.acquire());
    assert!(first.unwrap() && second.unwrap());
    let (first, second) = tokio::join!(lease.release(), lease.release());
    assert_eq!((first.unwrap(), second.unwrap()), (true, false));
    assert!(!lease.release().now_or_never().unwrap().unwrap());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn guards_exclude_each_other_across_threads() {
    let store = MemoryStore::new();
    let inside = std::sync::Arc::new(tokio::sync::Mutex::new(0));
    let mut tasks = tokio::task::JoinSet::new();
    for owner in ["a", "b", "c"] {
        let lease = lease(&store, owner);
        for (lease, inside) in [(lease.clone(), inside.clone()), (lease, inside.clone())] {
            tasks.spawn(async move {
                for _ in 0..500 {
                    let Some(guard) = lease.try_hold().await.unwrap() else { continue };
                    let mut last_token = inside.try_lock().expect("two guards at once");
                    tokio::task::yield_now().await;
                    let token = guard.token().unwrap().get();
                    assert!(std::mem::replace(&mut *last_token, token) < token);
                }
            });
        }
    }
    tasks.join_all().await;
    assert!(*inside.lock().await > 0);
}

#[tokio::test(start_paused = true)]
async fn waiters_of_one_provider_each_get_their_turn_at_once() {
    let store = MemoryStore::new();
    let start = tokio::time::Instant::now();
    let first = store.provider("jobs").get_lease("job", "jobs", "first").unwrap();
    let provider = store.provider("jobs");
    let guard = first.hold().await.unwrap();
    let take_a_turn = async |owner: u32| {
        let lease = provider.get_lease("job", "jobs", owner.to_string()).unwrap();
        // The one in front gives up, before the release.
        let limit = Duration::from_millis(if owner == 0 { 10 } else { 60_000 });
        let Ok(guard) = tokio::time::timeout(limit, lease.hold()).await else { return false };
        guard.unwrap().release().await.unwrap()
    };
    let release = async {
        tokio::time::sleep(Duration::from_millis(20)).await;
        drop(guard);
    };
    let (turns, ()) =
        tokio::join!(futures_util::future::join_all((0..20).map(take_a_turn)), release);
    assert_eq!(
        (turns.iter().filter(|it| **it).count(), start.elapsed()),
        (19, Duration::from_millis(20))
    );
}

/// The work never yields, so nothing can drop it. It needs the real clock.
#[tokio::test]
async fn work_that_blocks_past_its_deadline_is_no_success() {
    let config = Config::from_url("jobs", "memory:?heartbeat-timeout=1s");
    let lease = LeaseProvider::new(config).get_lease("job", "jobs", "a").unwrap();
    let result = lease.run(async |_| std::thread::sleep(Duration::from_secs(1))).await;
    assert!(matches!(result, Err(Error::Lost(LossCause::Expired))), "{result:?}");
}
