//! Finds the live instance for a name, an owner and a mode.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::types::error::Result;
use crate::types::mode::Mode;
use crate::types::names::{LeaseName, OwnerName};

type Key = (LeaseName, OwnerName, Mode);

/// A map that keeps no instance alive.
pub(super) struct Registry<T> {
    entries: Mutex<HashMap<Key, Weak<T>>>,
}

/// Removes an instance's entry when it is dropped with that instance.
pub(super) struct Registration<T> {
    registry: Arc<Registry<T>>,
    key: Key,
}

impl<T> Registry<T> {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { entries: Mutex::default() })
    }

    /// Returns the live instance. If there is none, it makes one from what `prepare` returns.
    pub(super) fn get_or_insert<P>(
        self: &Arc<Self>,
        key: Key,
        prepare: impl FnOnce() -> Result<P>,
        make: impl FnOnce(P, Registration<T>) -> T,
    ) -> Result<Arc<T>> {
        let mut entries = self.entries.lock();
        if let Some(instance) = entries.get(&key).and_then(Weak::upgrade) {
            return Ok(instance);
        }
        // This comes first, since a registration must not be dropped under the lock.
        let prepared = prepare()?;
        let registration = Registration { registry: Arc::clone(self), key: key.clone() };
        let instance = Arc::new(make(prepared, registration));
        entries.insert(key, Arc::downgrade(&instance));
        Ok(instance)
    }

    pub(super) fn all(&self) -> Vec<Arc<T>> {
        self.entries.lock().values().filter_map(Weak::upgrade).collect()
    }
}

impl<T> Drop for Registration<T> {
    fn drop(&mut self) {
        let mut entries = self.registry.entries.lock();
        // A new instance may have taken the entry already.
        if entries.get(&self.key).is_some_and(|instance| instance.strong_count() == 0) {
            entries.remove(&self.key);
        }
    }
}
