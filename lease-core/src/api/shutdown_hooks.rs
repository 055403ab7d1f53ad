//! Work that must stop before the leases that it runs under do.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct ShutdownHooks {
    registered: Mutex<Registered>,
    /// A second shutdown must not overtake the hook that the first is running.
    one_at_a_time: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Registered {
    by_number: BTreeMap<u64, BoxFuture<'static, ()>>,
    next_number: u64,
}

/// Keeps a [hook](crate::LeaseProvider::before_shutdown) registered until it is dropped.
#[must_use = "dropping it removes the hook"]
pub struct ShutdownHook {
    hooks: Weak<ShutdownHooks>,
    number: u64,
}

impl ShutdownHooks {
    pub(super) fn add(self: &Arc<Self>, hook: BoxFuture<'static, ()>) -> ShutdownHook {
        let mut registered = self.registered.lock();
        let number = registered.next_number;
        registered.next_number += 1;
        registered.by_number.insert(number, hook);
        ShutdownHook { hooks: Arc::downgrade(self), number }
    }

    /// Runs each hook to its end, the newest first.
    pub(super) async fn run(&self) {
        let _turn = self.one_at_a_time.lock().await;
        while let Some(hook) = self.take_newest() {
            hook.await;
        }
    }

    fn take_newest(&self) -> Option<BoxFuture<'static, ()>> {
        self.registered.lock().by_number.pop_last().map(|(_, hook)| hook)
    }
}

impl Drop for ShutdownHook {
    fn drop(&mut self) {
        let Some(hooks) = self.hooks.upgrade() else { return };
        // The hook is dropped once the lock is free, since it may own other hooks.
        let _hook = hooks.registered.lock().by_number.remove(&self.number);
    }
}

impl fmt::Debug for ShutdownHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShutdownHook").finish_non_exhaustive()
    }
}
