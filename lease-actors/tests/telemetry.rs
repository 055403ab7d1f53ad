//! Metrics, spans and warnings. They have a process of their own, since a subscriber is global.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lease_actors::state::MemoryState;
use lease_actors::{ActorClient, ActorType, Actors, HostedType, Method, Schedule, TypeSettings};
use lease_cluster::{CallSettings, Cluster};
use lease_core::MemoryStore;
use lease_sharding::ShardingSettings;
use lease_singleton::{Singleton, SingletonSettings};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use parking_lot::Mutex;
use tokio::time::sleep;
use tracing_subscriber::fmt::format::FmtSpan;

/// It sleeps for so many milliseconds, and writes.
const WORK: Method<u64, ()> = Method::new("worker", "work");
/// It has the actor `far` work.
const PASS_ON: Method<u64, ()> = Method::new("worker", "pass-on");
const FAIL: Method<(), ()> = Method::new("worker", "fail");

fn worker() -> HostedType {
    let mut settings = TypeSettings::default();
    settings.slow_turn = Duration::from_millis(200);
    ActorType::new("worker", |_| ())
        .settings(settings)
        .method(WORK, async |_, turn, millis| {
            sleep(Duration::from_millis(millis)).await;
            Ok(turn.set("last", &millis)?)
        })
        .method(PASS_ON, async |_, turn, millis| Ok(turn.call(WORK, "far", &millis).await?))
        .method(FAIL, async |_, _, ()| Err("on\npurpose".into()))
        .on_reminder(async |_, _, _| Ok(()))
        .into()
}

async fn host(cluster: &Cluster) -> Actors {
    let mut settings = ShardingSettings::new("workers");
    settings.shards = 4;
    settings.settle = Duration::ZERO;
    Actors::start(cluster, settings, Arc::new(MemoryState::new()), [worker()]).await.unwrap()
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn turns_have_spans_in_one_trace_and_slow_or_failed_ones_are_warnings() {
    let log = Log::default();
    let writer = log.clone();
    tracing_subscriber::fmt()
        .with_span_events(FmtSpan::NEW)
        .with_writer(move || writer.clone())
        .init();
    let store = MemoryStore::new();
    let _host = host(&Cluster::listen(&store.leases(), "traced").await.unwrap()).await;
    let outsider = Cluster::listen(&store.leases(), "traced").await.unwrap();
    let client = ActorClient::new(&outsider, CallSettings::default());

    let slow = || client.call(PASS_ON, "near", &1000);
    tokio::try_join!(slow(), slow()).unwrap();
    client.call(FAIL, "failing", &()).await.unwrap_err();

    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    let line = |parts: &[&str]| {
        let found = log.lines().find(|line| parts.iter().all(|part| line.contains(part)));
        found.unwrap_or_else(|| panic!("no line has {parts:?}:\n{log}"))
    };
    let call = line(&["actor_call{", r#"actor_id="near""#]);
    let trace = &call[call.find("trace_id=").unwrap()..][.."trace_id=".len() + 32];
    line(&[r#"actor_id="near" operation="pass-on""#, trace, "running"]);
    line(&[&format!(r#"actor_id="far" operation="work" {trace}}}:committing"#)]);
    line(&[r#"actor_id="near""#, "}:queued"]);
    line(&["WARN", r#"the turn "work" of worker "far" was slow"#, trace, "running="]);
    line(&["WARN", r#"the turn "fail" of worker "failing" failed"#, "on purpose"]);
}

#[tokio::test(start_paused = true)]
async fn metrics_count_the_work_and_have_no_label_that_names_an_actor() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let cluster = Cluster::listen(&MemoryStore::new().leases(), "shop").await.unwrap();
    let actors = host(&cluster).await;
    let failing = async |_| Err("on purpose".into());
    let _singleton =
        Singleton::start(&cluster, SingletonSettings::new("billing"), failing).unwrap();
    sleep(Duration::from_millis(500)).await;

    let client = actors.client();
    tokio::try_join!(client.call(WORK, "id-1", &10), client.call(WORK, "id-1", &10)).unwrap();
    client.call(FAIL, "id-2", &()).await.unwrap_err();
    client.set_reminder("worker", "id-2", "r", Schedule::default(), &()).await.unwrap();
    sleep(Duration::from_millis(100)).await;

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
    for (metric, value) in [
        ("lease_cluster_members shop", 1),
        ("lease_cluster_ready shop", 1),
        ("lease_singleton_running shop billing", 0),
        ("lease_singleton_failures_total shop billing", 1),
        ("lease_shards_configured shop actor-shards worker", 4),
        ("lease_shards_running shop actor-shards worker", 4),
        ("lease_shard_starts_total shop actor-shards worker", 4),
        ("lease_calls_total shop/actor-shards/worker answered", 4),
        ("lease_actors_active shop worker", 2),
        ("lease_actor_turns_total shop worker ok", 4),
        ("lease_actor_turns_total shop worker failed", 1),
        ("lease_actor_turn_seconds shop worker", 5),
        ("lease_actor_mailbox_waiting shop worker", 0),
        ("lease_actor_commits_total shop worker ok", 4),
        ("lease_actor_reminders_total shop worker ok", 1),
        ("lease_actor_reminder_delay_seconds shop worker", 1),
    ] {
        assert_eq!(seen.get(metric), Some(&value), "{metric} in {seen:#?}");
    }
    assert!(seen["lease_actor_mailbox_wait_seconds shop worker"] >= 1);
    assert!(!seen.keys().any(|metric| metric.contains("id-")), "{seen:#?}");
}
