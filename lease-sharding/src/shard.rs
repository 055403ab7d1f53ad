//! From an entity's id to its shard. Every release must map them alike.

use std::fmt;
use std::ops::RangeInclusive;

use twox_hash::XxHash64;

/// Hashes an entity's id: the upper half of its XXH64, with seed 0.
pub fn entity_hash(entity: &str) -> u32 {
    (XxHash64::oneshot(0, entity.as_bytes()) >> 32) as u32
}

/// One shard of a group. It is shown as its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shard {
    pub(crate) id: u32,
    pub(crate) count: u32,
}

impl Shard {
    /// Returns the shard of `entity`, in a group with `count` of them.
    pub fn of(entity: &str, count: u32) -> Self {
        Self { id: ((u64::from(entity_hash(entity)) * u64::from(count)) >> 32) as u32, count }
    }

    /// Returns its number, from zero.
    pub fn id(self) -> u32 {
        self.id
    }

    /// Returns the [hashes](entity_hash) of its entities. Store an entity's hash, and this finds it under any
    /// number of shards.
    pub fn hashes(self) -> RangeInclusive<u32> {
        let first = |id: u32| (u64::from(id) << 32).div_ceil(self.count.max(1).into());
        first(self.id) as u32..=(first(self.id + 1) - 1) as u32
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entities_map_to_the_same_shards_in_every_release() {
        for (entity, hash, of_256, of_100) in [
            ("", 0xef46db37, 239, 93),
            ("cart-1", 0xcc365a10, 204, 79),
            ("报告", 0x6c921057, 108, 42),
            ("an id that is longer than thirty-two bytes", 0x8aebf008, 138, 54),
        ] {
            assert_eq!(entity_hash(entity), hash);
            assert_eq!((Shard::of(entity, 256).id, Shard::of(entity, 100).id), (of_256, of_100));
        }
    }

    #[test]
    fn hash_ranges_are_exactly_the_shards() {
        for count in [1, 3, 100, 256, 4095] {
            let shard_of = |hash: u32| ((u64::from(hash) * u64::from(count)) >> 32) as u32;
            let mut next = 0;
            for id in 0..count {
                let (first, last) = Shard { id, count }.hashes().into_inner();
                assert_eq!((u64::from(first), shard_of(first), shard_of(last)), (next, id, id));
                next = u64::from(last) + 1;
            }
            assert_eq!(next, 1 << 32);
        }
    }
}
