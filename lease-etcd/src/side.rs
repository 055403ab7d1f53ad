//! Side records, and grants that outlast the client that wrote them.

use std::sync::Arc;

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp};
use lease_core::backend::{Occupant, SideKey, SideStore};
use lease_core::{FencingToken, GrantId, LeaseName, Result, async_trait};

use crate::connection::Connection;
use crate::queue::oldest_first;
use crate::record::{self, Keys};
use crate::response::{found, revision};
use crate::session::Sessions;

pub(crate) struct SideRecords {
    connection: Arc<Connection>,
    sessions: Arc<Sessions>,
    keys: Keys,
}

impl SideRecords {
    pub(crate) fn new(connection: Arc<Connection>, sessions: Arc<Sessions>, keys: Keys) -> Self {
        Self { connection, sessions, keys }
    }

    /// Deletes a key if the conditions hold, and returns what is left there.
    async fn delete_if(&self, key: &str, conditions: Vec<Compare>) -> Result<Option<KeyValue>> {
        let delete = Txn::new()
            .when(conditions)
            .and_then([TxnOp::delete(key, None)])
            .or_else([TxnOp::get(key, None)]);
        Ok(found(&self.connection.txn(delete).await?).flatten().next())
    }
}

fn decode(stored: &KeyValue) -> Occupant {
    let mut occupant =
        Occupant::from_json(stored.value()).unwrap_or_else(|_| Occupant::of_damaged_record());
    occupant.token.get_or_insert(record::token(stored.mod_revision()));
    occupant
}

#[async_trait]
impl SideStore for SideRecords {
    /// Puts the key on a new etcd lease. That is never kept alive, so no deposed leader can revoke it
    /// early.
    async fn replace_grant(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
    ) -> Result<bool> {
        let own_lease = match successor.timeout.finite() {
            Some(ttl) => {
                Some(PutOptions::new().with_lease(self.connection.grant_lease(ttl).await?))
            }
            None => None,
        };
        let key = self.keys.lease(name.as_str());
        let put = TxnOp::put(&*key, successor.to_json(), own_lease);
        let replace = Txn::new().when(record::is_grant(&key, id)).and_then([put]);
        let was_there = self.connection.txn(replace).await?.succeeded();
        self.sessions.remove_grant(id);
        Ok(was_there)
    }

    async fn first_waiters(&self, name: &LeaseName, most: usize) -> Result<Vec<GrantId>> {
        let first = oldest_first().with_keys_only().with_limit(most as i64);
        let response = self.connection.get(self.keys.queue(name), first).await?;
        let entries = response.kvs().iter().filter_map(|entry| self.keys.parse_entry(entry.key()));
        Ok(entries.map(|(_, id)| id).collect())
    }

    async fn read(&self, key: &SideKey) -> Result<Option<Occupant>> {
        let response = self.connection.get(self.keys.side(key), GetOptions::new()).await?;
        Ok(response.kvs().first().map(decode))
    }

    async fn write(
        &self,
        key: &SideKey,
        expected: Option<GrantId>,
        occupant: &Occupant,
    ) -> Result<Option<FencingToken>> {
        let key = self.keys.side(key);
        let conditions = match expected {
            Some(id) => record::is_grant(&key, id).to_vec(),
            None => vec![Compare::create_revision(&*key, CompareOp::Equal, 0)],
        };
        let put = TxnOp::put(key, occupant.to_json(), None);
        let response = self.connection.txn(Txn::new().when(conditions).and_then([put])).await?;
        let token = occupant.token.unwrap_or(record::token(revision(response.header())?));
        Ok(response.succeeded().then_some(token))
    }

    async fn remove(&self, key: &SideKey, expected: Option<GrantId>) -> Result<bool> {
        let key = self.keys.side(key);
        let conditions = expected.map(|id| record::is_grant(&key, id).to_vec()).unwrap_or_default();
        match self.delete_if(&key, conditions).await? {
            // It was damaged or edited by hand, so only its revision can name it.
            Some(left) if Some(decode(&left).grant) == expected => {
                let unchanged = Compare::mod_revision(&*key, CompareOp::Equal, left.mod_revision());
                Ok(self.delete_if(&key, vec![unchanged]).await?.is_none())
            }
            left => Ok(left.is_none()),
        }
    }

    async fn list(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        let keys_only = GetOptions::new().with_prefix().with_keys_only();
        let response = self.connection.get(self.keys.side_records(name), keys_only).await?;
        Ok(response.kvs().iter().filter_map(|stored| self.keys.parse_side(stored.key())).collect())
    }

    async fn count(&self, name: &LeaseName, _enough: usize) -> Result<usize> {
        let count_only = GetOptions::new().with_prefix().with_count_only();
        let response = self.connection.get(self.keys.side_records(Some(name)), count_only).await?;
        Ok(response.count().try_into().unwrap_or(usize::MAX))
    }
}
