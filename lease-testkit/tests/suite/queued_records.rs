//! Compare-and-swap with queues and sessions, on records in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lease_core::backend::{
    AuxiliaryKey, AuxiliaryStore, Backend, Block, Changes, CompareAndSwap, LeaseFactory, Listing,
    Occupant, Place, RecordStore, SideKey, Versioned,
};
use lease_core::{Clock, LeaseName, Result, async_trait};
use lease_testkit::{Access, Fixture, Link, Scene, conformance};
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::Instant;

/// Its version is the time of its write.
type Record = Versioned<Instant>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Lease(LeaseName),
    Auxiliary(AuxiliaryKey),
}

#[derive(Clone)]
struct Records {
    state: Arc<Mutex<(u64, BTreeMap<Key, Record>)>>,
    changes: broadcast::Sender<(Key, Option<Record>)>,
    clock: Clock,
    shares_heartbeat: bool,
}

impl Records {
    fn new(shares_heartbeat: bool) -> Self {
        let changes = broadcast::Sender::new(1024);
        Self { state: Arc::default(), changes, clock: Clock::tokio(), shares_heartbeat }
    }

    /// Returns a record. The wall clock does not follow the paused one, so an old heartbeat is aged.
    fn find(&self, key: Key) -> Option<Record> {
        let mut record = self.state.lock().1.get(&key).cloned()?;
        if let Some(Occupant { last_heartbeat: Some(time), timeout, .. }) = &mut record.occupant
            && let Some(timeout) = timeout.finite()
            && record.version.elapsed() > timeout
        {
            *time -= timeout * 2;
        }
        Some(record)
    }

    fn replace(
        &self,
        key: Key,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Option<Record> {
        let (revision, records) = &mut *self.state.lock();
        if records.get(&key).map(|it| it.revision) != expected.map(|it| it.revision) {
            return None;
        }
        *revision += 1;
        let record =
            Record { occupant: occupant.cloned(), revision: *revision, version: Instant::now() };
        records.insert(key.clone(), record.clone());
        let _ = self.changes.send((key, Some(record.clone())));
        Some(record)
    }

    fn erase(&self, key: Key, expected: Option<&Record>) -> bool {
        let records = &mut self.state.lock().1;
        if records
            .get(&key)
            .zip(expected)
            .is_some_and(|(it, expected)| it.revision != expected.revision)
        {
            return false;
        }
        records.remove(&key);
        let _ = self.changes.send((key, None));
        true
    }
}

#[async_trait]
impl RecordStore for Records {
    type Version = Instant;

    fn describe(&self) -> String {
        "records in memory".to_owned()
    }

    async fn get(&self, name: &LeaseName) -> Result<Option<Record>> {
        let record = self.find(Key::Lease(name.clone()));
        // Others get to write between this read and the swap that follows it.
        tokio::task::yield_now().await;
        Ok(record)
    }

    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record>> {
        Ok(self.replace(Key::Lease(name.clone()), expected, occupant))
    }

    async fn list(&self, prefix: &str) -> Result<Listing<Instant>> {
        let lease = |(key, record): (&Key, &Record)| match key {
            Key::Lease(name) if name.as_str().starts_with(prefix) => {
                Some((name.clone(), record.clone()))
            }
            _ => None,
        };
        Ok(self.state.lock().1.iter().filter_map(lease).collect())
    }

    async fn delete(&self, name: &LeaseName, expected: &Record) -> Result<()> {
        self.erase(Key::Lease(name.clone()), Some(expected));
        Ok(())
    }

    fn auxiliary(&self) -> Option<&dyn AuxiliaryStore<Instant>> {
        Some(self)
    }

