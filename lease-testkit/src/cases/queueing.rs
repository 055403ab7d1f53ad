//! Waiters that run beside a case, and a look at their queue.

use std::sync::Arc;
use std::time::Duration;

use lease_core::{LeaseGuard, LeaseHandle};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::scene::NAME;
use crate::{Node, eventually, soon};

/// A wait in a task of its own. Dropping it gives up.
pub(super) struct Waiting<T = LeaseGuard>(AbortOnDropHandle<T>);

impl<T> Waiting<T> {
    /// Awaits its end, and panics with `what` if that does not come.
    pub(super) async fn served(self, what: &str) -> T {
        soon(what, self.0).await.unwrap()
    }
}

/// Starts to wait for a lease.
pub(super) fn start_waiting(lease: &LeaseHandle) -> Waiting {
    let lease = lease.clone();
    Waiting(AbortOnDropHandle::new(tokio::spawn(async move { lease.hold().await.unwrap() })))
}

/// The owners who have had a lease, in their order.
#[derive(Clone, Default)]
pub(super) struct Turns(Arc<Mutex<Vec<String>>>);

impl Turns {
    /// Starts to wait for a lease, notes the turn, and soon releases.
    pub(super) fn start_waiting(&self, lease: &LeaseHandle) -> Waiting<()> {
        let lease = lease.clone();
        let turns = self.clone();
        let note_turn = async move |guard: &LeaseGuard| {
            turns.0.lock().push(guard.settings().owner.to_string());
            sleep(Duration::from_millis(50)).await;
        };
        Waiting(AbortOnDropHandle::new(tokio::spawn(
            async move { lease.run(note_turn).await.unwrap() },
        )))
    }

    /// Returns the owners, once all these waits have ended.
    pub(super) async fn after(&self, waits: Vec<Waiting<()>>) -> Vec<String> {
        for wait in waits {
            wait.served("each waiter gets its turn").await;
        }
        self.0.lock().clone()
    }
}

/// Returns the owners in the queue of the lease `job`, as `node` sees it.
pub(super) async fn queue(node: &Node) -> Vec<String> {
    let waiters = node.inspector().waiters(NAME).await.unwrap();
    waiters.iter().map(|waiter| waiter.owner.to_string()).collect()
}

/// Waits until `owner` is in that queue.
pub(super) async fn await_queued(node: &Node, owner: &str) {
    eventually("the waiter is in the queue", async || {
        queue(node).await.iter().any(|it| it == owner)
    })
    .await;
}
