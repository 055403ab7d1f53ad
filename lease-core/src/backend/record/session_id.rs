//! How a lease's record names the session that keeps it alive.
//!
//! The name is part of the grant id, which every release keeps when it rewrites a record. So is the
//! session's TTL, which a contender needs even if the session's record is gone.
//!
//! | bits, from the highest | content |
//! | --- | --- |
//! | 32 | a count of the session's grants |
//! | 16, 4, 12 | the TTL in milliseconds, around the hexadecimal digit `a`, where a UUID has its version |
//! | 64 | the session |

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

use crate::backend::format::Occupant;
use crate::types::grant::GrantId;
use crate::types::settings::HeartbeatTimeout;

const MARK: u32 = 0xa;
const TTL_BITS: u32 = 28;

/// The random identity of one client's session, written as 16 hexadecimal digits. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SessionId(u64);

impl SessionId {
    /// Returns the session that keeps this occupant's lease alive, if one does.
    pub fn of(occupant: &Occupant) -> Option<Self> {
        SessionLink::of(occupant).map(|link| link.session)
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for SessionId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// A session and its TTL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SessionLink {
    pub(super) session: SessionId,
    millis: u32,
}

impl SessionLink {
    /// Names a new session, unless its TTL is infinite or above 74 hours.
    pub(super) fn new(random: GrantId, ttl: HeartbeatTimeout) -> Option<Self> {
        let millis = u32::try_from(ttl.to_millis()?).ok().filter(|it| it >> TTL_BITS == 0)?;
        Some(Self { session: SessionId(u128::from(random) as u64), millis })
    }

    /// Returns the link of a record. One with a timeout of its own has none, whatever its id is.
    pub(super) fn of(occupant: &Occupant) -> Option<Self> {
        Self::in_id(occupant.grant).filter(|_| occupant.timeout == HeartbeatTimeout::Infinite)
    }

    pub(super) fn in_id(id: GrantId) -> Option<Self> {
        let bits = u128::from(id);
        let middle = (bits >> 64) as u32;
        let millis = (middle >> 16) << 12 | middle & 0xfff;
        ((middle >> 12) & 0xf == MARK).then_some(Self { session: SessionId(bits as u64), millis })
    }

    pub(super) fn grant_id(self, count: u32) -> GrantId {
        let middle = (self.millis >> 12) << 16 | MARK << 12 | self.millis & 0xfff;
        GrantId::from(
            u128::from(count) << 96 | u128::from(middle) << 64 | u128::from(self.session.0),
        )
    }

    pub(super) fn ttl(self) -> HeartbeatTimeout {
        HeartbeatTimeout::Finite(Duration::from_millis(self.millis.into()))
    }
}

/// Returns how long an occupant's lease outlives its last heartbeat, be that its own or its session's.
pub(super) fn ttl_of(occupant: &Occupant) -> HeartbeatTimeout {
    SessionLink::of(occupant).map_or(occupant.timeout, SessionLink::ttl)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_is_the_same_in_every_release() {
        let ttl = HeartbeatTimeout::Finite(Duration::from_millis(0x123_4567));
        let link = SessionLink::new(0x8899_aabb_ccdd_eeff.into(), ttl).unwrap();
        let id = link.grant_id(7);
        assert_eq!(id.to_string(), "000000071234a5678899aabbccddeeff");
        assert_eq!(SessionLink::in_id(id).map(SessionLink::ttl), Some(ttl));
        assert_eq!(SessionLink::in_id(id.placeholder()), None);
        assert_eq!(SessionLink::in_id(GrantId::random()), None);
    }
}