    async fn watch(&self, changes: Changes<Instant>) -> Result<()> {
        let mut written = self.changes.subscribe();
        changes.started();
        while let Ok(change) = written.recv().await {
            match change {
                (Key::Lease(name), record) if changes.is_wanted(&name) => {
                    changes.saw(&name, record)
                }
                (Key::Auxiliary(AuxiliaryKey::Entry(name, place)), None) => {
                    changes.waiter_left(&name, place.id)
                }
                (Key::Auxiliary(AuxiliaryKey::Session(id)), Some(record)) => {
                    changes.saw_session(id, record)
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn clock(&self) -> Clock {
        self.clock
    }
}

#[async_trait]
impl AuxiliaryStore<Instant> for Records {
    async fn read(&self, key: &AuxiliaryKey) -> Result<Option<Record>> {
        Ok(self.find(Key::Auxiliary(key.clone())))
    }

    async fn write(
        &self,
        key: &AuxiliaryKey,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record>> {
        Ok(self.replace(Key::Auxiliary(key.clone()), expected, occupant))
    }

    async fn remove(&self, key: &AuxiliaryKey, expected: Option<&Record>) -> Result<bool> {
        Ok(self.erase(Key::Auxiliary(key.clone()), expected))
    }

    async fn join_queue(
        &self,
        name: &LeaseName,
        waiter: &Occupant,
    ) -> Result<Option<(Place, Record)>> {
        let number = self.state.lock().0.cast_signed();
        let place = Place::new(number, waiter.grant, waiter.timeout.finite_or_default());
        let key = Key::Auxiliary(AuxiliaryKey::Entry(name.clone(), place));
        Ok(self.replace(key, None, Some(waiter)).map(|record| (place, record)))
    }

    async fn list_queue(&self, lease: &LeaseName) -> Result<Vec<Place>> {
        let place = |key| match key {
            AuxiliaryKey::Entry(name, place) if name == *lease => Some(place),
            _ => None,
        };
        Ok(self.list_keys("").await?.into_iter().filter_map(place).collect())
    }

    async fn list_side_keys(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        let side = |key| match key {
            AuxiliaryKey::Side(key) if name.is_none_or(|name| name == key.name()) => Some(key),
            _ => None,
        };
        Ok(self.list_keys("").await?.into_iter().filter_map(side).collect())
    }

    async fn list_keys(&self, _: &str) -> Result<Vec<AuxiliaryKey>> {
        let auxiliary = |key: &Key| match key {
            Key::Auxiliary(key) => Some(key.clone()),
            Key::Lease(_) => None,
        };
        Ok(self.state.lock().1.keys().filter_map(auxiliary).collect())
    }
}

struct Factory(Records, Link);

impl LeaseFactory for Factory {
    fn open(&self, block: &Block) -> Result<Backend> {
        Ok(Backend::store(CompareAndSwap::for_block(self.1.wrap_records(self.0.clone()), block)?))
    }

    fn keys(&self) -> &[&str] {
        &["shared-heartbeat"]
    }
}

#[async_trait]
impl Fixture for Records {
    async fn access(&self, link: &Link) -> Access {
        Access::new(Factory(self.clone(), link.clone()))
            .with("shared-heartbeat", self.shares_heartbeat)
    }

    fn expiry_lag(&self) -> Duration {
        Duration::from_millis(100)
    }

    fn follows_paused_clock(&self) -> bool {
        true
    }

    async fn wipe(&self) {
        *self.state.lock() = Default::default();
    }

    async fn delete_record(&self, name: &str) {
        self.erase(Key::Lease(name.parse().unwrap()), None);
    }
}

conformance!(own_heartbeats, Records::new(false), has: [Queue, SideRecords], lacks: [
    Restart = "the store lives in the test's own process",
    Damage = "its records are never serialized",
]);

conformance!(shared_heartbeat, Records::new(true), has: [Queue, SideRecords], lacks: [
    Restart = "the store lives in the test's own process",
    Damage = "its records are never serialized",
]);

#[tokio::test(start_paused = true)]
async fn one_heartbeat_serves_all_leases() {
    let records = Records::new(false);
    let scene = Scene::new(Arc::new(records.clone()));
    let version = async || records.find(Key::Lease("job".parse().unwrap())).unwrap().revision;
    lease_testkit::assert_one_heartbeat_serves_all(&scene, version).await;
}
