use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lease_core::backend::{Backend, Block, LeaseFactory, LeaseStore};
use lease_core::{Result, async_trait};

use crate::Link;

/// One empty store, for one test. Clean up in `Drop`.
///
/// Each provided method that panics belongs to a [`Capability`]: implement it, or declare that the
/// fixture lacks it.
#[async_trait]
pub trait Fixture: Send + Sync + 'static {
    /// Describes how a new client, as in a process of its own, reaches the store through `link`.
    async fn access(&self, link: &Link) -> Access;

    /// Returns the TTL of most cases. A shorter one is faster, until a pause of the machine
    /// outlasts it.
    fn timeout(&self) -> Duration {
        Duration::from_secs(3)
    }

    /// Returns how long after the TTL the store may take to let a waiter in.
    fn expiry_lag(&self) -> Duration {
        Duration::from_secs(2)
    }

    /// Returns whether the store follows `tokio::time::pause`, so that the cases take no real time.
    fn follows_paused_clock(&self) -> bool {
        false
    }

    /// Kills the store and starts it again with its data.
    async fn restart(&self) {
        lacking(Capability::Restart)
    }

    /// Kills the store and starts it again empty.
    async fn wipe(&self) {
        lacking(Capability::Wipe)
    }

    /// Deletes a lease's record with the store's own tools.
    async fn delete_record(&self, _name: &str) {
        lacking(Capability::Deletion)
    }

    /// Overwrites a held lease's record with something that no version can understand.
    async fn damage_record(&self, _name: &str) {
        lacking(Capability::Damage)
    }

    /// Does the same to a job's last tick, which is its side record with the label `tick`.
    async fn damage_last_tick(&self, _name: &str) {
        lacking(Capability::Damage)
    }
}

fn lacking(capability: Capability) {
    panic!("implement this in the fixture, or add `{capability:?} = \"why\"` to its `lacks` list");
}

/// Something that some cases need. A fixture has them all but [`Queue`](Self::Queue) and
/// [`SideRecords`](Self::SideRecords), unless its [`conformance!`](crate::conformance) call says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// A client's traffic goes through its [`Link`].
    Faults,
    /// A client's request can reach the store after a later one of its own.
    Reordering,
    /// Grants have fencing tokens.
    Tokens,
    /// Look-ups, listing, eviction, notes, and guards that know their deadline.
    Inspection,
    /// The store notifies waiters.
    Hints,
    /// The store keeps a queue of waiters.
    Queue,
    /// The store keeps side records, for shared locks, semaphores and cron.
    SideRecords,
    /// `heartbeat-timeout = "infinite"` is accepted.
    Infinite,
    /// [`Fixture::restart`].
    Restart,
    /// [`Fixture::wipe`].
    Wipe,
    /// [`Fixture::delete_record`].
    Deletion,
    /// [`Fixture::damage_record`], and with side records [`Fixture::damage_last_tick`].
    Damage,
}

/// A factory, and the keys of the block that it is to open. The suite adds the timing.
#[derive(Clone)]
pub struct Access {
    factory: Arc<dyn LeaseFactory>,
    pub(crate) keys: Vec<(String, String)>,
    opened: Option<OpenedStore>,
}

type OpenedStore = Arc<OnceLock<Arc<dyn LeaseStore>>>;

impl Access {
    /// Makes a block with no keys yet.
    pub fn new(factory: impl LeaseFactory) -> Self {
        Self { factory: Arc::new(factory), keys: Vec::new(), opened: None }
    }

    /// Sets one key.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.keys.push((key.to_owned(), value.to_string()));
        self
    }

    /// Returns where the store will be, once the block has been opened.
    pub(crate) fn keep_opened(&mut self) -> OpenedStore {
        Arc::clone(self.opened.insert(OpenedStore::default()))
    }
}

impl LeaseFactory for Access {
    fn open(&self, block: &Block) -> Result<Backend> {
        let backend = self.factory.open(block)?;
        if let (Some(opened), Backend::Store(store)) = (&self.opened, &backend) {
            opened.get_or_init(|| Arc::clone(store));
        }
        Ok(backend)
    }

    fn keys(&self) -> &[&str] {
        self.factory.keys()
    }
}
