//! What stays allocated. It has a test program to itself, because it counts the whole heap.

#![allow(clippy::unwrap_used)]

use std::alloc::System;
use std::time::Duration;

use futures_util::future::join_all;
use lease_core::MemoryStore;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::time::{sleep, timeout};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[tokio::test(start_paused = true)]
async fn checks_allocate_nothing_and_finished_waits_leave_nothing() {
    let provider = MemoryStore::new().provider("jobs");
    let get = |name: &str, owner: &str| provider.get_lease(name, "jobs", owner).unwrap();
    let holder = get("job", "a");
    let guard = holder.hold().await.unwrap();

    let ten_thousand = async |label: &str| {
        for round in 0..100 {
            let waits = (0..100).map(async |index| {
                let unique = format!("{label}-{round}-{index}");
                assert!(timeout(Duration::from_secs(1), get("job", &unique).hold()).await.is_err());
                let guard = get(&unique, &unique).hold().await.unwrap();
                drop(guard);
            });
            join_all(waits).await;
        }
        sleep(Duration::from_secs(60)).await;
    };
    ten_thousand("first").await;
    let region = Region::new(HEAP);
    ten_thousand("second").await;
    let change = region.change();
    let grown = change.bytes_allocated.saturating_sub(change.bytes_deallocated);
    assert!(grown < 80_000, "10,000 more waits and grants left {grown} bytes");

    let region = Region::new(HEAP);
    assert!((0..100_000).all(|_| holder.check_lease() && guard.check_lease()));
    assert!(region.change().allocations < 100, "the test harness's own thread may make a few");
}
