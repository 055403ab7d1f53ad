//! A request for a lease, and a store's answers.

use crate::types::clock::Moment;
use crate::types::grant::{FencingToken, GrantId};
use crate::types::holder::Holder;
use crate::types::names::{LeaseName, Note, OwnerName};
use crate::types::settings::HeartbeatTimeout;

/// A request for a lease.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Claim {
    /// The lease.
    pub name: LeaseName,
    /// The id that the grant will have. The engine never uses one for two claims.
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
    /// When the engine made the request, on the store's [clock](crate::backend::LeaseStore::clock).
    pub sent_at: Moment,
}

impl Claim {
    /// Makes a claim with a new id and no note, which replaces no grant.
    pub fn new(
        name: LeaseName,
        owner: OwnerName,
        timeout: HeartbeatTimeout,
        sent_at: Moment,
    ) -> Self {
        Self { name, id: GrantId::random(), owner, note: None, timeout, replaces: None, sent_at }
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
