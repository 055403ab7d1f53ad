//! Claims that respect the holders whom the store has forgotten.

use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use parking_lot::{Mutex, MutexGuard};

use super::seen_holders::{Seen, SeenHolders};
use crate::backend::claim::{Claim, Claimed};
use crate::backend::store::LeaseStore;
use crate::engine::messages::Reply;
use crate::engine::slot::SlotId;
use crate::types::clock::{Clock, Moment};
use crate::types::error::{Error, Result};
use crate::types::grant::Grant;
use crate::types::holder::Holder;
use crate::types::names::LeaseName;
use crate::types::settings::HeartbeatTimeout;

/// Passes claims and reads to a store, and remembers the holders that they show.
pub(super) struct DataLossCheck {
    store: Arc<dyn LeaseStore>,
    clock: Clock,
    seen: Mutex<SeenHolders>,
}

impl DataLossCheck {
    pub(super) fn new(store: Arc<dyn LeaseStore>) -> Self {
        Self { clock: store.clock(), store, seen: Mutex::new(SeenHolders::new()) }
    }

    /// Makes a claim, unless a forgotten holder of the lease may still be running.
    pub(super) async fn claim(&self, slot: SlotId, claim: &Claim) -> Result<Reply> {
        let name = &claim.name;
        if self.wait_left(name).is_none() {
            // The claim itself may be what brings a loss to light.
            let claimed = self.store.claim(claim).await.map_err(|error| {
                match (&error, self.wait_left(name)) {
                    (Error::NotYet { ready_in, .. }, Some(left)) if left > *ready_in => {
                        self.not_yet(name, left)
                    }
                    _ => error,
                }
            })?;
            match &claimed {
                &Claimed::Granted { token, .. } => {
                    self.seen_holders(name).check_token(
                        name,
                        token,
                        claim.sent_at,
                        self.clock.now(),
                    );
                    if let Some(left) = self.wait_left(name) {
                        return Ok(Reply::Unusable(slot, token, self.not_yet(name, left)));
                    }
                    let grant = Grant { name: name.clone(), id: claim.id, token };
                    self.saw_grant(grant, claim.timeout, claim.sent_at);
                    return Ok(Reply::Claim(slot, Ok(claimed)));
                }
                Claimed::Taken(holder) => self.saw_holder(holder, claim.sent_at),
            }
            if self.wait_left(name).is_none() {
                return Ok(Reply::Claim(slot, Ok(claimed)));
            }
        }
        // A look-up ends the wait if the holder's record has survived.
        match self.lookup(name).await? {
            Some(holder) if claim.replaces.is_none() => {
                Ok(Reply::Claim(slot, Ok(Claimed::Taken(Box::new(holder)))))
            }
            _ => Err(self.not_yet(name, self.wait_left(name).unwrap_or_default())),
        }
    }

    /// Looks a holder up.
    pub(super) async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let asked = self.clock.now();
        Ok(self.store.lookup(name).await?.inspect(|holder| self.saw_holder(holder, asked)))
    }

    pub(super) async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let asked = self.clock.now();
        let holders = self.store.list(prefix).await?;
        for holder in holders.iter().filter(|holder| !holder.is_damaged()) {
            self.saw_holder(holder, asked);
        }
        Ok(holders)
    }

    /// Forgets a grant of this client's own, which is over.
    pub(super) fn ended(&self, grant: &Grant) {
        self.seen.lock().ended(grant);
    }

    fn saw_holder(&self, holder: &Holder, asked: Moment) {
        self.saw_grant(holder.to_grant(), holder.timeout, asked);
    }

    fn saw_grant(&self, grant: Grant, ttl: HeartbeatTimeout, asked: Moment) {
        let seen = Seen { grant, ttl, asked, answered: self.clock.now(), lost_at: None };
        self.seen_holders(&seen.grant.name).saw(seen);
    }

    fn wait_left(&self, name: &LeaseName) -> Option<Duration> {
        self.seen_holders(name).wait_left(name, self.clock.now())
    }

    /// Returns the holders seen, with what the store has noticed of a loss of this lease.
    fn seen_holders(&self, name: &LeaseName) -> MutexGuard<'_, SeenHolders> {
        let loss = self.store.data_loss(name);
        let mut seen = self.seen.lock();
        if let Some(noticed) = loss {
            seen.data_lost(name, noticed);
        }
        seen
    }

    fn not_yet(&self, name: &LeaseName, left: Duration) -> Error {
        let detail = format!(
            "{} has lost data while lease {name:?} was held; that holder may run for {} more",
            self.store.describe(),
            format_duration(Duration::from_secs(left.as_secs() + 1))
        );
        Error::NotYet { detail: detail.into(), ready_in: left }
    }
}
