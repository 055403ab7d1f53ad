//! Writing a lease's record, and deleting it.
//!
//! A claim is one script, and Redis runs one script at a time. It writes the record only if that is
//! free, has [expired](crate::expiry) or holds the grant that the claim replaces, and never during
//! the [restart wait](crate::restart_wait). So of two rivals only one succeeds. The id of a claim
//! that was abandoned is stored, so that the claim fails if it still arrives.

use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use lease_core::backend::{Claim, Claimed, Grant, Occupant};
use lease_core::{Error, FencingToken, GrantId, LeaseName, Moment, Result};

use crate::connection::Connection;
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

    /// Takes the lease, or returns its holder.
    pub(crate) async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let occupant = Occupant::new(claim);
        let (reply, counted_from) = self.send_claim(claim, &occupant).await?;
        let [word, wait_from, details @ ..] = &reply[..] else {
            return Err(self.connection.unexpected());
        };
        self.connection.restart_wait.saw_marker(Some(wait_from));
        match (&word[..], details) {
            (b"granted", [token]) => {
                let token = FencingToken::new(self.number(token)?);
                let record = Occupant { token: Some(token), ..occupant };
                self.heartbeats.add_grant(claim.id, record);
                Ok(Claimed::Granted { token, counted_from })
            }
            (b"taken", [record, now]) => {
                let time = ReadTime::new(claim.sent_at, self.number(now)?);
                let holder = self.expiry.observe(&claim.name, record, time)?;
                Ok(Claimed::Taken(Box::new(holder.ok_or_else(|| self.connection.unexpected())?)))
            }
            (b"wait", [millis]) => {
                self.connection.restart_wait.saw_wait(Duration::from_millis(self.number(millis)?));
                Err(self.not_yet())
            }
            _ => Err(self.connection.unexpected()),
        }
    }

    /// Frees a grant of this client's, and says whether it found it.
    pub(crate) async fn release(&self, grant: &Grant) -> Result<bool> {
        self.free(&grant.name, grant.id, &[&grant.token.to_string()]).await
    }

    /// Frees somebody else's grant, so that it is never written back, and says whether it found it.
    pub(crate) async fn evict(&self, grant: &Grant) -> Result<bool> {
        self.free(&grant.name, grant.id, &[&grant.token.to_string(), "evicted"]).await
    }

    /// Makes sure that a claim has no record, and never gets one.
    pub(crate) async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        if self.runner.has_sent_a_script() {
            self.free(name, id, &[""]).await?;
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

    /// Runs the claim's script, and returns the moment from which a grant counts.
    async fn send_claim(&self, claim: &Claim, occupant: &Occupant) -> Result<(Reply, Moment)> {
        let id = claim.id.to_string();
        let json = occupant.to_json();
        let replaces = claim.replaces.map(|grant| grant.to_string()).unwrap_or_default();
        let expired_text = self.expiry.expired_text(&claim.name, claim.sent_at).unwrap_or_default();
        let is_waiting: &[u8] =
            if self.connection.restart_wait.left().is_zero() { b"" } else { b"1" };
        let arguments = [
            claim.name.as_str().as_bytes(),
            id.as_bytes(),
            json.as_bytes(),
            replaces.as_bytes(),
            &expired_text,
            is_waiting,
        ];
        let reply = self.connection.failover.call(|primary| async move {
            let counted_from = self.connection.check_name(&primary).await?.min(claim.sent_at);
            primary.check_settings(claim.timeout.finite().is_none()).await?;
            let reply = self.runner.run(&primary, &scripts::CLAIM, &arguments).await?;
            if reply.first().is_some_and(|word| word == b"granted") {
                primary.confirm(claim.sent_at).await.map_err(in_doubt)?;
            }
            Ok((reply, counted_from))
        });
        reply.await
    }

    fn not_yet(&self) -> Error {
        let left = self.connection.restart_wait.left();
        let detail = format!(
            "{} has started, failed over or been emptied, and may have forgotten a holder; it grants \
             nothing for {} more (`restart-wait`, which can be `off` for a development server)",
            self.connection.describe(),
            format_duration(Duration::from_secs(left.as_secs() + 1))
        );
        Error::NotYet { detail: detail.into(), ready_in: left }
    }

    fn number(&self, text: &[u8]) -> Result<u64> {
        let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
        number.ok_or_else(|| self.connection.unexpected())
    }
}

/// Makes an error transient. The script has written, so whatever failed after it, the engine must
/// clean up.
fn in_doubt(error: Error) -> Error {
    Error::Unavailable(error.to_string().into())
}
