//! Claims that respect the holders whom the store has forgotten.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use humantime::format_duration;
use parking_lot::{Mutex, MutexGuard};

use super::seen_holders::{Seen, SeenHolders};
use super::send::{send, send_one};
use crate::backend::claim::{Claim, Claimed};
use crate::backend::modes::protocol::Modes;
use crate::engine::messages::{Reply, Request};
use crate::types::clock::{Clock, Moment};
use crate::types::error::{Error, Result};
use crate::types::grant::Grant;
use crate::types::holder::Holder;
use crate::types::names::LeaseName;

/// Passes claims and reads to a store, and remembers the holders that they show.
pub(super) struct DataLossCheck {
    modes: Arc<Modes>,
    clock: Clock,
    seen: Mutex<SeenHolders>,
}

impl DataLossCheck {
    pub(super) fn new(modes: Arc<Modes>) -> Self {
        Self { clock: modes.store.clock(), modes, seen: Mutex::new(SeenHolders::new()) }
    }

    /// Sends a request, but no claim of a lease whose forgotten holder may still be running.
    pub(super) async fn send(&self, request: &Request) -> Reply {
        let mut reply = match request {
            _ if !request.parts().iter().any(|part| self.must_wait(part)) => {
                send(request, &self.modes).await
            }
            Request::Batch(parts) => {
                Reply::Batch(join_all(parts.iter().map(|part| self.send_or_refuse(part))).await)
            }
            _ => self.send_or_refuse(request).await,
        };
        for (request, reply) in request.parts().iter().zip(reply.parts_mut()) {
            if let Request::Claim(_, claim) = request {
                self.review(claim, reply);
            }
        }
        reply
    }

    fn must_wait(&self, request: &Request) -> bool {
        matches!(request, Request::Claim(_, claim) if self.wait_left(&claim.name).is_some())
    }

    async fn send_or_refuse(&self, request: &Request) -> Reply {
        match request {
            Request::Claim(slot, claim) if self.must_wait(request) => {
                Reply::Claim(*slot, self.refuse(claim).await)
            }
            _ => send_one(request, &self.modes).await,
        }
    }

    /// Answers a claim with a look-up, which ends the wait if the holder's record has survived.
    async fn refuse(&self, claim: &Claim) -> Result<Claimed> {
        let name = &claim.name;
        match self.lookup(name).await? {
            Some(holder) if claim.replaces.is_none() => Ok(Claimed::Taken(Box::new(holder))),
            _ => Err(self.not_yet(name, self.wait_left(name).unwrap_or_default())),
        }
    }

    /// Notes the holder in the reply to a claim. That claim may be what has brought a loss to light,
    /// and its reply is then replaced.
    fn review(&self, claim: &Claim, reply: &mut Reply) {
        let Reply::Claim(slot, result) = reply else { return };
        let name = &claim.name;
        let now = self.clock.now();
        let seen =
            |grant, ttl| Seen { grant, ttl, asked: claim.sent_at, answered: now, lost_at: None };
        let mut holders = self.seen_holders(name);
        match result {
            Ok(Claimed::Granted { token, .. } | Claimed::HandedOver { token, .. }) => {
                let grant = Grant { name: name.clone(), id: claim.id, token: *token };
                holders.check_token(&grant, claim.sent_at, now);
                holders.saw(seen(grant, claim.timeout));
            }
            Ok(Claimed::Taken(holder)) => {
                return holders.saw(seen(holder.to_grant(), holder.timeout));
            }
            Ok(Claimed::Queued(queued)) => {
                if let Some(holder) = &queued.holder {
                    holders.saw(seen(holder.to_grant(), holder.timeout));
                }
            }
            Err(_) => {}
        }
        let Some(left) = holders.wait_left(name, now) else { return };
        drop(holders);
        match result {
            Ok(claimed) => {
                *reply = Reply::Unusable(*slot, claimed.clone(), self.not_yet(name, left))
            }
            Err(Error::NotYet { ready_in, .. }) if left > *ready_in => {
                *result = Err(self.not_yet(name, left));
            }
            Err(_) => {}
        }
    }

    /// Looks a holder up.
    pub(super) async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let asked = self.clock.now();
        Ok(self.modes.store.lookup(name).await?.inspect(|holder| self.saw_holder(holder, asked)))
    }

    /// Makes a listing, and remembers its holders.
    pub(super) async fn list(
        &self,
        listing: impl Future<Output = Result<Vec<Holder>>>,
    ) -> Result<Vec<Holder>> {
        let asked = self.clock.now();
        let holders = listing.await?;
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
        let grant = holder.to_grant();
        let answered = self.clock.now();
        let seen = Seen { grant, ttl: holder.timeout, asked, answered, lost_at: None };
        self.seen_holders(&seen.grant.name).saw(seen);
    }

    fn wait_left(&self, name: &LeaseName) -> Option<Duration> {
        self.seen_holders(name).wait_left(name, self.clock.now())
    }

    /// Returns the holders seen, with what the store has noticed of a loss of this lease.
    fn seen_holders(&self, name: &LeaseName) -> MutexGuard<'_, SeenHolders> {
        let loss = self.modes.store.data_loss(name);
        let mut seen = self.seen.lock();
        if let Some(noticed) = loss {
            seen.data_lost(name, noticed);
        }
        seen
    }

    fn not_yet(&self, name: &LeaseName, left: Duration) -> Error {
        let detail = format!(
            "{} has lost data while lease {name:?} was held; that holder may run for {} more",
            self.modes.store.describe(),
            format_duration(Duration::from_secs(left.as_secs() + 1))
        );
        Error::NotYet { detail: detail.into(), ready_in: left }
    }
}
