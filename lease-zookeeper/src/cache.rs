//! The leases that listings have read with a watch. Each is kept until that watch fires or ends.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use lease_core::LeaseName;
use parking_lot::Mutex;

use crate::record::Record;

/// The place for one lease's record. It is taken before the read, so that a watch which fires before
/// the answer is stored cannot be missed: the answer then goes to a slot that is no longer in the cache.
pub(crate) type Slot = Arc<OnceLock<Record>>;

#[derive(Default)]
pub(crate) struct WatchCache(Mutex<HashMap<LeaseName, Slot>>);

impl WatchCache {
    pub(crate) fn slot(&self, name: &LeaseName) -> Slot {
        Arc::clone(self.0.lock().entry(name.clone()).or_default())
    }

    pub(crate) fn forget(&self, name: &LeaseName) {
        self.0.lock().remove(name);
    }
}
