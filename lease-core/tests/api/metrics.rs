use std::collections::BTreeMap;
use std::time::Duration;

use lease_core::MemoryStore;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

#[tokio::test(start_paused = true)]
async fn metrics_count_grants_and_have_no_label_per_name() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let store = MemoryStore::new();
    let provider = store.provider("jobs");
    let get = |name| provider.get_lease(name, "jobs", "a").unwrap();
    for name in ["kept", "kept", "released", "removed"] {
        assert!(get(name).acquire().await.unwrap());
    }
    get("released").release().await.unwrap();
    store.lose("removed");
    tokio::time::sleep(Duration::from_secs(13)).await;
    store.fail();
    tokio::time::sleep(Duration::from_millis(11_500)).await;

    let mut seen = BTreeMap::new();
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        let labels: Vec<_> = key.key().labels().map(|label| label.value()).collect();
        let value = match value {
            DebugValue::Counter(count) => count,
            DebugValue::Gauge(level) => level.0 as u64,
            DebugValue::Histogram(samples) => samples.len() as u64,
        };
        seen.insert(format!("{} {}", key.key().name(), labels.join(" ")), value);
    }
    let expected = [
        ("lease_acquired_total jobs", 3),
        ("lease_heartbeat_duration_seconds jobs", 1),
        ("lease_heartbeat_failures_total jobs", 1),
        ("lease_held jobs", 1),
        ("lease_lost_total jobs expired", 0),
        ("lease_lost_total jobs removed", 1),
        ("lease_lost_total jobs superseded", 0),
    ];
    assert_eq!(seen, expected.map(|(name, value)| (name.to_owned(), value)).into());
}
