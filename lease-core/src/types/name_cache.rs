//! What a client remembers of each lease name, in memory that levels off.

use std::collections::HashMap;
use std::time::Duration;

use super::clock::Moment;
use super::names::LeaseName;
use super::settings::HeartbeatTimeout;

/// Up to this many names nothing is forgotten, so a contender that asks once a day still knows what
/// it saw the day before.
const ALWAYS_KEPT: usize = 1024;

/// The most names that outlast a clean-up, however recent the others are.
const MOST_KEPT: usize = 200_000;

/// A map that, as it grows, forgets the names that nobody has looked at for a while.
pub(crate) struct NameCache<V> {
    entries: HashMap<LeaseName, Entry<V>>,
    /// The size at which the next clean-up is due. It doubles, so an insert costs O(1) on average.
    clean_up_at: usize,
}

struct Entry<V> {
    value: V,
    needed_until: Moment,
}

impl<V> NameCache<V> {
    pub(crate) fn new() -> Self {
        Self { entries: HashMap::new(), clean_up_at: ALWAYS_KEPT }
    }

    /// Remembers something about a holder with this timeout. Whoever waits for that holder looks
    /// again well before it may be forgotten.
    pub(crate) fn insert(
        &mut self,
        name: &LeaseName,
        value: V,
        ttl: HeartbeatTimeout,
        now: Moment,
    ) {
        let needed_until =
            now + ttl.finite_or_default().saturating_mul(2).max(Duration::from_secs(60));
        self.entries.insert(name.clone(), Entry { value, needed_until });
        if self.entries.len() > self.clean_up_at {
            self.clean_up(now);
        }
    }

    pub(crate) fn get(&self, name: &LeaseName) -> Option<&V> {
        self.entries.get(name).map(|entry| &entry.value)
    }

    pub(crate) fn get_mut(&mut self, name: &LeaseName) -> Option<&mut V> {
        self.entries.get_mut(name).map(|entry| &mut entry.value)
    }

    pub(crate) fn remove(&mut self, name: &LeaseName) -> Option<V> {
        self.entries.remove(name).map(|entry| entry.value)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &LeaseName> {
        self.entries.keys()
    }

    fn clean_up(&mut self, now: Moment) {
        let needed = self.entries.drain().filter(|(_, entry)| now < entry.needed_until);
        self.entries = needed.take(MOST_KEPT).collect();
        self.clean_up_at = (self.entries.len() * 2).max(ALWAYS_KEPT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(cache: &mut NameCache<()>, numbers: std::ops::Range<usize>, now: Moment) {
        for number in numbers {
            cache.insert(&number.to_string().parse().unwrap(), (), HeartbeatTimeout::Infinite, now);
        }
    }

    #[test]
    fn few_names_are_kept_for_ever_and_many_while_they_are_needed() {
        let first = "0".parse().unwrap();
        let next_day = Moment::from_nanos(0) + Duration::from_secs(86_400);
        let mut cache = NameCache::new();
        fill(&mut cache, 0..1, Moment::from_nanos(0));
        fill(&mut cache, 1..ALWAYS_KEPT, next_day);
        assert!(cache.get(&first).is_some());
        fill(&mut cache, ALWAYS_KEPT..10_000, next_day);
        assert!(cache.get(&first).is_none());
        assert_eq!(cache.names().count(), 9_999);
    }

    #[test]
    fn burst_of_names_meets_a_limit() {
        let mut cache = NameCache::new();
        fill(&mut cache, 0..MOST_KEPT * 2 + 1, Moment::from_nanos(0));
        assert!(cache.names().count() <= MOST_KEPT * 2);
    }
}
