//! A request for a lease, and a store's answers.

use std::time::Duration;

use crate::types::clock::Moment;
use crate::types::grant::{FencingToken, GrantId};
use crate::types::holder::Holder;
use crate::types::mode::Mode;
use crate::types::names::{LeaseName, Note, OwnerName};
use crate::types::settings::HeartbeatTimeout;

/// A request for a lease.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Claim {
    /// The lease.
    pub name: LeaseName,
    /// The id that the grant will have. Only a waiter sends the same id again.
    pub id: GrantId,
    /// Who wants it.
    pub owner: OwnerName,
    /// What to show to those who look the holder up.
    pub note: Option<Note>,
    /// How long the grant outlives its last heartbeat. Store it: the holder's timeout counts, not a
    /// contender's.
    pub timeout: HeartbeatTimeout,
    /// A live grant that this claim may replace.
    pub replaces: Option<GrantId>,
    /// Set if the claimant is a waiter, which only a store [with a queue](crate::backend::QueueSupport)
    /// is sent.
    ///
    /// A waiter gets no grant ahead of those who came earlier. It gets an **entry** in the lease's
    /// queue, under the claim's id, which outlives its last renewal by this long. The same claim
    /// comes again to renew the entry and to ask whether its turn has come. If it finds its own grant,
    /// it must restart that grant's timeout.
    pub entry_timeout: Option<Duration>,
    /// When the engine made the request, on the store's [clock](crate::backend::LeaseStore::clock).
    pub sent_at: Moment,
    /// The mode that the caller wants. A store grants every claim exclusively, and the core does the rest.
    pub mode: Mode,
    /// A waiter has sent this id before.
    pub(crate) is_repeated: bool,
}

impl Claim {
    /// Makes a claim with a new id and no note, which replaces no grant.
    pub fn new(
        name: LeaseName,
        owner: OwnerName,
        timeout: HeartbeatTimeout,
        sent_at: Moment,
    ) -> Self {
        Self {
            name,
            id: GrantId::random(),
            owner,
            note: None,
            timeout,
            replaces: None,
            entry_timeout: None,
            sent_at,
            mode: Mode::Exclusive,
            is_repeated: false,
        }
    }

    /// Says whether this claim must renew its entry, which was last renewed at `renewed_at`.
    pub fn must_renew_entry(&self, renewed_at: Moment) -> bool {
        self.entry_timeout.is_some_and(|timeout| self.sent_at - renewed_at >= timeout / 4)
    }
}

/// A store's answer to a [`Claim`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Claimed {
    /// The lease was free, expired or held by the grant to be replaced, and is now the claimant's.
    Granted {
        /// Above the token of every earlier grant of this lease.
        token: FencingToken,
        /// The store lets nobody else in until the timeout has passed since this instant. It is
        /// [`Claim::sent_at`] unless the store started counting earlier; a later one is ignored.
        counted_from: Moment,
    },
    /// Another grant is live. Nothing was written, and nothing will be.
    Taken(Box<Holder>),
    /// The waiter has an entry in the queue, and its turn has not come.
    Queued(Box<Queued>),
    /// A release has written the waiter's grant. That grant is **provisional**: it has the
    /// [entry's timeout](Claim::entry_timeout) until its first renewal, which must give it the
    /// claim's. See [`LastRefusal`](crate::backend::LastRefusal).
    HandedOver {
        /// As in [`Granted`](Self::Granted).
        token: FencingToken,
        /// The store lets nobody else in until the entry's timeout has passed since this instant.
        counted_from: Moment,
    },
}

/// Where a waiter stands in a lease's queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Queued {
    /// The holder. There is none while the lease is free, and kept for a waiter further ahead.
    pub holder: Option<Holder>,
    /// The id of the entry just ahead, unless the waiter is first.
    pub behind: Option<GrantId>,
    /// No later than the entry's last renewal.
    pub renewed_at: Moment,
    /// How soon the waiter should ask again if no hint comes, as when the entry ahead will expire.
    pub retry_in: Option<Duration>,
}

impl Queued {
    /// Returns the standing of a waiter that need not ask again before its next renewal.
    pub fn new(holder: Option<Holder>, behind: Option<GrantId>, renewed_at: Moment) -> Self {
        Self { holder, behind, renewed_at, retry_in: None }
    }

    /// Sets [`retry_in`](Self::retry_in).
    #[must_use]
    pub fn retrying_in(self, retry_in: Option<Duration>) -> Self {
        Self { retry_in, ..self }
    }
}

impl From<Queued> for Claimed {
    fn from(queued: Queued) -> Self {
        Self::Queued(Box::new(queued))
    }
}

/// What became of one grant in a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Renewal {
    /// The grant stands.
    Renewed {
        /// As in [`Claimed::Granted`].
        counted_from: Moment,
    },
    /// The store no longer has the grant.
    Gone {
        /// The owner in the record that is there instead, if there is one. It tells the holder
        /// whether it was evicted, superseded or neither.
        successor: Option<OwnerName>,
    },
}
