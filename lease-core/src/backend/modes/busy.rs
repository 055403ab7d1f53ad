//! Which shared names are busy, so that the next sharer need not read the marker before it writes its
//! entry. This is only a guess: the read that follows the entry decides, as for any joiner.

use parking_lot::Mutex;

use super::marker::Marker;
use crate::types::clock::Moment;
use crate::types::name_cache::NameCache;
use crate::types::names::LeaseName;

/// A right guess saves a read, and a wrong one costs two writes. With fewer entries than this, the
/// marker is too often gone by the next claim.
const FEWEST_ENTRIES: usize = 2;

/// The marker that this client has last joined on each name without queueing.
pub(super) struct BusyMarkers(Mutex<NameCache<Marker>>);

impl BusyMarkers {
    pub(super) fn new() -> Self {
        Self(Mutex::new(NameCache::new()))
    }

    pub(super) fn joined(&self, marker: Marker, now: Moment) {
        let name = marker.name.clone();
        let timeout = marker.timeout;
        self.0.lock().insert(&name, marker, timeout, now);
    }

    /// Notes how many entries a release has left.
    pub(super) fn saw_entries(&self, name: &LeaseName, entries: usize) {
        if entries < FEWEST_ENTRIES {
            self.0.lock().remove(name);
        }
    }

    /// Returns the marker that the name is likely to have still, and forgets it.
    pub(super) fn take(&self, name: &LeaseName) -> Option<Marker> {
        self.0.lock().remove(name)
    }
}
