//! Deleting a lease's key, or handing it over to the first waiter.
//!
//! A handover moves that waiter's entry to the lease's key, on the entry's own etcd lease. So the
//! grant of a dead waiter ends when its entry would have. The entry is known from the watch, and the
//! transaction checks that it is still the first. Otherwise the key is deleted, and the waiter claims.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use etcd_client::{Compare, CompareOp, KeyValue, PutOptions, Txn, TxnOp, TxnResponse};
use lease_core::backend::{Grant, Occupant, UnknownFields};
use lease_core::{Error, GrantId, LeaseName, Result};
use parking_lot::Mutex;

use crate::connection::Connection;
use crate::record::{self, Keys};
use crate::response::nested;
use crate::session::Sessions;

/// Ends a block's grants.
pub(crate) struct Releases {
    connection: Arc<Connection>,
    sessions: Arc<Sessions>,
    keys: Keys,
    /// The entries that the watch has shown.
    entries: Mutex<HashMap<LeaseName, HashMap<GrantId, KeyValue>>>,
}

impl Releases {
    pub(crate) fn new(connection: Arc<Connection>, sessions: Arc<Sessions>, keys: Keys) -> Self {
        Self { connection, sessions, keys, entries: Mutex::default() }
    }

    /// Frees a grant of this client's or hands it over, and says whether it found it.
    pub(crate) async fn release(&self, grant: &Grant) -> Result<bool> {
        match self.connection.txn(self.txn(grant)).await {
            Ok(response) => Ok(self.released(grant, &response)),
            // A full etcd takes nothing but deletions.
            Err(Error::Full(_)) => self.delete(&grant.name, grant.id, None).await,
            Err(error) => Err(error),
        }
    }

    /// Returns the transaction of a release.
    pub(crate) fn txn(&self, grant: &Grant) -> Txn {
        let key = self.keys.lease(grant.name.as_str());
        let delete = delete_if_held(&key, grant.id);
        let Some((entry, value)) = self.next_grant(grant) else { return delete };
        let queue = self.keys.queue(&grant.name);
        let mut conditions = record::is_grant(&key, grant.id).to_vec();
        conditions.extend([
            Compare::mod_revision(entry.key(), CompareOp::Equal, entry.mod_revision()),
            Compare::create_revision(queue, CompareOp::Greater, entry.create_revision() - 1)
                .with_prefix(),
        ]);
        let put = TxnOp::put(key, value, Some(PutOptions::new().with_lease(entry.lease())));
        Txn::new()
            .when(conditions)
            .and_then([put, TxnOp::delete(entry.key(), None)])
            .or_else([TxnOp::txn(delete)])
    }

    /// Takes the response to that transaction, and says whether it found the grant.
    pub(crate) fn released(&self, grant: &Grant, response: &TxnResponse) -> bool {
        self.sessions.remove_grant(grant.id);
        response.succeeded() || nested(response).any(|delete| delete.succeeded())
    }

    /// Deletes the key if it holds this grant, and says whether it did. It does `also` in any case.
    pub(crate) async fn delete(
        &self,
        name: &LeaseName,
        id: GrantId,
        also: Option<TxnOp>,
    ) -> Result<bool> {
        let delete = TxnOp::txn(delete_if_held(&self.keys.lease(name.as_str()), id));
        let operations: Vec<_> = [delete].into_iter().chain(also).collect();
        let response = self.connection.txn(Txn::new().and_then(operations)).await?;
        self.sessions.remove_grant(id);
        Ok(nested(&response).any(|delete| delete.succeeded()))
    }

    /// Returns the first entry that is known, and the value of its grant.
    fn next_grant(&self, grant: &Grant) -> Option<(KeyValue, String)> {
        let entries = self.entries.lock();
        let others = entries.get(&grant.name)?.iter().filter(|(id, _)| **id != grant.id);
        let first = others.map(|(_, entry)| entry).min_by_key(|it| it.create_revision())?.clone();
        drop(entries);
        let waiter = Occupant::from_json(first.value()).ok().filter(|it| !it.has_newer_format())?;
        let holder = Occupant { since: Some(SystemTime::now()), ..waiter };
        let value = holder.to_json_keeping(&UnknownFields::of(first.value(), &[]));
        Some((first, value))
    }

    /// Notes an entry's latest version, or with `None` that it is gone.
    pub(crate) fn saw_entry(&self, name: &LeaseName, id: GrantId, entry: Option<&KeyValue>) {
        let mut entries = self.entries.lock();
        let queue = entries.entry(name.clone()).or_default();
        match entry {
            Some(entry) => queue.insert(id, entry.clone()),
            None => queue.remove(&id),
        };
        if queue.is_empty() {
            entries.remove(name);
        }
    }

    /// Forgets the entries, once the watch has ended.
    pub(crate) fn forget_entries(&self) {
        *self.entries.lock() = HashMap::new();
    }
}

fn delete_if_held(key: &str, id: GrantId) -> Txn {
    Txn::new().when(record::is_grant(key, id)).and_then([TxnOp::delete(key, None)])
}
