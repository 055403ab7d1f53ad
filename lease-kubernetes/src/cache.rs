//! A copy of our objects in the namespace, which the watch keeps up to date.
//!
//! The watch fills it only once somebody has listed a prefix again, or has met a long queue.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use lease_core::LeaseName;
use lease_core::backend::{AuxiliaryKey, Listing, Place, SessionId, under_prefix};
use tokio::sync::{Notify, watch};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use crate::auxiliary_record;
use crate::record::{self, Record};

/// How long a writer waits for the watch to show its write. After that it asks the server.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct WatchCache {
    /// There are none unless a watch is filling them.
    contents: watch::Sender<Option<Contents>>,
    is_wanted: AtomicBool,
    /// Asks the watch to start again.
    pub(crate) restart: Notify,
}

#[derive(Default)]
pub(crate) struct Contents {
    leases: BTreeMap<LeaseName, Record>,
    /// The entries and the sessions, with their revisions.
    keys: HashMap<AuxiliaryKey, u64>,
}

impl Contents {
    /// Notes the latest version of a lease, an entry or a session.
    pub(crate) fn insert(&mut self, record: Record) {
        if let Some(name) = record::name(&record.version) {
            self.leases.insert(name, record);
        } else if let Some(key) = auxiliary_record::key(&record) {
            self.keys.insert(key, record.revision);
        }
    }

    /// Forgets an object that was deleted.
    pub(crate) fn remove(&mut self, record: &Record) {
        if let Some(name) = record::name(&record.version) {
            self.leases.remove(&name);
        } else if let Some(key) = auxiliary_record::key(record) {
            self.keys.remove(&key);
        }
    }
}

impl WatchCache {
    pub(crate) fn is_wanted(&self) -> bool {
        self.is_wanted.load(SeqCst)
    }

    /// Makes the watch fill the cache from now on.
    pub(crate) fn want(&self) {
        if !self.is_wanted.swap(true, SeqCst) {
            self.restart.notify_waiters();
        }
    }

    pub(crate) fn replace(&self, contents: Option<Contents>) {
        self.contents.send_replace(contents);
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Contents)) {
        self.contents.send_if_modified(|contents| contents.as_mut().map(change).is_some());
    }

    /// Returns the leases under `prefix`.
    pub(crate) fn leases(&self, prefix: &str) -> Option<Listing<Arc<Lease>>> {
        self.want();
        Some(under_prefix(&self.contents.borrow().as_ref()?.leases, prefix))
    }

    /// Returns the keys of the entries and the sessions.
    pub(crate) fn keys(&self) -> Option<Vec<AuxiliaryKey>> {
        Some(self.contents.borrow().as_ref()?.keys.keys().cloned().collect())
    }

    /// Returns a session's leases, once the watch has shown that session's write at `revision`.
    pub(crate) async fn leases_of(
        &self,
        session: SessionId,
        revision: u64,
    ) -> Option<Listing<Arc<Lease>>> {
        let is_in_session =
            |record: &Record| record.occupant.as_ref().and_then(SessionId::of) == Some(session);
        let read = |contents: &Contents| {
            let leases = contents.leases.iter().filter(|(_, record)| is_in_session(record));
            leases.map(|(name, record)| (name.clone(), record.clone())).collect()
        };
        let leases = self.read_after(&AuxiliaryKey::Session(session), revision, read).await;
        leases.inspect_err(|_| self.restart.notify_waiters()).ok()?
    }

    /// Returns a lease's queue, once the watch has shown the write of the entry `own` at `revision`.
    pub(crate) async fn queue(
        &self,
        name: &LeaseName,
        own: Place,
        revision: u64,
    ) -> Option<Vec<Place>> {
        let place = |key: &AuxiliaryKey| match key {
            AuxiliaryKey::Entry(lease, place) if lease == name => Some(*place),
            _ => None,
        };
        let read = |contents: &Contents| contents.keys.keys().filter_map(place).collect();
        self.read_after(&AuxiliaryKey::Entry(name.clone(), own), revision, read).await.ok()?
    }

    /// Waits until the watch has shown a write, and then reads the contents, if there are any.
    ///
    /// A watch shows all writes in their order. So that is as good as a read after the write.
    async fn read_after<T>(
        &self,
        key: &AuxiliaryKey,
        revision: u64,
        read: impl FnOnce(&Contents) -> T,
    ) -> Result<Option<T>, Elapsed> {
        let is_settled = |contents: &Option<Contents>| {
            contents.as_ref().is_none_or(|contents| contents.keys.get(key) == Some(&revision))
        };
        let mut contents = self.contents.subscribe();
        let settled = timeout(LONGEST_WAIT, contents.wait_for(is_settled)).await?;
        Ok(settled.ok().and_then(|contents| contents.as_ref().map(read)))
    }
}
