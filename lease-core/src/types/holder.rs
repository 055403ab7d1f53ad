//! What a look-up shows of a lease.

use std::time::{Duration, SystemTime};

use super::grant::{FencingToken, Grant, GrantId};
use super::mode::Mode;
use super::names::{LeaseName, Note, OwnerName};
use super::settings::HeartbeatTimeout;

/// Who held a lease when the store was asked.
///
/// Wall-clock times come from the holder's clock, or on Redis and PostgreSQL the server's. They never
/// decide who holds the lease.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The lease.
    pub name: LeaseName,
    /// Its owner.
    pub owner: OwnerName,
    /// Whether it holds alone, shares the name, or has a permit.
    pub mode: Mode,
    /// The identity of this grant.
    pub grant: GrantId,
    /// The fencing token of this grant.
    pub token: FencingToken,
    /// The holder's `heartbeat-timeout`.
    pub timeout: HeartbeatTimeout,
    /// What the holder attached.
    pub note: Option<Note>,
    /// When it was acquired.
    pub since: Option<SystemTime>,
    /// When it was last renewed, where the store knows.
    pub last_heartbeat: Option<SystemTime>,
    /// How soon it can be taken if no more heartbeats come, where the store knows.
    pub expires_in: Option<Duration>,
    /// The stored heartbeat is older than the timeout, or lies in the future, but this provider has
    /// not yet watched the record long enough to be sure. Of an exclusive holder, only stores with no
    /// expiry of their own say this.
    pub looks_abandoned: bool,
}

impl Holder {
    /// Returns a holder of which only the essentials are known. A store fills in the other fields.
    pub fn new(grant: Grant, owner: OwnerName, timeout: HeartbeatTimeout) -> Self {
        Self {
            name: grant.name,
            owner,
            mode: Mode::Exclusive,
            grant: grant.id,
            token: grant.token,
            timeout,
            note: None,
            since: None,
            last_heartbeat: None,
            expires_in: None,
            looks_abandoned: false,
        }
    }

    /// Says whether this stands for a holder that was [evicted](crate::Inspector::evict), and has not
    /// yet confirmed that its work has stopped. Its owner name then starts with `(evicted) `.
    pub fn is_evicted(&self) -> bool {
        self.grant.is_placeholder()
    }

    /// Says whether this stands for a record in a format that only a newer release can read. It
    /// counts as held for as long as it is there, and of its fields only the name is the record's own.
    pub fn has_newer_format(&self) -> bool {
        self.grant == GrantId::NEWER_FORMAT
    }

    /// Says whether this stands, in a listing, for a record that cannot be understood. A look-up of
    /// that lease gives [`Error::Damaged`](crate::Error::Damaged), with the reason.
    pub fn is_damaged(&self) -> bool {
        self.grant == GrantId::DAMAGED
    }

    pub(crate) fn to_grant(&self) -> Grant {
        Grant { name: self.name.clone(), id: self.grant, token: self.token }
    }
}
