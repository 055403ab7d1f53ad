//! What stays allocated as names come and go. It has a test program to itself, because it counts
//! the whole heap.

#![allow(clippy::unwrap_used)]

use std::alloc::System;
use std::time::Duration;

use lease_core::backend::{Backend, Block, CompareAndSwap, Occupant, RecordStore, Versioned};
use lease_core::{
    Clock, Config, GrantId, HeartbeatTimeout, LeaseName, LeaseProvider, MemoryStore, Result,
    async_trait,
};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::time::sleep;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// A store in which somebody else holds every name.
struct AllTaken(Clock);

#[async_trait]
impl RecordStore for AllTaken {
    type Version = ();

    fn describe(&self) -> String {
        "a full store".to_owned()
    }

    async fn get(&self, _: &LeaseName) -> Result<Option<Versioned<()>>> {
        let occupant = Occupant {
            grant: GrantId::from(1),
            owner: "other".parse()?,
            note: None,
            timeout: HeartbeatTimeout::Finite(Duration::from_secs(15)),
            token: None,
            since: None,
            last_heartbeat: None,
        };
        Ok(Some(Versioned { occupant: Some(occupant), revision: 1, version: () }))
    }

    async fn swap(
        &self,
        _: &LeaseName,
        _: Option<&Versioned<()>>,
        _: Option<&Occupant>,
    ) -> Result<Option<Versioned<()>>> {
        Ok(None)
    }

    async fn list(&self, _: &str) -> Result<Vec<(LeaseName, Versioned<()>)>> {
        Ok(Vec::new())
    }

    async fn delete(&self, _: &LeaseName, _: &Versioned<()>) -> Result<()> {
        Ok(())
    }

    fn clock(&self) -> Clock {
        self.0
    }
}

/// Uses 10,000 names, and then 30,000 more, which must take next to no more memory.
async fn assert_levels_off(what: &str, use_name: impl AsyncFn(String)) {
    let mut names = (0..).map(|number| format!("name-{number}"));
    for name in names.by_ref().take(10_000) {
        use_name(name).await;
    }
    let region = Region::new(HEAP);
    for name in names.take(30_000) {
        use_name(name).await;
    }
    let change = region.change();
    let grown = change.bytes_allocated.saturating_sub(change.bytes_deallocated);
    assert!(grown < 400_000, "30,000 more {what} names left {grown} bytes");
}

#[tokio::test(start_paused = true)]
async fn memory_levels_off() {
    let full = |_: &Block| Ok(Backend::store(CompareAndSwap::new(AllTaken(Clock::tokio()))));
    let provider = LeaseProvider::new(Config::from_url("jobs", "full:")).register("full", full);
    let be_refused = async |name| {
        assert!(!provider.get_lease(name, "jobs", "a").unwrap().acquire().await.unwrap());
        sleep(Duration::from_secs(1)).await;
    };
    assert_levels_off("refused", be_refused).await;

    let store = MemoryStore::new();
    let config = Config::from_url("jobs", "memory:?reclaim=true");
    let provider = LeaseProvider::new(config).register("memory", store.clone());
    let lose = async |name: String| {
        let guard = provider.get_lease(&name, "jobs", "a").unwrap().hold().await.unwrap();
        store.lose(&name);
        guard.lost().await;
    };
    assert_levels_off("lost", lose).await;
}
