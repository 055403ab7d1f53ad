//! A copy of our objects in the namespace, which the watch keeps up to date.
//!
//! The watch fills it only once somebody has listed a prefix again, since waiters do not need it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use lease_core::LeaseName;
use lease_core::backend::{AuxiliaryKey, Listing, SessionId};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::auxiliary_record;
use crate::record::{self, Record};

/// How long a heartbeat waits for the watch to show it. After that it lists its leases.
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

    pub(crate) fn replace(&self, contents: Option<Contents>) {
        self.contents.send_replace(contents);
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Contents)) {
        self.contents.send_if_modified(|contents| contents.as_mut().map(change).is_some());
    }

    /// Returns the leases under `prefix`.
    pub(crate) fn leases(&self, prefix: &str) -> Option<Listing<Arc<Lease>>> {
        if !self.is_wanted.swap(true, SeqCst) {
            self.restart.notify_waiters();
        }
        let contents = self.contents.borrow();
        let leases = &contents.as_ref()?.leases;
        let from_prefix = leases.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let matching = from_prefix.take_while(|(name, _)| name.as_str().starts_with(prefix));
        Some(matching.map(|(name, record)| (name.clone(), record.clone())).collect())
    }

    /// Returns the keys of the entries and the sessions.
    pub(crate) fn keys(&self) -> Option<Vec<AuxiliaryKey>> {
        Some(self.contents.borrow().as_ref()?.keys.keys().cloned().collect())
    }

    /// Returns a session's leases, once the watch has shown that session's write at `revision`.
    ///
    /// A watch shows all writes in their order. So that is as good as a read after the write.
    pub(crate) async fn leases_of(
        &self,
        session: SessionId,
        revision: u64,
    ) -> Option<Listing<Arc<Lease>>> {
        let key = AuxiliaryKey::Session(session);
        let is_settled = |contents: &Option<Contents>| {
            contents.as_ref().is_none_or(|contents| contents.keys.get(&key) == Some(&revision))
        };
        let mut contents = self.contents.subscribe();
        let Ok(Ok(contents)) = timeout(LONGEST_WAIT, contents.wait_for(is_settled)).await else {
            self.restart.notify_waiters();
            return None;
        };
        let is_in_session =
            |record: &Record| record.occupant.as_ref().and_then(SessionId::of) == Some(session);
        let leases = contents.as_ref()?.leases.iter().filter(|(_, record)| is_in_session(record));
        Some(leases.map(|(name, record)| (name.clone(), record.clone())).collect())
    }
}
