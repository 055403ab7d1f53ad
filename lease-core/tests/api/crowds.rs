//! More calls at once than a block sends to its store.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use lease_core::{Error, LeaseHandle};
use tokio::time::{Instant, timeout};

use crate::store::OddStore;

fn shards(store: &OddStore) -> Vec<LeaseHandle> {
    let provider = store.provider();
    (0..4096).map(|index| provider.get_lease(index.to_string(), "jobs", "a").unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn time_in_the_queue_does_not_count_against_a_store_that_answers() {
    let store = OddStore { delay: Duration::from_millis(100), ..OddStore::default() };
    let shards = shards(&store);
    for acquired in join_all(shards.iter().map(LeaseHandle::acquire)).await {
        assert!(acquired.unwrap());
    }
    for holder in join_all(shards.iter().map(LeaseHandle::holder)).await {
        assert!(holder.unwrap().is_some());
    }
    for released in join_all(shards.iter().map(LeaseHandle::release)).await {
        assert!(released.unwrap());
    }
    assert_eq!(store.reconnections.load(SeqCst), 0);
}

#[tokio::test(start_paused = true)]
async fn silent_store_fails_the_whole_queue_in_time() {
    let store = OddStore::default();
    let shards = shards(&store);
    store.memory.hang();

    let start = Instant::now();
    let acquires = join_all(shards.iter().map(LeaseHandle::acquire)).await;
    assert!(acquires.iter().all(|result| matches!(result, Err(Error::Timeout(_)))));
    assert_eq!(start.elapsed().as_secs(), 5);

    let start = Instant::now();
    let lookups = join_all(shards.iter().map(LeaseHandle::holder)).await;
    assert!(lookups.iter().all(|result| matches!(result, Err(Error::Timeout(_)))));
    assert!(start.elapsed().as_secs() <= 10);
}

#[tokio::test(start_paused = true)]
async fn sweep_of_many_records_outlasts_the_operation_timeout_while_the_store_answers() {
    let store = OddStore { sweep_time: Duration::from_secs(60), ..OddStore::default() };
    let inspector = store.provider().inspect("jobs").unwrap();
    inspector.sweep("").await.unwrap();

    store.memory.hang();
    let result = tokio::time::timeout(Duration::from_secs(11), inspector.sweep("")).await;
    assert!(matches!(result, Ok(Err(Error::Timeout(_)))), "{result:?}");
}

#[tokio::test(start_paused = true)]
async fn many_followed_lists_poll_no_more_often_in_all_than_a_few() {
    let count_listings = async |prefixes: u32| {
        let store = OddStore::default();
        let inspector = store.provider().inspect("jobs").unwrap();
        let lists = (0..prefixes).map(|prefix| inspector.watch_all(&prefix.to_string()));
        let follow = stream::select_all(lists).for_each(async |_| ());
        assert!(timeout(Duration::from_secs(60), follow).await.is_err());
        store.listings.load(SeqCst)
    };
    let few = count_listings(8).await;
    let many = count_listings(32).await;
    assert!(few / 2 < many && many < few * 2, "{many} against {few}");
}
