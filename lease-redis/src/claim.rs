//! Writing a lease's record, and deleting it.
//!
//! A batch of claims is one script, and Redis runs one script at a time. It writes the record only if that is
//! free, has [expired](crate::expiry) or holds the grant that the claim replaces, and never during
//! the [restart wait](crate::restart_wait). So of two rivals only one succeeds. The id of a claim
//! that was abandoned is stored, so that the claim fails if it still arrives.
//!
//! A release hands nothing over. The grant of a dead waiter would have to end with its entry, and so
//! by the server's wall clock, which must never decide who holds.

use std::borrow::Cow;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use lease_core::backend::{Applied, Batch, Claim, Claimed, Grant, Occupant, Queued};
use lease_core::{Error, FencingToken, GrantId, LeaseName, Moment, Result, Waiter};

use crate::connection::Connection;
use crate::error::in_doubt;
use crate::expiry::{Expiry, ReadTime};
use crate::renew::Heartbeats;
use crate::runner::{Reply, ScriptRunner, has_changed};
use crate::scripts;

/// Makes and ends a block's grants.
pub(crate) struct Claims {
    connection: Arc<Connection>,
    runner: Arc<ScriptRunner>,
    expiry: Arc<Expiry>,
    heartbeats: Arc<Heartbeats>,
}

impl Claims {
    pub(crate) fn new(
        connection: Arc<Connection>,
        runner: Arc<ScriptRunner>,
        expiry: Arc<Expiry>,
        heartbeats: Arc<Heartbeats>,
    ) -> Self {
        Self { connection, runner, expiry, heartbeats }
    }

