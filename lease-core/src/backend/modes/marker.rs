//! The stored format of a marker, and of the keys of entries.
//!
//! All that a marker says is in its grant id and its owner name, which every release keeps when it
//! rewrites a record.

use std::fmt;
use std::time::SystemTime;

use crate::backend::format::Occupant;
use crate::backend::side::SideKey;
use crate::types::grant::{FencingToken, GrantId};
use crate::types::holder::Holder;
use crate::types::mode::Mode;
use crate::types::names::LeaseName;
use crate::types::settings::HeartbeatTimeout;

/// How an owner name shows that its marker is [flagged](Marker::is_flagged).
const FLAG: &str = "removable";

/// The random identity of one marker, through all its versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Epoch(u64);

impl Epoch {
    pub(super) fn new(random: GrantId) -> Self {
        Self(u128::from(random) as u64)
    }

    fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One version of a marker.
#[derive(Clone, Debug)]
pub(super) struct Marker {
    pub(super) name: LeaseName,
    /// The grant id in the lease's record. Each write makes a new one.
    pub(super) version: GrantId,
    pub(super) mode: Mode,
    pub(super) epoch: Epoch,
    /// Asks others to write the marker. A remover sets it, so that a joiner's write makes the removal
    /// fail. So does a waiter who finds no permit, so that a releaser's write wakes it.
    pub(super) is_flagged: bool,
    /// That of the grant which began the epoch.
    pub(super) token: FencingToken,
    /// The longest that a holder of this epoch has had.
    pub(super) timeout: HeartbeatTimeout,
}

impl Marker {
    /// Returns the marker that a look-up has shown, if it has shown one.
    pub(super) fn of(holder: &Holder) -> Option<Self> {
        if !holder.grant.is_marker() {
            return None;
        }
        let mut parts = holder.owner.as_str().strip_prefix('(')?.strip_suffix(')')?.split("; ");
        let mode = match parts.next()? {
            "shared" => Mode::Shared,
            other => Mode::semaphore(other.strip_prefix("limit ")?.parse().ok()?).ok()?,
        };
        Some(Self {
            name: holder.name.clone(),
            version: holder.grant,
            mode,
            epoch: Epoch::parse(parts.next()?.strip_prefix("epoch ")?)?,
            is_flagged: parts.next() == Some(FLAG),
            token: holder.token,
            timeout: holder.timeout,
        })
    }

    /// Says whether the claim with this id wants to share the name, or a permit, as this marker's holders
    /// do.
    pub(super) fn suits(&self, claim: GrantId) -> bool {
        claim.for_claim(self.mode) == claim
    }

    /// Returns what the lease's record is to say, under the grant id that `random` gives.
    pub(super) fn to_occupant(&self, random: GrantId) -> Occupant {
        let Self { mode, epoch, .. } = self;
        let owner = match self.is_flagged {
            true => format!("({mode}; epoch {epoch}; {FLAG})"),
            false => format!("({mode}; epoch {epoch})"),
        };
        let now = Some(SystemTime::now());
        Occupant {
            grant: random.marker(),
            owner: owner.parse().expect("it is short"),
            note: None,
            timeout: self.timeout,
            token: Some(self.token),
            since: now,
            last_heartbeat: now,
        }
    }
}

/// Names one holder's entry among those of its lease. No key is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct EntryKey {
    pub(super) epoch: Epoch,
    /// What look-ups show as the holder's grant id.
    pub(super) id: GrantId,
}

impl EntryKey {
    /// Returns the entry that has this key, if it is an entry's.
    pub(super) fn of(key: &SideKey) -> Option<Self> {
        let (epoch, id) = key.label().split_once('-')?;
        Some(Self { epoch: Epoch::parse(epoch)?, id: id.parse().ok()? })
    }

    pub(super) fn in_store(self, name: &LeaseName) -> SideKey {
        let label = format!("{}-{}", self.epoch, self.id);
        SideKey::new(name.clone(), &label).expect("hexadecimal digits make a label")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marker(mode: Mode, is_flagged: bool) -> Marker {
        Marker {
            name: "job".parse().unwrap(),
            version: 1.into(),
            mode,
            epoch: Epoch(255),
            is_flagged,
            token: FencingToken::new(7),
            timeout: HeartbeatTimeout::Infinite,
        }
    }

    #[test]
    fn markers_and_entries_are_the_same_in_every_release() {
        for (marker, owner) in [
            (marker(Mode::Shared, false), "(shared; epoch 00000000000000ff)"),
            (marker(Mode::Semaphore(3), true), "(limit 3; epoch 00000000000000ff; removable)"),
        ] {
            let occupant = marker.to_occupant(2.into());
            assert_eq!(occupant.owner.as_str(), owner);
            assert_eq!(occupant.grant.to_string(), "000000003a4c9e400000000000000002");
            let read = Marker::of(&occupant.into_holder(&marker.name, marker.token)).unwrap();
            assert_eq!((read.mode, read.epoch), (marker.mode, marker.epoch));
            assert_eq!(read.is_flagged, marker.is_flagged);
        }
        let entry = EntryKey { epoch: Epoch(255), id: 2.into() };
        let key = entry.in_store(&"job".parse().unwrap());
        assert_eq!(key.label(), "00000000000000ff-00000000000000000000000000000002");
        assert_eq!(EntryKey::of(&key), Some(entry));
    }

    #[test]
    fn owner_name_alone_makes_no_marker() {
        let marker = marker(Mode::Shared, false);
        let occupant = Occupant { grant: GrantId::random(), ..marker.to_occupant(2.into()) };
        assert!(Marker::of(&occupant.into_holder(&marker.name, marker.token)).is_none());
    }
}
