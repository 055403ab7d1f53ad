//! Bounds on the number of calls.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::settings::CallSettings;
use crate::transport::CallError;

/// A semaphore with a permit for each call, and the error for a call that gets none.
pub(super) struct CallLimit {
    permits: Arc<Semaphore>,
    busy: CallError,
}

impl CallLimit {
    /// Limits the calls that wait for a host.
    pub(super) fn waiting(settings: &CallSettings) -> Self {
        Self::new(settings.buffer_size, "waiting for a host", "buffer-size")
    }

    /// Limits the calls on their way from this node.
    pub(super) fn sending(settings: &CallSettings) -> Self {
        Self::new(settings.max_calls, "on their way", "max-calls")
    }

    /// Limits the calls that run on this node.
    pub(super) fn running(settings: &CallSettings) -> Self {
        Self::new(settings.max_calls, "running", "max-calls")
    }

    fn new(calls: usize, state: &str, key: &str) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(calls.min(Semaphore::MAX_PERMITS))),
            busy: CallError::Busy(format!("{calls} calls are already {state} (`{key}`)")),
        }
    }

    pub(super) fn try_acquire(&self) -> Result<OwnedSemaphorePermit, CallError> {
        Arc::clone(&self.permits).try_acquire_owned().map_err(|_| self.busy.clone())
    }
}
