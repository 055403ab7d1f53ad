//! The holders that this client has seen, so that it can outlast one whom the store forgets.
//!
//! A forgotten holder's last heartbeat came before the loss, and the loss before this client
//! noticed it. So one TTL after noticing, that holder has stopped.

use std::time::Duration;

use crate::types::clock::Moment;
use crate::types::grant::Grant;
use crate::types::name_cache::NameCache;
use crate::types::names::LeaseName;
use crate::types::settings::HeartbeatTimeout;

pub(super) struct SeenHolders(NameCache<Seen>);

/// One grant, and the request that last showed it.
pub(super) struct Seen {
    pub(super) grant: Grant,
    pub(super) ttl: HeartbeatTimeout,
    pub(super) asked: Moment,
    pub(super) answered: Moment,
    /// When this client noticed that the store had lost the grant.
    pub(super) lost_at: Option<Moment>,
}

impl SeenHolders {
    pub(super) fn new() -> Self {
        Self(NameCache::new())
    }

    /// Notes that the store has lost data. It concerns a holder who was seen before `noticed`.
    pub(super) fn data_lost(&mut self, name: &LeaseName, noticed: Moment) {
        if let Some(seen) = self.0.get_mut(name).filter(|seen| seen.asked <= noticed) {
            seen.lost_at.get_or_insert(noticed);
        }
    }

    /// Notes a loss of data if a claim, sent at `asked`, got a token that did not grow.
    pub(super) fn check_token(&mut self, grant: &Grant, asked: Moment, now: Moment) {
        let name = &grant.name;
        // A look-up may have shown this very grant, if it was handed over.
        let is_repeated = |seen: &Seen| {
            seen.answered < asked && grant.token <= seen.grant.token && grant.id != seen.grant.id
        };
        if self.0.get(name).is_some_and(is_repeated) {
            self.data_lost(name, now);
        }
    }

    /// Returns how much longer a forgotten holder of this lease may be running, if one may.
    pub(super) fn wait_left(&self, name: &LeaseName, now: Moment) -> Option<Duration> {
        let seen = self.0.get(name)?;
        let end = seen.lost_at? + seen.ttl.finite_or_default();
        (now < end).then(|| end - now)
    }

    /// Notes a holder. A forgotten one is waited for in spite of its successors, but no longer once
    /// the store turns out to have it after all.
    pub(super) fn saw(&mut self, seen: Seen) {
        let name = seen.grant.name.clone();
        let now = seen.answered;
        let is_same_grant = self.0.get(&name).is_some_and(|old| old.grant.id == seen.grant.id);
        if is_same_grant || self.wait_left(&name, now).is_none() {
            let ttl = seen.ttl;
            self.0.insert(&name, seen, ttl, now);
        }
    }

    /// Forgets a grant of this client's own, which is over.
    pub(super) fn ended(&mut self, grant: &Grant) {
        if self.0.get(&grant.name).is_some_and(|seen| seen.grant.id == grant.id) {
            self.0.remove(&grant.name);
        }
    }
}
