//! A heartbeat: one keep-alive, then a quorum read of the keys.
//!
//! The keep-alive alone proves too little. It says nothing of a key that was deleted or replaced,
//! and a deposed leader confirms it without asking the others. It counts only if a quorum read
//! afterwards finds the key on this session, in the Raft term that was current before it was sent.

use std::collections::HashSet;

use etcd_client::{GetOptions, KeyValue, Txn, TxnOp};
use lease_core::backend::{Grant, Renewal};
use lease_core::{Moment, Result};

use crate::record;
use crate::store::{EtcdStore, found};

/// etcd's default limit on the operations of a transaction.
const MAX_OPERATIONS: usize = 128;

/// The etcd lease that the key of an infinite grant hangs on.
const NO_LEASE: i64 = 0;

impl EtcdStore {
    pub(crate) async fn heartbeat(
        &self,
        grants: &[Grant],
        sent_at: Moment,
    ) -> Result<Vec<Renewal>> {
        if self.timeouts.heartbeat_timeout().finite().is_none() {
            return Ok(self.confirm(grants, Some(NO_LEASE), sent_at).await?.0);
        }
        for _ in 0..2 {
            let session = self.keep_alive(sent_at).await?;
            let (renewals, term) = self.confirm(grants, session.map(|it| it.id), sent_at).await?;
            if session.is_none_or(|session| session.term == term) {
                return Ok(renewals);
            }
        }
        Err(self.unsettled())
    }

    /// Which grants are still there and hang on `lease`, and the term of the last read.
    async fn confirm(
        &self,
        grants: &[Grant],
        lease: Option<i64>,
        sent_at: Moment,
    ) -> Result<(Vec<Renewal>, u64)> {
        let keys: Vec<_> =
            grants.iter().map(|grant| self.keys.lease(grant.name.as_str())).collect();
        let (intact, mut term) = match lease {
            Some(lease) if lease != NO_LEASE && grants.len() > MAX_OPERATIONS => {
                self.scan(&keys, lease).await?
            }
            _ => Default::default(),
        };
        let is_intact = |index: &usize| {
            intact.contains(&(keys[*index].clone().into(), grants[*index].token.get()))
        };
        let doubtful: Vec<_> = (0..grants.len()).filter(|index| !is_intact(index)).collect();

        let mut renewals = vec![Renewal::Renewed { counted_from: sent_at }; grants.len()];
        for indices in doubtful.chunks(MAX_OPERATIONS) {
            let reads: Vec<_> =
                indices.iter().map(|index| TxnOp::get(&*keys[*index], None)).collect();
            let response = self.txn(Txn::new().and_then(reads)).await?;
            term = self.note_term(response.header());
            let mut found = found(&response);
            for &index in indices {
                if let Some(gone) = loss(&grants[index], found.next().flatten(), lease) {
                    renewals[index] = gone;
                }
            }
        }
        Ok((renewals, term))
    }

    /// Each key among `keys` that hangs on `lease`, with its token, from one read without values.
    async fn scan(&self, keys: &[String], lease: i64) -> Result<(HashSet<(Vec<u8>, u64)>, u64)> {
        let (Some(first), Some(last)) = (keys.iter().min(), keys.iter().max()) else {
            return Ok(Default::default());
        };
        let range = GetOptions::new().with_range(format!("{last}\0")).with_keys_only();
        let mut response = self.get(first.clone(), range).await?;
        let ours = response.take_kvs().into_iter().filter(|stored| stored.lease() == lease);
        let with_token = |stored: KeyValue| {
            let token = record::token(stored.mod_revision()).get();
            (stored.into_key_value().0, token)
        };
        Ok((ours.map(with_token).collect(), self.note_term(response.header())))
    }
}

fn loss(grant: &Grant, stored: Option<KeyValue>, lease: Option<i64>) -> Option<Renewal> {
    let Some(stored) = stored else { return Some(Renewal::Gone { successor: None }) };
    let holder = record::decode(&grant.name, &stored).ok();
    match holder.filter(|holder| holder.grant != grant.id || Some(stored.lease()) == lease) {
        Some(holder) if holder.grant == grant.id => None,
        other => Some(Renewal::Gone { successor: other.map(|holder| holder.owner) }),
    }
}
