//! Claims and releases. Each is one statement, and so is a batch of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lease_core::backend::{Applied, Batch, Claim, Claimed, Grant, Occupant, Queued};
use lease_core::{Error, FencingToken, GrantId, LeaseName, Result};
use serde::Deserialize;
use tokio_postgres::types::{Json, Type};
use uuid::Uuid;

use crate::client::Parameter;
use crate::database::{Database, LOCKED_RETRY};
use crate::record::{Record, Records, bytes, to_uuid};
use crate::waiters::Waiters;

const CLAIM: &str = "SELECT {schema}leasehold_claim($1, $2, $3, $4, $5, $6, $7, false)";
const RELEASE: &str = "SELECT {schema}leasehold_release($1, $2)";
const LEAVE: &str = "SELECT {schema}leasehold_leave($1, $2, $3)";
const REPLACE: &str = "SELECT {schema}leasehold_replace($1, $2, $3, $4, $5)";

const APPLY: &str =
    "CALL {schema}leasehold_commit({schema}leasehold_apply($1, $2, $3, $4, $5, $6, $7))";

/// What has come of a claim, or of a release in a batch.
#[derive(Deserialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
enum Answer {
    Granted {
        token: u64,
        #[serde(rename = "epoch")]
        store_id: String,
    },
    Taken {
        lease: Record,
    },
    /// Only a transaction of an earlier holder is in the way.
    Fenced {
        lease: Record,
    },
    Queued {
        lease: Record,
        ahead: Option<String>,
        ahead_ms: Option<u64>,
    },
    Abandoned,
    Released {
        was_there: bool,
    },
}

/// Whether a claim that is given up has had its answer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LastClaim {
    Answered,
    /// It may still arrive, and must then fail.
    Unanswered,
}

/// How long the successor of a grant lasts without a heartbeat.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SuccessorTtl {
    Own,
    /// If the grant was handed over and has had no heartbeat, the successor keeps its shorter TTL.
    StaysProvisional,
}

/// A claim or a release, as the statements take it.
struct Item<'a> {
    name: &'a [u8],
    id: Uuid,
    occupant: Option<Vec<u8>>,
    replaces: Option<Uuid>,
    /// The revision that the replaced grant must have, if it is replaced for having expired.
    revision: Option<i64>,
    entry_ms: Option<i64>,
}

impl<'a> Item<'a> {
    fn new(name: &'a LeaseName, id: GrantId) -> Self {
        let name = bytes(name);
        Self {
            name,
            id: to_uuid(id),
            occupant: None,
            replaces: None,
            revision: None,
            entry_ms: None,
        }
    }
}

/// Makes and ends a block's grants.
pub(crate) struct Claims {
    database: Arc<Database>,
    records: Arc<Records>,
    waiters: Arc<Waiters>,
}

impl Claims {
    pub(crate) fn new(
        database: Arc<Database>,
        records: Arc<Records>,
        waiters: Arc<Waiters>,
    ) -> Self {
        Self { database, records, waiters }
    }

