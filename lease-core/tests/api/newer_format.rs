//! Side records that a later release has written.

use std::time::SystemTime;

use lease_core::backend::{Occupant, SideStore};
use lease_core::{Error, MemoryStore};

/// Rewrites the one side record that the store has.
async fn upgrade_the_record(store: &MemoryStore) {
    let [key] = &store.list(None).await.unwrap()[..] else { panic!("there is not one record") };
    let version = store.read(key).await.unwrap().unwrap().grant;
    let newer = Occupant::of_newer_format(2).unwrap();
    store.write(key, Some(version), &newer).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn reader_of_a_newer_release_is_listed_and_not_evicted() {
    let store = MemoryStore::new();
    let leases = store.leases();
    let _reader = leases.shared("job").unwrap().hold().await.unwrap();
    upgrade_the_record(&store).await;

    let inspector = leases.inspect().unwrap();
    let holder = inspector.holder("job").await.unwrap().unwrap();
    assert!(holder.has_newer_format());
    assert!(matches!(inspector.force_evict(&holder).await, Err(Error::Unsupported(_))));
}

#[tokio::test(start_paused = true)]
async fn min_hold_of_a_newer_release_is_not_overwritten() {
    let store = MemoryStore::new();
    let inspector = store.leases().inspect().unwrap();
    inspector.set_min_hold("job", SystemTime::now()).await.unwrap();
    upgrade_the_record(&store).await;

    let again = inspector.set_min_hold("job", SystemTime::now()).await;
    assert!(matches!(again, Err(Error::Unsupported(_))), "{again:?}");
}
