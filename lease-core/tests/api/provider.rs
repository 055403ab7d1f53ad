use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use lease_core::backend::{Backend, Block};
use lease_core::{
    Config, Error, Lease, LeaseProvider, LeaseSettings, LossCallback, MemoryStore, OwnerName,
    Result, async_trait,
};
use tokio::time::sleep;

#[test]
fn same_name_block_and_owner_give_the_same_instance_without_a_runtime() {
    let provider = MemoryStore::new().provider("jobs");
    let get = |name, owner| provider.get_lease(name, "jobs", owner).unwrap();
    assert_eq!(get("job", "a"), get("job", "a"));
    assert_ne!(get("job", "a"), get("job", "b"));
    assert_ne!(OwnerName::unique(), OwnerName::unique());
}

#[test]
fn provider_outlives_the_runtime_it_first_ran_on() {
    let provider = MemoryStore::new().provider("jobs");
    let lease = provider.get_lease("job", "jobs", "a").unwrap();
    for _ in 0..2 {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        // The guard's release is spawned, and never runs.
        runtime.block_on(async { drop(lease.try_hold().await.unwrap().unwrap()) });
    }
}

static RELEASES: AtomicU32 = AtomicU32::new(0);

/// The least that a hand-written lease must have.
struct Minimal {
    settings: LeaseSettings,
    held: AtomicBool,
    _alive: Arc<()>,
}

#[async_trait]
impl Lease for Minimal {
    fn settings(&self) -> &LeaseSettings {
        &self.settings
    }

    async fn acquire(&self) -> Result<bool> {
        self.held.store(true, SeqCst);
        Ok(true)
    }

    async fn acquire_with_callback(&self, _: LossCallback) -> Result<bool> {
        self.acquire().await
    }

    async fn release(&self) -> Result<bool> {
        sleep(Duration::from_millis(1)).await;
        RELEASES.fetch_add(1, SeqCst);
        Ok(self.held.swap(false, SeqCst))
    }

    fn check_lease(&self) -> bool {
        self.held.load(SeqCst)
    }
}

#[tokio::test(start_paused = true)]
async fn hand_written_lease_says_what_it_cannot_do_and_goes_when_idle() {
    let alive = Arc::new(());
    let weak = Arc::downgrade(&alive);
    let factory = move |_: &Block| {
        let weak = weak.clone();
        Ok(Backend::leases(move |settings| {
            Ok(Minimal { settings, held: false.into(), _alive: weak.upgrade().unwrap() })
        }))
    };
    let provider =
        LeaseProvider::new(Config::from_url("jobs", "minimal:")).register("minimal", factory);
    let get = || provider.get_lease("job", "jobs", "a").unwrap();

    let guard = get().hold().await.unwrap();
    let refusals = [
        guard.token().err(),
        guard.remaining().err(),
        get().holder().await.err(),
        get().set_note("n").err(),
        provider.inspect("jobs").err(),
    ];
    assert!(refusals.iter().all(|it| matches!(it, Some(Error::Unsupported(_)))), "{refusals:?}");
    assert!(guard.release().await.unwrap());

    // A release that is dropped half-way still reaches the lease.
    futures_util::FutureExt::now_or_never(get().hold().await.unwrap().release());
    sleep(Duration::from_secs(1)).await;
    assert_eq!(RELEASES.load(SeqCst), 2);

    assert!(get().acquire().await.unwrap());
    assert!(get().check_lease(), "a held lease stays held without a handle");
    assert!(get().release().await.unwrap());
    assert_eq!(Arc::strong_count(&alive), 1, "an idle instance is dropped");
}
