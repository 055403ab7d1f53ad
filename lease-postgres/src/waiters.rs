//! What this client's waiters know, so that one can use a grant that a release has written for it
//! without a further request.

use std::collections::HashMap;
use std::time::Duration;

use lease_core::backend::{Claim, Claimed, LastRefusal};
use lease_core::{FencingToken, GrantId, LeaseName, Moment};
use parking_lot::Mutex;

/// A notification that a release has written a waiter's grant.
#[derive(Clone, Copy)]
pub(crate) struct Handover {
    pub(crate) grant: GrantId,
    pub(crate) token: FencingToken,
    /// How long the grant lasts without a heartbeat.
    pub(crate) timeout: Duration,
    pub(crate) heard_at: Moment,
}

/// The last claim of a waiter that has been answered. It renewed the entry.
struct Refusal {
    sent_at: Moment,
    revision: u64,
}

#[derive(Default)]
struct Queue {
    refusals: HashMap<GrantId, Refusal>,
    last_handover: Option<Handover>,
}

/// The queues in which this client has entries.
#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<LeaseName, Queue>>);

impl Waiters {
    /// Notes that a waiter's claim has found the lease's row at `revision`, without its own grant.
    pub(crate) fn refused(&self, claim: &Claim, revision: u64) {
        let refusal = Refusal { sent_at: claim.sent_at, revision };
        self.0.lock().entry(claim.name.clone()).or_default().refusals.insert(claim.id, refusal);
    }

    pub(crate) fn heard(&self, name: &str, handover: Handover) {
        if let Some(queue) = self.0.lock().get_mut(name) {
            queue.last_handover = Some(handover);
        }
    }

    pub(crate) fn last_handover(&self, name: &LeaseName) -> Option<Handover> {
        self.0.lock().get(name)?.last_handover
    }

    /// Returns the grant that a release has written for this waiter, if it can be used as it is.
    pub(crate) fn accept(&self, claim: &Claim) -> Option<Claimed> {
        let handover = self.last_handover(&claim.name).filter(|it| it.grant == claim.id)?;
        let refusal = self.take_refusal(&claim.name, claim.id)?;
        // The engine counts a whole entry's timeout, and the grant has less.
        let shortfall = claim.entry_timeout?.saturating_sub(handover.timeout);
        LastRefusal::new(refusal.sent_at - shortfall, refusal.revision)
            .accept(claim, handover.token)
    }

    /// Forgets a waiter that has no entry any more.
    pub(crate) fn left(&self, name: &LeaseName, id: GrantId) {
        self.take_refusal(name, id);
    }

    fn take_refusal(&self, name: &LeaseName, id: GrantId) -> Option<Refusal> {
        let mut queues = self.0.lock();
        let queue = queues.get_mut(name)?;
        let refusal = queue.refusals.remove(&id);
        if queue.refusals.is_empty() {
            queues.remove(name);
        }
        refusal
    }
}

#[cfg(test)]
mod tests {
    use lease_core::HeartbeatTimeout;

    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::from_nanos(0) + Duration::from_secs(seconds)
    }

    /// Returns what a waiter, refused at second 100 and revision 7, counts its grant from at second 101.
    fn counted_from(token: u64, seconds_left: u64) -> Option<Moment> {
        let timeout = HeartbeatTimeout::Infinite;
        let mut claim = Claim::new("job".parse().unwrap(), "a".parse().unwrap(), timeout, at(100));
        claim.entry_timeout = Some(Duration::from_secs(15));
        let waiters = Waiters::default();
        waiters.refused(&claim, 7);
        let timeout = Duration::from_secs(seconds_left);
        let token = FencingToken::new(token);
        waiters.heard("job", Handover { grant: claim.id, token, timeout, heard_at: at(101) });
        claim.sent_at = at(101);
        match waiters.accept(&claim)? {
            Claimed::HandedOver { counted_from, .. } => Some(counted_from),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn grant_that_was_handed_over_counts_from_before_the_refusal_by_what_it_lacks() {
        assert_eq!(counted_from(8, 15), Some(at(100)));
        assert_eq!(counted_from(8, 12), Some(at(97)));
    }

    #[test]
    fn grant_that_is_old_news_or_nearly_over_is_claimed_again() {
        assert_eq!(counted_from(7, 15), None);
        assert_eq!(counted_from(8, 8), None);
    }
}
