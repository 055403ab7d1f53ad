//! The lease protocol over compare-and-swap.
//!
//! A holder's heartbeat is a swap, and its deadline counts from before that swap was sent. A
//! contender takes an occupied record only by swapping a revision that it has itself seen unchanged
//! for the holder's whole timeout. It first saw that revision after it was written, so the timeout
//! has passed on its clock since the holder's last heartbeat; and if there has been another, the
//! swap fails. No timestamp in the record takes part in that.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use parking_lot::Mutex;

use super::changes::Changes;
use super::observed::{Observed, ObservedRecords};
use super::store::RecordStore;
use super::versioned::Versioned;
use crate::backend::claim::{Claim, Claimed, Renewal};
use crate::backend::format::Occupant;
use crate::backend::hints::Hints;
use crate::backend::revocation::Revocation;
use crate::backend::store::{LeaseStore, Pace};
use crate::types::clock::{Clock, Moment};
use crate::types::endpoint::EndpointHealth;
use crate::types::error::{Error, Result};
use crate::types::grant::{FencingToken, Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::names::{LeaseName, OwnerName};

/// How often one call reads and swaps again after a conflict.
const MAX_ROUNDS: usize = 16;

/// How long after a record was seen free a claim goes straight to its swap.
const FRESH: Duration = Duration::from_secs(10);

/// The wait after a lost record, unless the engine knows of a holder to wait for.
const MOMENTARY: Duration = Duration::from_millis(1);

/// The [`LeaseStore`] of a [`RecordStore`].
pub struct CompareAndSwap<S: RecordStore> {
    store: S,
    clock: Clock,
    observed: Arc<Mutex<ObservedRecords<S::Version>>>,
    /// Claims with a swap unanswered, and the revision that each expects.
    in_doubt: Mutex<HashMap<GrantId, Option<u64>>>,
}

enum Rewrite {
    Written {
        is_visible: bool,
    },
    /// With the owner who has the record instead.
    Gone(Option<OwnerName>),
}

/// Returns the record's occupant, with the token filled in.
fn occupant<V>(record: &Versioned<V>) -> Option<Occupant> {
    let token = |occupant: &Occupant| occupant.token.or(Some(FencingToken::new(record.revision)));
    record.occupant.as_ref().map(|occupant| Occupant { token: token(occupant), ..occupant.clone() })
}

fn token_of<V>(record: &Versioned<V>, id: GrantId) -> Option<FencingToken> {
    occupant(record).filter(|occupant| occupant.grant == id)?.token
}

impl<S: RecordStore> CompareAndSwap<S> {
    /// Runs the protocol on `store`.
    pub fn new(store: S) -> Self {
        let observed = Arc::new(Mutex::new(ObservedRecords::default()));
        Self { clock: store.clock(), store, observed, in_doubt: Mutex::default() }
    }

    async fn read(&self, name: &LeaseName) -> Result<Option<Observed<S::Version>>> {
        let asked = self.clock.now();
        let record = self.store.get(name).await?;
        let now = self.clock.now();
        let mut observed = self.observed.lock();
        observed.check_for_loss(name, record.as_ref(), asked, now);
        if record.is_none() {
            observed.forget(name);
        }
        Ok(record.map(|record| observed.saw(name, record, now)))
    }

    async fn read_all(
        &self,
        prefix: &str,
        asked: Moment,
    ) -> Result<Vec<(LeaseName, Observed<S::Version>)>> {
        let records = self.store.list(prefix).await?;
        let now = self.clock.now();
        let mut observed = self.observed.lock();
        let names: HashSet<_> = records.iter().map(|(name, _)| name.clone()).collect();
        observed
            .prune(asked, now, |name| name.as_str().starts_with(prefix) && !names.contains(name));
        let observe = |(name, record): (LeaseName, Versioned<S::Version>)| {
            observed.check_for_loss(&name, Some(&record), asked, now);
            // A listing takes time, in which a later version may have been seen.
            let is_later =
                |it: &Observed<_>| it.since >= asked && it.record.revision > record.revision;
            let later = observed.last(&name).filter(is_later);
            let seen = later.unwrap_or_else(|| observed.saw(&name, record, now));
            (name, seen)
        };
        Ok(records.into_iter().map(observe).collect())
    }

    async fn write(
        &self,
        name: &LeaseName,
        expected: Option<&Versioned<S::Version>>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Versioned<S::Version>>> {
        let written = self.store.swap(name, expected, occupant).await?;
        Ok(written.map(|record| self.observed.lock().saw(name, record, self.clock.now()).record))
    }

    fn holder(
        &self,
        name: &LeaseName,
        seen: &Observed<S::Version>,
        asked: Moment,
    ) -> Option<Holder> {
        seen.holder(name, asked, self.clock.now(), SystemTime::now())
    }

    async fn read_and_swap(&self, claim: &Claim) -> Result<Claimed> {
        let name = &claim.name;
        let granted = |token| Claimed::Granted { token, counted_from: claim.sent_at };
        let mut known =
            self.observed.lock().last(name).filter(|seen| {
                seen.record.occupant.is_none() && claim.sent_at - seen.since < FRESH
            });
        for _ in 0..MAX_ROUNDS {
            let asked = self.clock.now();
            // Each round judges afresh: after a conflict, a record that was free may not be.
            let seen = match known.take() {
                Some(seen) => Some(seen),
                None => self.read(name).await?,
            };
            if let Some(seen) = &seen {
                // A client that repeats requests can make our own swap look like a conflict.
                if let Some(token) = token_of(&seen.record, claim.id) {
                    return Ok(granted(token));
                }
                let holder = self.holder(name, seen, asked);
                if let Some(holder) = holder.filter(|holder| Some(holder.grant) != claim.replaces) {
                    return Ok(Claimed::Taken(Box::new(holder)));
                }
            }
            // A write would cover the loss up for the other waiters.
            if seen.is_none() && self.data_loss(name).is_some_and(|at| at >= claim.sent_at) {
                let detail = format!("{} has lost the record of {name:?}", self.describe());
                return Err(Error::NotYet { detail: detail.into(), ready_in: MOMENTARY });
            }
            let mut ours = Occupant::new(claim);
            ours.last_heartbeat = ours.since;
            let expected = seen.as_ref().map(|seen| &seen.record);
            self.in_doubt.lock().insert(claim.id, expected.map(|record| record.revision));
            if let Some(record) = self.write(name, expected, Some(&ours)).await? {
                return Ok(granted(FencingToken::new(record.revision)));
            }
        }
        Err(self.contended(name))
    }

    /// Replaces the occupant, for as long as it is `grant`.
    async fn rewrite(
        &self,
        grant: &Grant,
        change: impl Fn(&Occupant) -> Option<Occupant>,
    ) -> Result<Rewrite> {
        let ours =
            |record: &Versioned<S::Version>| occupant(record).filter(|it| it.grant == grant.id);
        let known = self.observed.lock().last(&grant.name).map(|seen| seen.record);
        let mut known = known.filter(|record| ours(record).is_some());
        for _ in 0..MAX_ROUNDS {
            // A conflict may be with our own write whose answer was lost, so read and look.
            let record = match known.take() {
                Some(record) => Some(record),
                None => self.read(&grant.name).await?.map(|seen| seen.record),
            };
            let Some(before) = record.as_ref().and_then(ours) else {
                return Ok(Rewrite::Gone(record.and_then(|record| Some(record.occupant?.owner))));
            };
            let after = change(&before);
            if let Some(written) = self.write(&grant.name, record.as_ref(), after.as_ref()).await? {
                let is_visible =
                    written.occupant.is_some_and(|it| self.store.is_visible(&before, &it));
                return Ok(Rewrite::Written { is_visible });
            }
        }
        Err(self.contended(&grant.name))
    }

    async fn renew_one(&self, grant: &Grant, sent_at: Moment) -> Result<Renewal> {
        let beat = |old: &Occupant| {
            // Somebody may have touched the record since the claim, so its revision is not the token.
            let token = Some(grant.token);
            let last_heartbeat = Some(SystemTime::now());
            Some(Occupant { token, last_heartbeat, ..old.clone() })
        };
        Ok(match self.rewrite(grant, beat).await? {
            Rewrite::Written { is_visible: true } => Renewal::Renewed { counted_from: sent_at },
            // The grant stands, with the deadline that it had.
            Rewrite::Written { .. } => Renewal::Renewed { counted_from: Moment::from_nanos(0) },
            Rewrite::Gone(successor) => Renewal::Gone { successor },
        })
    }

    fn contended(&self, name: &LeaseName) -> Error {
        let store = self.store.describe();
        Error::Unavailable(format!("the record of {name:?} in {store} keeps changing").into())
    }
}

#[async_trait]
impl<S: RecordStore> LeaseStore for CompareAndSwap<S> {
    fn describe(&self) -> String {
        self.store.describe()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let result = self.read_and_swap(claim).await;
        // Otherwise the engine abandons the claim, which needs the entry.
        if !result.as_ref().is_err_and(Error::is_in_doubt) {
            self.in_doubt.lock().remove(&claim.id);
        }
        result
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        try_join_all(grants.iter().map(|grant| self.renew_one(grant, sent_at))).await
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        Ok(matches!(self.rewrite(grant, |_| None).await?, Rewrite::Written { .. }))
    }

    async fn revoke(&self, Revocation { grant, placeholder }: &Revocation) -> Result<bool> {
        let rewrite = self.rewrite(grant, |_| Some(placeholder.clone())).await?;
        Ok(matches!(rewrite, Rewrite::Written { .. }))
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        let Some(expected) = self.in_doubt.lock().get(&id).copied() else { return Ok(()) };
        for _ in 0..MAX_ROUNDS {
            let record = self.read(name).await?.map(|seen| seen.record);
            let present = record.as_ref().and_then(occupant);
            let has_landed = present.as_ref().is_some_and(|occupant| occupant.grant == id);
            let has_moved_on = record.as_ref().map(|record| record.revision) > expected
                || present.as_ref().is_some_and(Occupant::has_newer_format);
            // Otherwise the swap could still succeed. Any write takes away the version it expects.
            let keep = present.filter(|_| !has_landed);
            if (has_moved_on && !has_landed)
                || self.write(name, record.as_ref(), keep.as_ref()).await?.is_some()
            {
                self.in_doubt.lock().remove(&id);
                return Ok(());
            }
        }
        Err(self.contended(name))
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let asked = self.clock.now();
        match self.read(name).await? {
            Some(seen) => Ok(self.holder(name, &seen, asked)),
            None => self.verify_location().await.map(|()| None),
        }
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let asked = self.clock.now();
        let records = self.read_all(prefix, asked).await?;
        if records.is_empty() {
            self.verify_location().await?;
        }
        Ok(records.iter().filter_map(|(name, seen)| self.holder(name, seen, asked)).collect())
    }

    async fn sweep(&self, prefix: &str) -> Result<()> {
        let asked = self.clock.now();
        let mut dead = self.read_all(prefix, asked).await?;
        dead.retain(|(name, seen)| self.holder(name, seen, asked).is_none());
        // Other sweepers have the same list, and each should start somewhere else.
        fastrand::shuffle(&mut dead);
        for (name, seen) in dead {
            self.store.delete(&name, &seen.record).await?;
            self.observed.lock().forget(&name);
        }
        Ok(())
    }

    async fn watch(&self, hints: &Hints) -> Result<()> {
        let observed = Arc::clone(&self.observed);
        self.store.watch(Changes { hints: hints.clone(), observed, clock: self.clock }).await
    }

    async fn audit(&self) -> Result<()> {
        self.store.audit().await
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        self.store.check_endpoints(limit).await
    }

    async fn verify_location(&self) -> Result<()> {
        self.store.verify_location().await
    }

    fn heartbeat_interval(&self, name: &LeaseName) -> Option<Duration> {
        let seen = self.observed.lock().last(name)?;
        self.store.heartbeat_interval(&seen.record)
    }

    fn data_loss(&self, name: &LeaseName) -> Option<Moment> {
        self.observed.lock().lost_at(name)
    }

    fn unanswered(&self, waited: Duration) {
        self.store.unanswered(waited);
    }

    fn clock(&self) -> Clock {
        self.clock
    }

    fn pace(&self) -> Pace {
        self.store.pace()
    }
}