    /// Takes the lease, or says why not.
    pub(crate) async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let mut applied = self.run_batch(&[claim], &[]).await?;
        applied.claims.pop().ok_or_else(|| self.connection.unexpected())?
    }

    /// Makes many claims and releases.
    pub(crate) async fn apply(&self, batch: &Batch<'_>) -> Result<Applied> {
        let mut applied = match self.run_batch(&batch.claims, &batch.releases).await {
            Ok(applied) => applied,
            // Nothing was written, and the cause concerns only claims, or only some of them.
            Err(Error::Full(_) | Error::Config(_) | Error::Unsafe(_)) => {
                let claims = join_all(batch.claims.iter().map(|claim| self.claim(claim)));
                let releases = join_all(batch.releases.iter().map(|grant| self.release(grant)));
                let (claims, releases) = join(claims, releases).await;
                return Ok(Applied::new(claims, releases));
            }
            Err(error) => return Err(error),
        };
        let undone = applied.releases.iter_mut().zip(&batch.releases);
        let undone = undone.filter(|(found, _)| matches!(found, Ok(false)));
        join_all(undone.map(|(found, grant)| async { *found = self.release(grant).await })).await;
        Ok(applied)
    }

    /// Runs the script of a batch. A release that it answers with `false` is still to do.
    async fn run_batch(&self, claims: &[&Claim], releases: &[&Grant]) -> Result<Applied> {
        let occupants: Vec<_> = claims.iter().map(|claim| Occupant::new(claim)).collect();
        for grant in releases {
            self.heartbeats.remove_grant(grant.id);
        }
        let (reply, checked_at) = self.send_batch(claims, &occupants, releases).await?;
        let [_, wait_from, now, answers @ ..] = &reply[..] else {
            return Err(self.connection.unexpected());
        };
        self.connection.restart_wait.saw_marker(Some(wait_from));
        let now = self.connection.number(now)?;
        let mut answers = answers.iter();
        let read = |(claim, occupant): (&&Claim, _)| {
            self.read_answer(claim, occupant, &mut answers, checked_at, now)
        };
        let claimed = claims.iter().zip(occupants).map(read).collect();
        Ok(Applied::new(claimed, answers.map(|found| Ok(found == b"1")).collect()))
    }

    /// Takes one claim's answer from a reply.
    fn read_answer(
        &self,
        claim: &Claim,
        occupant: Occupant,
        answers: &mut slice::Iter<Vec<u8>>,
        checked_at: Moment,
        server_unix_ms: u64,
    ) -> Result<Claimed> {
        let mut next = || answers.next().ok_or_else(|| self.connection.unexpected());
        let time = ReadTime::new(claim.sent_at, server_unix_ms);
        match &next()?[..] {
            b"granted" => {
                let token = FencingToken::new(self.connection.number(next()?)?);
                self.heartbeats.add_grant(claim.id, Occupant { token: Some(token), ..occupant });
                Ok(Claimed::Granted { token, counted_from: checked_at.min(claim.sent_at) })
            }
            b"taken" => {
                let holder = self.expiry.observe(&claim.name, next()?, time)?;
                Ok(Claimed::Taken(Box::new(holder.ok_or_else(|| self.connection.unexpected())?)))
            }
            b"queued" => {
                let record = next()?;
                let ahead = str::from_utf8(next()?).ok().and_then(|id| id.parse().ok());
                let expires_in = Duration::from_millis(self.connection.number(next()?)?);
                let holder = match record.is_empty() {
                    true => None,
                    false => self.expiry.observe(&claim.name, record, time)?,
                };
                let queued = Queued::new(holder, ahead, claim.sent_at);
                Ok(queued.retrying_in(ahead.map(|_| expires_in)).into())
            }
            b"wait" => Err(self.connection.not_yet(self.connection.number(next()?)?)),
            _ => Err(self.connection.unexpected()),
        }
    }

    /// Takes a waiter out of a lease's queue.
    pub(crate) async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        let id = id.to_string();
        self.runner.call(&scripts::LEAVE, &[name.as_str(), &id].map(str::as_bytes)).await?;
        Ok(())
    }

    /// Returns the waiters for a lease, the first one first.
    pub(crate) async fn waiters(&self, name: &LeaseName) -> Result<Vec<Waiter>> {
        let reply = self.runner.call(&scripts::WAITERS, &[name.as_str().as_bytes()]).await?;
        let occupants = reply.iter().skip(1).filter_map(|json| Occupant::from_json(json).ok());
        Ok(occupants.map(Occupant::into_waiter).collect())
    }

    /// Frees a grant of this client's, and says whether it found it.
    pub(crate) async fn release(&self, grant: &Grant) -> Result<bool> {
        self.free(&grant.name, grant.id, &[&grant.token.to_string()]).await
    }

    /// Frees somebody else's grant, so that it is never written back, and says whether it found it.
    pub(crate) async fn evict(&self, grant: &Grant) -> Result<bool> {
        self.free(&grant.name, grant.id, &[&grant.token.to_string(), "evicted"]).await
    }

    /// Makes sure that a claim has no record and no entry, and never gets one.
    pub(crate) async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        if self.runner.has_sent_a_script() {
            self.free(name, id, &[""]).await?;
            self.leave(name, id).await?;
        }
        Ok(())
    }

    /// Runs the release script. `details` are its arguments after the name and the id.
    async fn free(&self, name: &LeaseName, id: GrantId, details: &[&str]) -> Result<bool> {
        self.heartbeats.remove_grant(id);
        let id = id.to_string();
        let texts = [name.as_str(), &id].into_iter().chain(details.iter().copied());
        let arguments: &Vec<_> = &texts.map(str::as_bytes).collect();
        let freed = self.connection.failover.call(|primary| async move {
            self.connection.check_name(&primary).await?;
            let reply = self.runner.run_unchecked(&primary, &scripts::RELEASE, arguments).await?;
            if has_changed(&reply) {
                return Ok(true);
            }
            let reply = self.runner.run(&primary, &scripts::RELEASE, arguments).await?;
            Ok(has_changed(&reply))
        });
        freed.await
    }

    /// Sends a batch, and also returns the latest moment from which its grants may count.
    async fn send_batch(
        &self,
        claims: &[&Claim],
        occupants: &[Occupant],
        releases: &[&Grant],
    ) -> Result<(Reply, Moment)> {
        let is_waiting = !self.connection.restart_wait.left().is_zero();
        let mut arguments: Vec<Cow<[u8]>> =
            Vec::with_capacity(2 + 5 * claims.len() + 2 * releases.len());
        arguments.extend([text(u8::from(is_waiting)), text(claims.len())]);
        for (claim, occupant) in claims.iter().zip(occupants) {
            let expired_text = self.expiry.expired_text(&claim.name, claim.sent_at);
            arguments.extend([
                claim.name.as_str().as_bytes().into(),
                occupant.to_json().into_bytes().into(),
                claim.replaces.map(text).unwrap_or_default(),
                expired_text.map(|text| text.to_vec().into()).unwrap_or_default(),
                claim.entry_timeout.map(|timeout| text(timeout.as_millis())).unwrap_or_default(),
            ]);
        }
        for grant in releases {
            arguments.extend([grant.name.as_str().as_bytes().into(), text(grant.id)]);
        }
        let arguments: &Vec<_> = &arguments.iter().map(|argument| &**argument).collect();
        let reply = self.connection.failover.call(|primary| async move {
            let checked_at = self.connection.check_name(&primary).await?;
            // The claims of a batch have one timeout, and were sent at one time.
            if let Some(claim) = claims.first() {
                primary.check_settings(claim.timeout.finite().is_none()).await?;
            }
            let reply = self.runner.run(&primary, &scripts::APPLY, arguments).await?;
            if let Some(claim) = claims.first().filter(|_| reply.iter().any(|it| it == b"granted"))
            {
                primary.confirm(claim.sent_at).await.map_err(in_doubt)?;
            }
            Ok((reply, checked_at))
        });
        reply.await
    }
}

fn text(value: impl ToString) -> Cow<'static, [u8]> {
    value.to_string().into_bytes().into()
}
