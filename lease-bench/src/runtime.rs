//! Tokio runtimes. Each store gets its own, so that no client outlives its server. Some would spin.

use tokio::runtime::Builder;

/// Runs `work` on a new runtime with a single thread.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Runs `work` as the main future of a new runtime that has a worker for each core.
pub(crate) fn block_on_multi_thread<T>(work: impl Future<Output = T>) -> T {
    Builder::new_multi_thread().enable_all().build().unwrap().block_on(work)
}
