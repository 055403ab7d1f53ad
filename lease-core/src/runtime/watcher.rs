//! Runs the store's watch for as long as anybody waits.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::backend::hints::Hints;
use crate::backend::store::LeaseStore;
use crate::types::backoff::Backoff;
use crate::types::error::Error;

/// How long the watch may outlive the last waiter, so that a run of waits shares one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

const FIRST_RETRY: Duration = Duration::from_millis(40);

pub(crate) struct Watcher {
    pub(crate) hints: Hints,
    store: Arc<dyn LeaseStore>,
    longest_retry: Duration,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Watcher {
    pub(super) fn new(store: Arc<dyn LeaseStore>, longest_retry: Duration) -> Self {
        Self { hints: Hints::new(), store, longest_retry, task: Mutex::default() }
    }

    /// Starts the watch, unless it runs. A subscriber calls this before it waits, so one who never
    /// has to wait costs the store nothing.
    pub(crate) fn start(self: &Arc<Self>) {
        let mut task = self.task.lock();
        if task.as_ref().is_none_or(JoinHandle::is_finished) {
            self.hints.watch_ended();
            let watcher = Arc::clone(self);
            *task = Some(tokio::spawn(async move {
                tokio::select! {
                    () = watcher.keep_watching() => {}
                    () = watcher.nobody_waits() => {}
                }
            }));
        }
    }

    pub(super) fn stop(&self) {
        if let Some(task) = self.task.lock().take() {
            task.abort();
        }
    }

    async fn keep_watching(&self) {
        let mut backoff = Backoff::new(FIRST_RETRY, self.longest_retry);
        loop {
            match self.store.watch(&self.hints).await {
                Err(Error::Unsupported(_)) => {
                    self.hints.watch_ended();
                    return std::future::pending().await;
                }
                Err(error) => tracing::debug!("change hints broke off: {error}"),
                Ok(()) => {}
            }
            if self.hints.watch_ended() {
                backoff.reset();
            }
            sleep(backoff.next_delay()).await;
        }
    }

    async fn nobody_waits(&self) {
        loop {
            sleep(IDLE_TIMEOUT).await;
            // Under the lock, so that the next waiter starts a new task.
            let mut task = self.task.lock();
            if !self.hints.has_subscribers() {
                self.hints.watch_ended();
                *task = None;
                return;
            }
        }
    }
}
