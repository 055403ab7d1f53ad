//! A heartbeat: one keep-alive, then a quorum read of the keys.
//!
//! The keep-alive alone proves too little. It says nothing of a key that was deleted or replaced,
//! and a deposed leader confirms it without asking the others. It counts only if a quorum read
//! afterwards finds the key on this session, in this session's Raft term. A key that is still on an
//! earlier session is moved over.

use std::collections::{HashMap, HashSet};

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp, TxnResponse};
use futures_util::{StreamExt, TryStreamExt, stream};
use lease_core::backend::{Grant, Occupant, Renewal, UnknownFields};
use lease_core::{Moment, Result};

use crate::record;
use crate::session::{Session, revision};
use crate::store::{EtcdStore, found};

/// etcd's default limit on the operations of a transaction.
const MAX_OPERATIONS: usize = 128;

/// How many such transactions a heartbeat has at the server at once.
const PIPELINE: usize = 8;

/// How often a heartbeat starts over because the term or a key changed under it.
const MAX_ROUNDS: usize = 3;

/// A grant, and its key.
type Entry<'a> = (&'a Grant, &'a str);

struct Revisions {
    created: i64,
    modified: i64,
}

impl Revisions {
    /// Whether the key was last written by the grant's claim, or by one of this client's `moves`
    /// with no deletion before it. Any other write, such as an eviction, calls for its value.
    fn is_untouched(&self, grant: &Grant, moves: &HashSet<i64>) -> bool {
        record::token(self.modified) == grant.token
            || (moves.contains(&self.modified) && record::token(self.created) <= grant.token)
    }
}

impl EtcdStore {
    pub(crate) async fn heartbeat(
        &self,
        grants: &[Grant],
        sent_at: Moment,
    ) -> Result<Vec<Renewal>> {
        let keys: Vec<_> = grants.iter().map(|it| self.keys.lease(it.name.as_str())).collect();
        let entries: Vec<_> = grants.iter().zip(keys.iter().map(String::as_str)).collect();
        for _ in 0..MAX_ROUNDS {
            let session = match self.timeouts.heartbeat_timeout().finite() {
                Some(_) => Some(self.renewed_session(sent_at).await?),
                None => None,
            };
            let Some(mut losses) = self.confirm(&entries, session.as_ref()).await? else {
                continue;
            };
            let counted_from = session.map_or(sent_at, |session| session.counted_from);
            let renewal =
                |key: &String| losses.remove(&**key).unwrap_or(Renewal::Renewed { counted_from });
            return Ok(keys.iter().map(renewal).collect());
        }
        Err(self.unsettled())
    }

    /// The keys that no longer hold their grants. All the others hang on `session`. `None` asks for
    /// another round.
    async fn confirm<'a>(
        &self,
        entries: &[Entry<'a>],
        session: Option<&Session>,
    ) -> Result<Option<HashMap<&'a str, Renewal>>> {
        let mut doubtful = entries.to_vec();
        if let Some(session) = session.filter(|_| entries.len() > MAX_OPERATIONS) {
            let Some(found) = self.scan(entries, session).await? else { return Ok(None) };
            let moves = self.moves.lock();
            doubtful.retain(|(grant, key)| {
                !found.get(key.as_bytes()).is_some_and(|key| key.is_untouched(grant, &moves))
            });
        }
        let chunks: Vec<_> =
            doubtful.chunks(MAX_OPERATIONS).map(|it| self.inspect(it, session)).collect();
        let losses: Vec<_> = stream::iter(chunks).buffer_unordered(PIPELINE).try_collect().await?;
        Ok(losses
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .map(|it| it.into_iter().flatten().collect()))
    }

    /// The revisions of each key on `session`, from one read without values.
    async fn scan(
        &self,
        entries: &[Entry<'_>],
        session: &Session,
    ) -> Result<Option<HashMap<Vec<u8>, Revisions>>> {
        let keys = || entries.iter().map(|(_, key)| *key);
        let (first, last) = (keys().min().unwrap_or_default(), keys().max().unwrap_or_default());
        let range = GetOptions::new().with_range(format!("{last}\0")).with_keys_only();
        let mut response = self.get(first.to_owned(), range).await?;
        let ours = response.take_kvs().into_iter().filter(|stored| stored.lease() == session.id);
        let with_revisions = |stored: KeyValue| {
            let revisions =
                Revisions { created: stored.create_revision(), modified: stored.mod_revision() };
            (stored.into_key_value().0, revisions)
        };
        let is_same_term = self.is_same_term(session, response.header());
        Ok(is_same_term.then(|| ours.map(with_revisions).collect()))
    }

    /// [`confirm`](Self::confirm) by reading each value, for as many keys as fit one transaction.
    async fn inspect<'a>(
        &self,
        entries: &[Entry<'a>],
        session: Option<&Session>,
    ) -> Result<Option<Vec<(&'a str, Renewal)>>> {
        let reads: Vec<_> = entries.iter().map(|(_, key)| TxnOp::get(*key, None)).collect();
        let response = self.txn(Txn::new().and_then(reads)).await?;
        if session.is_some_and(|session| !self.is_same_term(session, response.header())) {
            return Ok(None);
        }
        let lease = session.map_or(0, |session| session.id);
        let (mut losses, mut unchanged, mut moves) = (Vec::new(), Vec::new(), Vec::new());
        let mut found = found(&response);
        for &(grant, key) in entries {
            let stored = found.next().flatten();
            let occupant = stored.as_ref().and_then(|it| Occupant::from_json(it.value()).ok());
            match stored.zip(occupant) {
                Some((stored, ours)) if ours.grant == grant.id && stored.lease() != lease => {
                    let unknown = UnknownFields::of(stored.value(), &[]);
                    let value =
                        Occupant { token: Some(grant.token), ..ours }.to_json_keeping(&unknown);
                    unchanged.push(Compare::mod_revision(
                        key,
                        CompareOp::Equal,
                        stored.mod_revision(),
                    ));
                    moves.push(TxnOp::put(key, value, Some(PutOptions::new().with_lease(lease))));
                }
                Some((_, ours)) if ours.grant == grant.id => {}
                other => {
                    losses.push((key, Renewal::Gone { successor: other.map(|it| it.1.owner) }))
                }
            }
        }
        if moves.is_empty() {
            return Ok(Some(losses));
        }
        // The new session was granted after every keep-alive that counted on the old one, so a move
        // never brings an expiry forward.
        let moved = self.txn_on_session(Txn::new().when(unchanged).and_then(moves)).await?;
        let Some(moved) = moved.filter(TxnResponse::succeeded) else { return Ok(None) };
        self.moves.lock().insert(revision(moved.header())?);
        Ok(Some(losses))
    }
}
