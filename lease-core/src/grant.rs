//! What tells one grant of a lease from another.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use crate::{Error, LeaseName, Result};

/// A number above that of every earlier grant of the same lease.
///
/// Send it with each write, and let the resource refuse a token below the highest it has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FencingToken(u64);

impl FencingToken {
    /// The token with this number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl From<FencingToken> for u64 {
    fn from(token: FencingToken) -> Self {
        token.0
    }
}

impl fmt::Display for FencingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The random identity of one grant, written as 32 hexadecimal digits.
///
/// Renewal, release and clean-up match this and never the owner's name, so that nothing late can
/// touch a later grant.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GrantId(Uuid);

impl GrantId {
    /// A new id from the system's random numbers.
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    pub(crate) fn bits(self) -> u128 {
        self.0.as_u128()
    }
}

impl From<u128> for GrantId {
    fn from(bits: u128) -> Self {
        Self(Uuid::from_u128(bits))
    }
}

impl FromStr for GrantId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |_| Error::InvalidInput("a grant id must be 32 hexadecimal digits".into());
        Uuid::try_parse(text).map(Self).map_err(invalid)
    }
}

impl fmt::Display for GrantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}

impl fmt::Debug for GrantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One grant of one lease, as a store is asked to renew or free it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The lease.
    pub name: LeaseName,
    /// The id that the claim carried.
    pub id: GrantId,
    /// The token that the store gave, without `token-offset`.
    pub token: FencingToken,
}
