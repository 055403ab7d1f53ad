//! What is logged at `WARN`. It is one test in a program of its own, because `tracing` caches for all
//! threads whether anybody listens.

#![allow(clippy::unwrap_used)]

#[path = "api/store.rs"]
mod store;

use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use lease_core::MemoryStore;
use tokio::time::{sleep, timeout};
use tracing::field::Field;
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::store::OddStore;

#[derive(Clone, Default)]
struct Warnings(Arc<Mutex<Vec<String>>>);

impl Warnings {
    /// Collects this thread's, until the guard is dropped.
    fn collect() -> (Self, DefaultGuard) {
        let warnings = Self::default();
        let subscriber = tracing_subscriber::registry().with(warnings.clone());
        (warnings, tracing::subscriber::set_default(subscriber))
    }

    #[track_caller]
    fn assert_one(&self, text: &str) {
        let lines = std::mem::take(&mut *self.0.lock().unwrap());
        assert_eq!(lines.len(), 1, "{:?}", lines.first());
        assert!(lines[0].contains(text), "{lines:?}");
    }
}

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if *event.metadata().level() == Level::WARN && field.name() == "message" {
                self.0.lock().unwrap().push(format!("{value:?}"));
            }
        });
    }
}

#[tokio::test(start_paused = true)]
async fn each_trouble_is_one_warning() {
    let (warnings, _collecting) = Warnings::collect();
    background_release_that_fails_for_good(&warnings).await;
    owner_name_clash(&warnings).await;
    outage(&warnings).await;
}

async fn background_release_that_fails_for_good(warnings: &Warnings) {
    let provider = OddStore { forbids_release: true, ..OddStore::default() }.provider();
    let guard = provider.get_lease("job", "jobs", "a").unwrap().hold().await.unwrap();
    drop(guard);
    sleep(Duration::from_secs(60)).await;
    warnings.assert_one(r#"lease "job" could not be freed: releases are forbidden"#);
}

async fn owner_name_clash(warnings: &Warnings) {
    let store = MemoryStore::new();
    let lease = || store.provider("jobs").get_lease("job", "jobs", "orders").unwrap();
    let _guard = lease().hold().await.unwrap();
    assert!(timeout(Duration::from_secs(600), lease().hold()).await.is_err());
    warnings.assert_one(r#"also named "orders""#);
}

async fn outage(warnings: &Warnings) {
    let store = MemoryStore::new();
    let provider = store.provider("jobs");
    let lease = |name: &str| provider.get_lease(name, "jobs", "a").unwrap();
    let _guard = lease("held").hold().await.unwrap();
    for _ in 0..2 {
        store.fail();
        let waits = join_all((0..100).map(async |index| lease(&index.to_string()).hold().await));
        let recover = async {
            sleep(Duration::from_secs(60)).await;
            store.recover();
        };
        let (guards, ()) = tokio::join!(waits, recover);
        drop(guards);
        sleep(Duration::from_secs(60)).await;
        warnings.assert_one("told to fail");
    }
}
