//! A heartbeat: a keep-alive for each etcd lease, then a quorum read of the keys.
//!
//! A keep-alive alone proves too little. It says nothing of a key that was deleted or replaced,
//! and a deposed leader confirms it without asking the others. It counts only if a quorum read
//! afterwards finds the key on that etcd lease, in this session's Raft term. A key that is still on
//! an earlier session, or on that of the entry to which it was handed over, is moved.

use std::collections::HashMap;
use std::sync::Arc;

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp, TxnResponse};
use futures_util::{StreamExt, TryStreamExt, stream};
use lease_core::backend::{Grant, Occupant, Renewal, UnknownFields};
use lease_core::{GrantId, Moment, Result};

use crate::connection::Connection;
use crate::pool::Placement;
use crate::record::{self, Keys};
use crate::response::{found, revision};
use crate::session::{Session, Sessions};

/// etcd's default limit on the operations of a transaction.
const MAX_OPERATIONS: usize = 128;

/// How many such transactions a heartbeat has at the server at once.
const PIPELINE: usize = 8;

/// How often a heartbeat starts over because the term or a key changed under it.
const MAX_ROUNDS: usize = 3;

/// A grant, its key, and the etcd lease that the key belongs on.
#[derive(Clone, Copy)]
struct HeldKey<'a> {
    grant: &'a Grant,
    key: &'a str,
    placement: Placement,
}

/// What a read without values shows of a key.
struct Scanned {
    lease: i64,
    modified: i64,
}

impl Scanned {
    /// Says whether the key is in its place, and was last written by the grant's claim or by its move.
    /// Any other write, such as an eviction, calls for its value.
    fn is_untouched(&self, held: &HeldKey, moves: &HashMap<GrantId, i64>) -> bool {
        let is_as_claimed = record::token(self.modified) == held.grant.token;
        let is_as_moved = moves.get(&held.grant.id) == Some(&self.modified);
        self.lease == held.placement.lease && (is_as_claimed || is_as_moved)
    }
}

/// Renews a block's grants.
#[derive(Clone)]
pub(crate) struct Heartbeats {
    connection: Arc<Connection>,
    sessions: Arc<Sessions>,
    keys: Keys,
}

impl Heartbeats {
    pub(crate) fn new(connection: Arc<Connection>, sessions: Arc<Sessions>, keys: Keys) -> Self {
        Self { connection, sessions, keys }
    }

