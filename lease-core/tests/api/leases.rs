//! The short way in.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lease_core::{Error, LossCause, MemoryStore};
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn each_call_is_a_contender_of_its_own() {
    let leases = MemoryStore::new().leases().with_owner_label("web");
    assert!(leases.lease("job").unwrap().acquire().await.unwrap());
    assert!(!leases.clone().lease("job").unwrap().acquire().await.unwrap());
    let holder = leases.inspect().unwrap().holder("job").await.unwrap().unwrap();
    assert!(holder.owner.as_str().starts_with("web@"));
}

#[tokio::test(start_paused = true)]
async fn timing_set_in_code_is_checked_and_shares_the_store_and_the_shutdown() {
    let store = MemoryStore::new();
    let usual = store.leases();
    let quick = usual.clone().with_stop_grace(SECOND * 2).with_ttl(SECOND * 15);
    let quick = quick.with_heartbeat_interval(SECOND).with_operation_timeout(SECOND * 3);
    let lease = quick.lease("job").unwrap();
    let timeouts = lease.settings().timeouts;
    assert_eq!(timeouts.heartbeat_timeout().finite(), Some(SECOND * 15));
    let others =
        [timeouts.heartbeat_interval(), timeouts.stop_grace(), timeouts.operation_timeout()];
    assert_eq!(others, [SECOND, SECOND * 2, SECOND * 3]);
    assert!(matches!(quick.clone().with_ttl(SECOND).lease("job"), Err(Error::Config(_))));

    assert!(lease.acquire().await.unwrap());
    assert!(usual.lease("job").unwrap().try_hold().await.unwrap().is_none());
    usual.shutdown().await.unwrap();
    assert_eq!(store.leases().inspect().unwrap().list("").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn hold_timeout_ends_at_its_limit_or_at_the_release() {
    let leases = MemoryStore::new().leases();
    let lease = leases.lease("job").unwrap();
    let guard = lease.hold_timeout(Duration::ZERO).await.unwrap().expect("it is free");
    for contender in [leases.lease("job").unwrap(), lease] {
        let start = Instant::now();
        assert!(contender.hold_timeout(SECOND * 30).await.unwrap().is_none());
        assert_eq!(start.elapsed(), SECOND * 30);
    }

    let start = Instant::now();
    let release = async {
        sleep(SECOND).await;
        drop(guard);
    };
    let waiter = leases.lease("job").unwrap();
    assert!(tokio::join!(waiter.hold_timeout(Duration::MAX), release).0.unwrap().is_some());
    assert_eq!(start.elapsed(), SECOND);
}

#[tokio::test(start_paused = true)]
async fn hold_timeout_takes_no_outage_for_a_holder() {
    let store = MemoryStore::new();
    let lease = store.leases().lease("job").unwrap();
    for fault in [MemoryStore::fail, MemoryStore::hang] {
        fault(&store);
        let start = Instant::now();
        assert!(lease.hold_timeout(SECOND * 2).await.unwrap_err().is_transient());
        assert!((SECOND * 2..=SECOND * 3).contains(&start.elapsed()), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn hold_outlasts_an_outage_only_of_a_store_that_has_answered() {
    let store = MemoryStore::new();
    let lease = store.leases().lease("job").unwrap();
    for fault in [MemoryStore::fail, MemoryStore::hang] {
        fault(&store);
        let result = timeout(SECOND * 60, lease.hold()).await.expect("it waits in silence");
        assert!(result.unwrap_err().is_transient());
    }
    store.recover();
    let guard = lease.hold().await.unwrap();
    drop(guard);
    store.fail();
    assert!(timeout(SECOND * 600, lease.hold()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn guard_runs_work_until_it_is_lost() {
    let store = MemoryStore::new();
    let guard = store.leases().lease("job").unwrap().hold().await.unwrap();
    assert!(guard.run(async |guard| guard.check_lease()).await.unwrap());
    assert!(guard.check_lease());

    store.lose("job");
    let result = guard.run(async |_| pending::<()>().await).await;
    assert!(matches!(result, Err(Error::Lost(LossCause::Removed))));
    assert!(guard.run(async |_| panic!("it ran without its lease")).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn hooks_run_newest_first_while_the_leases_work() {
    let leases = MemoryStore::new().leases();
    let order = Arc::new(Mutex::new(Vec::new()));
    let hook = |name: &'static str| {
        let lease = leases.lease(name).unwrap();
        let order = Arc::clone(&order);
        leases.provider().before_shutdown(async move {
            sleep(SECOND * 60).await;
            assert!(lease.acquire().await.unwrap());
            order.lock().unwrap().push(name);
        })
    };
    let _hooks = [hook("older"), hook("newer")];
    drop(hook("removed"));
    let (first, second) = tokio::join!(leases.shutdown(), leases.shutdown());
    first.and(second).unwrap();
    assert_eq!(*order.lock().unwrap(), ["newer", "older"]);
}

#[tokio::test(start_paused = true)]
async fn endless_hook_leaves_time_for_the_releases() {
    let store = MemoryStore::new();
    let leases = store.leases();
    assert!(leases.lease("job").unwrap().acquire().await.unwrap());
    let _hook = leases.provider().before_shutdown(pending());
    let start = Instant::now();
    leases.shutdown_within(SECOND * 30).await.unwrap();
    assert_eq!(start.elapsed(), SECOND * 25);
    assert_eq!(store.leases().inspect().unwrap().list("").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn loop_of_runs_with_no_waiter_never_sleeps() {
    let lease = MemoryStore::new().leases().lease("job").unwrap();
    let start = tokio::time::Instant::now();
    for _ in 0..100 {
        lease.run(async |_| ()).await.unwrap();
    }
    assert_eq!(start.elapsed(), std::time::Duration::ZERO);
}
