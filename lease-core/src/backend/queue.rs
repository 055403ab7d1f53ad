//! What the stores' queues have in common.
//!
//! A queue only orders the waiters. The lease's own record still decides who holds, so an entry
//! that is lost, or a client that knows of no queue, can cost a waiter its place and nothing more.

use super::claim::{Claim, Claimed};
use crate::types::clock::Moment;
use crate::types::grant::FencingToken;

/// What a store does for waiters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueSupport {
    /// It keeps no queue, so its waiters race for a free lease.
    None,
    /// It keeps a queue. The first waiter claims the lease once that is free, unless the store has handed
    /// it over by itself.
    Ordered,
    /// It keeps a queue, and a releaser that knows the first waiter writes its grant. The store's watch
    /// then runs for as long as a former waiter holds, so that it can tell who is next.
    Handover,
}

/// The last time that a store showed a waiter to be still waiting. It decides whether a grant that
/// a release has written for that waiter can be used without a further request.
///
/// The waiter did not ask for that grant, and the news of it can be any age. But the grant was
/// written after this refusal, and so after the entry's renewal. It therefore lasts for at least the
/// entry's timeout from that renewal.
#[derive(Clone, Copy, Debug)]
pub struct LastRefusal {
    renewed_at: Moment,
    revision: u64,
}

impl LastRefusal {
    /// Notes a read that did not show the waiter's grant.
    ///
    /// That read must follow the entry's renewal, which was sent at `renewed_at`. A grant that is
    /// written after the read must have a token above `revision`, and an earlier one must not.
    pub fn new(renewed_at: Moment, revision: u64) -> Self {
        Self { renewed_at, revision }
    }

    /// Answers `claim` with the grant that was handed over under `token`. It gives `None` if that
    /// grant is older than this refusal, or has little time left. The claim must then be written.
    pub fn accept(self, claim: &Claim, token: FencingToken) -> Option<Claimed> {
        let is_news = token.get() > self.revision;
        let has_time = claim.sent_at - self.renewed_at < claim.entry_timeout? / 2;
        let handed_over = Claimed::HandedOver { token, counted_from: self.renewed_at };
        (is_news && has_time).then_some(handed_over)
    }
}
