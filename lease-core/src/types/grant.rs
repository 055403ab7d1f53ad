//! What tells one grant of a lease from another.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use super::error::{Error, Result};
use super::mode::Mode;
use super::names::LeaseName;

/// A number above that of every earlier grant of the same lease.
///
/// Send it with each write, and let the resource refuse a token below the highest it has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FencingToken(u64);

impl FencingToken {
    /// Returns the token with this number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// Returns the number.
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

/// The bits of a grant id that tell what it is for. They include the UUID's version, so no random id is
/// taken for one of these.
const KIND_BITS: u128 = 0xffff_ffff << 64;
const PLACEHOLDER: u128 = 0xe71c_8ed0 << 64;
const MARKER: u128 = 0x3a4c_9e40 << 64;
const SHARED_CLAIM: u128 = 0x3a4c_9e41 << 64;
const PERMIT_CLAIM: u128 = 0x3a4c_9e42 << 64;

impl GrantId {
    /// Stands for the grant in a record of a newer format.
    pub(crate) const NEWER_FORMAT: Self = Self(Uuid::from_u128(u128::MAX));

    /// Stands for the grant in a record that cannot be understood.
    pub(crate) const DAMAGED: Self = Self(Uuid::from_u128(u128::MAX - 1));

    /// Returns a new id from the system's random numbers.
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// Returns the id of the placeholder that takes this grant's place if it is evicted.
    pub(crate) fn placeholder(self) -> Self {
        self.with_kind(PLACEHOLDER)
    }

    pub(crate) fn is_placeholder(self) -> bool {
        self.placeholder() == self
    }

    /// Turns a random id into that of a marker, which stands for the holders of a shared name.
    pub(crate) fn marker(self) -> Self {
        self.with_kind(MARKER)
    }

    pub(crate) fn is_marker(self) -> bool {
        self.marker() == self
    }

    /// Turns a random id into that of a claim in `mode`. So the ids in a queue show who waits for what.
    pub(crate) fn for_claim(self, mode: Mode) -> Self {
        match mode {
            Mode::Exclusive => self,
            Mode::Shared => self.with_kind(SHARED_CLAIM),
            Mode::Semaphore(_) => self.with_kind(PERMIT_CLAIM),
        }
    }

    /// Says whether this is the id of a claim that is not exclusive.
    pub(crate) fn wants_a_marker(self) -> bool {
        matches!(self.0.as_u128() & KIND_BITS, SHARED_CLAIM | PERMIT_CLAIM)
    }

    fn with_kind(self, kind: u128) -> Self {
        Self::from(self.0.as_u128() & !KIND_BITS | kind)
    }
}

impl From<u128> for GrantId {
    fn from(bits: u128) -> Self {
        Self(Uuid::from_u128(bits))
    }
}

impl From<GrantId> for u128 {
    fn from(id: GrantId) -> Self {
        id.0.as_u128()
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

impl Grant {
    /// Returns the placeholder that takes this grant's place if it is evicted.
    pub(crate) fn placeholder(&self) -> Self {
        Self { id: self.id.placeholder(), ..self.clone() }
    }
}