    pub(crate) async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        if let Some(handed_over) = self.waiters.accept(claim) {
            return Ok(handed_over);
        }
        let item = self.item(claim);
        let values: [Parameter; _] = [
            (&item.name, Type::BYTEA),
            (&item.id, Type::UUID),
            (&item.occupant, Type::BYTEA),
            (&self.database.token_offset, Type::INT8),
            (&item.replaces, Type::UUID),
            (&item.revision, Type::INT8),
            (&item.entry_ms, Type::INT8),
        ];
        let Json(answer) = self.database.call(CLAIM, &values).await?;
        self.read_answer(claim, answer).await
    }

    pub(crate) async fn release(&self, grant: &Grant) -> Result<bool> {
        let values: [Parameter; _] =
            [(&bytes(&grant.name), Type::BYTEA), (&to_uuid(grant.id), Type::UUID)];
        self.database.call(RELEASE, &values).await
    }

    pub(crate) async fn apply(&self, batch: &Batch<'_>) -> Result<Applied> {
        let claims = batch.claims.iter().map(|claim| self.item(claim));
        let releases = batch.releases.iter().map(|grant| Item::new(&grant.name, grant.id));
        let mut items: Vec<_> = claims.chain(releases).collect();
        // Every statement locks its rows in this order.
        items.sort_unstable_by_key(|item| item.name);
        let names = each(&items, |item| item.name);
        let values: [Parameter; _] = [
            (&names, Type::BYTEA_ARRAY),
            (&each(&items, |item| item.id), Type::UUID_ARRAY),
            (&each(&items, |item| item.occupant.as_deref()), Type::BYTEA_ARRAY),
            (&self.database.token_offset, Type::INT8),
            (&each(&items, |item| item.replaces), Type::UUID_ARRAY),
            (&each(&items, |item| item.revision), Type::INT8_ARRAY),
            (&each(&items, |item| item.entry_ms), Type::INT8_ARRAY),
        ];
        let Json::<Vec<Answer>>(answers) = self.database.call(APPLY, &values).await?;

        let mut answers: HashMap<_, _> = names.into_iter().zip(answers).collect();
        let mut answer_for =
            |name| answers.remove(bytes(name)).ok_or_else(|| self.database.unexpected());
        let mut claimed = Vec::with_capacity(batch.claims.len());
        for claim in &batch.claims {
            claimed.push(self.read_answer(claim, answer_for(&claim.name)?).await);
        }
        let released = batch.releases.iter().map(|grant| match answer_for(&grant.name)? {
            Answer::Released { was_there } => Ok(was_there),
            _ => Err(self.database.unexpected()),
        });
        Ok(Applied::new(claimed, released.collect()))
    }

    /// Removes a claim's entry and its grant.
    pub(crate) async fn leave(
        &self,
        name: &LeaseName,
        id: GrantId,
        last_claim: LastClaim,
    ) -> Result<()> {
        self.waiters.left(name, id);
        if self.database.has_sent_a_write() {
            let is_on_its_way = last_claim == LastClaim::Unanswered;
            let values: [Parameter; _] = [
                (&bytes(name), Type::BYTEA),
                (&to_uuid(id), Type::UUID),
                (&is_on_its_way, Type::BOOL),
            ];
            self.database.write(LEAVE, &values).await?;
        }
        Ok(())
    }

    /// Writes `successor` in place of a grant, and says whether that was there.
    pub(crate) async fn replace(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
        ttl: SuccessorTtl,
    ) -> Result<bool> {
        let stays_provisional = ttl == SuccessorTtl::StaysProvisional;
        let values: [Parameter; _] = [
            (&bytes(name), Type::BYTEA),
            (&to_uuid(id), Type::UUID),
            (&to_uuid(successor.grant), Type::UUID),
            (&successor.to_json().into_bytes(), Type::BYTEA),
            (&stays_provisional, Type::BOOL),
        ];
        self.database.call(REPLACE, &values).await
    }

    fn item<'a>(&self, claim: &'a Claim) -> Item<'a> {
        let expired = match claim.replaces {
            Some(_) => None,
            None => self.records.expired(&claim.name, claim.sent_at),
        };
        // The row has a column for that time.
        let occupant = Occupant { since: None, ..Occupant::new(claim) };
        Item {
            occupant: Some(occupant.to_json().into_bytes()),
            replaces: claim.replaces.or(expired.map(|it| it.grant)).map(to_uuid),
            revision: expired.map(|it| it.revision),
            entry_ms: claim.entry_timeout.map(|timeout| timeout.as_millis() as i64),
            ..Item::new(&claim.name, claim.id)
        }
    }

    async fn read_answer(&self, claim: &Claim, answer: Answer) -> Result<Claimed> {
        let name = &claim.name;
        match answer {
            Answer::Granted { token, store_id } => {
                self.records.saw_store_id(&store_id);
                self.records.forget(name);
                self.waiters.left(name, claim.id);
                Ok(Claimed::Granted {
                    token: FencingToken::new(token),
                    counted_from: claim.sent_at,
                })
            }
            Answer::Taken { lease } => {
                match self.records.observe(name, &lease, claim.sent_at, None)? {
                    Some(holder) => Ok(Claimed::Taken(Box::new(holder))),
                    None => Err(not_yet(name, "has only just expired", Duration::ZERO)),
                }
            }
            Answer::Fenced { .. } if claim.entry_timeout.is_none() => Err(fenced(name)),
            Answer::Fenced { lease } => self.queued(claim, &lease, None, Some(LOCKED_RETRY)).await,
            Answer::Queued { lease, ahead, ahead_ms } => {
                let ahead = ahead.and_then(|id| id.parse().ok());
                self.queued(claim, &lease, ahead, ahead_ms.map(Duration::from_millis)).await
            }
            Answer::Abandoned | Answer::Released { .. } => Err(self.database.unexpected()),
        }
    }

    async fn queued(
        &self,
        claim: &Claim,
        lease: &Record,
        ahead: Option<GrantId>,
        retry_in: Option<Duration>,
    ) -> Result<Claimed> {
        let handover = self.waiters.last_handover(&claim.name);
        let holder = match self.records.observe(&claim.name, lease, claim.sent_at, handover) {
            Ok(holder) => holder,
            Err(damage) => {
                // That error promises that nothing is left.
                Box::pin(self.leave(&claim.name, claim.id, LastClaim::Answered)).await?;
                return Err(damage);
            }
        };
        self.waiters.refused(claim, lease.revision);
        let has_just_expired = holder.is_none() && !lease.is_free();
        let retry_in = retry_in.or(has_just_expired.then_some(Duration::ZERO));
        Ok(Queued::new(holder, ahead, claim.sent_at).retrying_in(retry_in).into())
    }
}

fn each<'a, 'b, T>(items: &'a [Item<'b>], field: impl Fn(&'a Item<'b>) -> T) -> Vec<T> {
    items.iter().map(field).collect()
}

/// Returns the error for a lease or a permit that only a fence keeps from being free.
pub(crate) fn fenced(name: &LeaseName) -> Error {
    not_yet(
        name,
        "waits for the end of a transaction that an earlier holder has fenced",
        LOCKED_RETRY,
    )
}

fn not_yet(name: &LeaseName, why: &str, ready_in: Duration) -> Error {
    Error::NotYet { detail: format!("lease {name:?} {why}").into(), ready_in }
}
