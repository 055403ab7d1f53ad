//! The `RecordStore` level: the compare-and-swap protocol, on records in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use lease_core::backend::{
    Backend, Block, Changes, CompareAndSwap, Occupant, RecordStore, Versioned,
};
use lease_core::{Clock, Error, LeaseName, Result, async_trait};
use lease_testkit::{Access, Fixture, Link, Scene, conformance, eventually, soon};
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::Instant;

#[derive(Clone)]
struct Records {
    state: Arc<Mutex<State>>,
    changes: broadcast::Sender<LeaseName>,
    clock: Clock,
    /// How wrong the writers' wall clocks are, in seconds.
    skew: i64,
}

#[derive(Default)]
struct State {
    records: BTreeMap<LeaseName, (Versioned<()>, Instant)>,
    revision: u64,
    damaged: BTreeSet<String>,
}

impl Records {
    fn new() -> Self {
        Self {
            state: Arc::default(),
            changes: broadcast::Sender::new(64),
            clock: Clock::tokio(),
            skew: 0,
        }
    }

    /// Returns a record as a reader sees it. The wall clock does not follow the paused one, so
    /// timestamps are aged to match.
    fn shown(&self, (record, written): &(Versioned<()>, Instant)) -> Versioned<()> {
        let mut record = record.clone();
        let age = if written.elapsed() > Duration::from_secs(3) { 60 } else { 0 };
        if let Some(Occupant { last_heartbeat: Some(time), .. }) = &mut record.occupant {
            let shift = Duration::from_secs((self.skew - age).unsigned_abs());
            *time = if self.skew > age { *time + shift } else { *time - shift };
        }
        record
    }
}

#[async_trait]
impl RecordStore for Records {
    type Version = ();

    fn describe(&self) -> String {
        "records in memory".to_owned()
    }

    async fn get(&self, name: &LeaseName) -> Result<Option<Versioned<()>>> {
        let record = {
            let state = self.state.lock();
            if state.damaged.contains(name.as_str()) {
                return Err(Error::Damaged("the record is damaged".into()));
            }
            state.records.get(name).map(|stored| self.shown(stored))
        };
        // Others get to write between this read and the swap that follows it.
        tokio::task::yield_now().await;
        Ok(record)
    }

    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Versioned<()>>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Versioned<()>>> {
        let mut state = self.state.lock();
        if state.records.get(name).map(|(it, _)| it.revision) != expected.map(|it| it.revision) {
            return Ok(None);
        }
        state.revision += 1;
        let record =
            Versioned { occupant: occupant.cloned(), revision: state.revision, version: () };
        state.records.insert(name.clone(), (record.clone(), Instant::now()));
        let _ = self.changes.send(name.clone());
        Ok(Some(record))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(LeaseName, Versioned<()>)>> {
        let state = self.state.lock();
        let matching = state.records.iter().filter(|(name, _)| name.as_str().starts_with(prefix));
        Ok(matching.map(|(name, stored)| (name.clone(), self.shown(stored))).collect())
    }

    async fn delete(&self, name: &LeaseName, expected: &Versioned<()>) -> Result<()> {
        self.state
            .lock()
            .records
            .retain(|key, (it, _)| key != name || it.revision != expected.revision);
        Ok(())
    }

    async fn watch(&self, changes: Changes<()>) -> Result<()> {
        let mut written = self.changes.subscribe();
        changes.started();
        while let Ok(name) = written.recv().await {
            changes.saw(&name, self.get(&name).await?);
        }
        Ok(())
    }

    fn clock(&self) -> Clock {
        self.clock
    }
}

#[async_trait]
impl Fixture for Records {
    async fn access(&self, link: &Link) -> Access {
        let records = self.clone();
        let link = link.clone();
        Access::new(move |_: &Block| {
            Ok(Backend::store(CompareAndSwap::new(link.wrap_records(records.clone()))))
        })
    }

    fn expiry_lag(&self) -> Duration {
        Duration::from_millis(5)
    }

    fn follows_paused_clock(&self) -> bool {
        true
    }

    async fn wipe(&self) {
        *self.state.lock() = State::default();
    }

    async fn delete_record(&self, name: &str) {
        self.state.lock().records.remove(name).unwrap();
    }

    async fn damage_record(&self, name: &str) {
        self.state.lock().damaged.insert(name.to_owned());
    }
}

conformance!(suite, Records::new(), lacks: [Restart = "the store lives in the test's own process"]);

#[tokio::test(start_paused = true)]
async fn wrong_wall_clock_neither_steals_nor_delays() {
    for skew in [3600, -3600] {
        let scene = Scene::new(Arc::new(Records { skew, ..Records::new() }));
        let a = scene.node("a").await;
        let b = scene.node("b").await;
        a.acquire().await;
        scene
            .throughout(scene.ttl * 3, "the live holder keeps it", async || b.is_refused().await)
            .await;
        let one_shot =
            soon("a one-shot caller sees the heartbeats", b.lease.hold_unless_taken()).await;
        assert!(one_shot.unwrap().is_none());

        a.link.cut();
        let crashed = Instant::now();
        let _guard = b.lease.hold().await.unwrap();
        assert!(!a.lease.check_lease() && crashed.elapsed() <= scene.ttl * 101 / 100);
    }
}

#[tokio::test(start_paused = true)]
async fn one_shot_caller_outlasts_a_dead_holder_whose_clock_was_ahead() {
    let scene = Scene::new(Arc::new(Records { skew: 600, ..Records::new() }));
    let a = scene.node("a").await;
    a.acquire().await;
    a.link.cut();
    let b = scene.node("b").await;
    let guard = soon("the one-shot caller is answered", b.lease.hold_unless_taken()).await.unwrap();
    assert!(guard.is_some(), "a heartbeat from the future was taken for a sign of life");
    assert!(!a.lease.check_lease());
}

#[tokio::test(start_paused = true)]
async fn conflict_with_a_record_that_is_free_again_grants_nothing() {
    let scene = Scene::new(Arc::new(Records::new()));
    let a = scene.node("a").await;
    let b = scene.node("b").await;
    let c = scene.node("c").await;
    let step = Duration::from_millis(100);
    a.link.delay(step, Duration::ZERO);
    // A reads at 100 ms, conflicts at 200 ms, reads "free" at 300 ms, and swaps again at 400 ms.
    let others = async {
        tokio::time::sleep(step * 3 / 2).await;
        b.acquire().await;
        b.lease.release().await.unwrap();
        tokio::time::sleep(step * 2).await;
        c.acquire().await;
    };
    let (acquired, ()) = tokio::join!(a.lease.acquire(), others);
    assert!(!acquired.unwrap() && c.lease.check_lease());
}

#[tokio::test(start_paused = true)]
async fn health_check_leaves_no_record() {
    let records = Records::new();
    let a = Scene::new(Arc::new(records.clone())).node("a").await;
    a.inspector().check_health().await.unwrap();
    eventually("no record is left", async || records.state.lock().records.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn wipe_is_waited_out() {
    let records = Records::new();
    let scene = Scene::new(Arc::new(records.clone()));
    lease_testkit::assert_data_loss_is_waited_out(&scene, async || records.wipe().await).await;
}