    /// Sends one heartbeat, and returns what became of each grant.
    pub(crate) async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        let keys: Vec<_> = grants.iter().map(|it| self.keys.lease(it.name.as_str())).collect();
        for _ in 0..MAX_ROUNDS {
            let session = if self.sessions.keys_expire() {
                Some(self.sessions.renewed(sent_at).await?)
            } else {
                None
            };
            let Some(held_keys) = self.place_keys(grants, &keys, session.as_ref(), sent_at).await?
            else {
                continue;
            };
            let Some(mut losses) = self.confirm(&held_keys, session.as_ref()).await? else {
                continue;
            };
            let renewal = |held: &HeldKey| match losses.remove(held.key) {
                Some(gone) => {
                    self.sessions.remove_grant(held.grant.id);
                    gone
                }
                None => Renewal::Renewed { counted_from: held.placement.counted_from },
            };
            return Ok(held_keys.iter().map(renewal).collect());
        }
        Err(self.connection.changed_mid_request())
    }

    /// Gives each key its etcd lease in `session`, or none if there is no session. `None` asks for
    /// another round.
    async fn place_keys<'a>(
        &self,
        grants: &'a [Grant],
        keys: &'a [String],
        session: Option<&Session>,
        sent_at: Moment,
    ) -> Result<Option<Vec<HeldKey<'a>>>> {
        let mut held_keys = Vec::with_capacity(grants.len());
        for (grant, key) in grants.iter().zip(keys) {
            let placement = match session {
                Some(session) => self.sessions.place(session, grant.id).await?,
                None => Some(Placement { lease: 0, counted_from: sent_at }),
            };
            let Some(placement) = placement else { return Ok(None) };
            held_keys.push(HeldKey { grant, key, placement });
        }
        Ok(Some(held_keys))
    }

    /// Returns the keys that no longer hold their grants. All the others are in their places. `None`
    /// asks for another round.
    async fn confirm<'a>(
        &self,
        held_keys: &[HeldKey<'a>],
        session: Option<&Session>,
    ) -> Result<Option<HashMap<&'a str, Renewal>>> {
        let mut unconfirmed = held_keys.to_vec();
        if let Some(session) = session.filter(|_| held_keys.len() > MAX_OPERATIONS) {
            let Some(found) = self.scan(held_keys, session).await? else { return Ok(None) };
            let moves = self.sessions.moves();
            unconfirmed.retain(|held| {
                let scanned = found.get(held.key.as_bytes());
                !scanned.is_some_and(|scanned| scanned.is_untouched(held, &moves))
            });
        }
        let chunks: Vec<_> =
            unconfirmed.chunks(MAX_OPERATIONS).map(|it| self.inspect(it, session)).collect();
        let answers: Vec<_> = stream::iter(chunks).buffer_unordered(PIPELINE).try_collect().await?;
        let mut losses = HashMap::new();
        for answer in answers {
            let Some(lost) = answer else { return Ok(None) };
            losses.extend(lost);
        }
        Ok(Some(losses))
    }

    /// Reads the range of the keys, without values. `None` asks for another round.
    async fn scan(
        &self,
        held_keys: &[HeldKey<'_>],
        session: &Session,
    ) -> Result<Option<HashMap<Vec<u8>, Scanned>>> {
        let keys = || held_keys.iter().map(|held| held.key);
        let first = keys().min().unwrap_or_default();
        let last = keys().max().unwrap_or_default();
        let range = GetOptions::new().with_range(format!("{last}\0")).with_keys_only();
        let mut response = self.connection.get(first.to_owned(), range).await?;
        let by_key = |stored: KeyValue| {
            let scanned = Scanned { lease: stored.lease(), modified: stored.mod_revision() };
            (stored.into_key_value().0, scanned)
        };
        let is_same_term = self.sessions.check_term(session, response.header());
        Ok(is_same_term.then(|| response.take_kvs().into_iter().map(by_key).collect()))
    }

    /// Does [`confirm`](Self::confirm) by reading each value, for as many keys as fit one transaction.
    async fn inspect<'a>(
        &self,
        held_keys: &[HeldKey<'a>],
        session: Option<&Session>,
    ) -> Result<Option<Vec<(&'a str, Renewal)>>> {
        let reads: Vec<_> = held_keys.iter().map(|held| TxnOp::get(held.key, None)).collect();
        let response = self.connection.txn(Txn::new().and_then(reads)).await?;
        if session.is_some_and(|session| !self.sessions.check_term(session, response.header())) {
            return Ok(None);
        }
        let mut losses = Vec::new();
        let mut unchanged = Vec::new();
        let mut moves = Vec::new();
        let mut moved_grants = Vec::new();
        let mut found = found(&response);
        for &HeldKey { grant, key, placement: Placement { lease, .. } } in held_keys {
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
                    moved_grants.push(grant.id);
                    moves.push(TxnOp::put(key, value, Some(PutOptions::new().with_lease(lease))));
                }
                Some((_, ours)) if ours.grant == grant.id => {}
                other => {
                    let successor = other.map(|(_, occupant)| occupant.owner);
                    losses.push((key, Renewal::Gone { successor }));
                }
            }
        }
        if moves.is_empty() {
            return Ok(Some(losses));
        }
        // The new etcd lease was kept alive after every keep-alive that counted on the old one, and its
        // TTL is no shorter. So a move never brings an expiry forward.
        let txn = Txn::new().when(unchanged).and_then(moves);
        let moved = self.connection.txn_on_session(txn).await?;
        let Some(moved) = moved.filter(TxnResponse::succeeded) else { return Ok(None) };
        let revision = revision(moved.header())?;
        self.sessions.moves().extend(moved_grants.into_iter().map(|id| (id, revision)));
        Ok(Some(losses))
    }
}
