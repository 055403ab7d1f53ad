//! ZooKeeper's watches fire once and belong to one connection. Each read of a node that somebody
//! waits on sets one, and each that fires is answered with another read. A listing sets one on
//! the folder, for new leases.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};
use lease_core::backend::{AuxiliaryKey, AuxiliaryStore, Changes};
use lease_core::{Error, LeaseName, Result};

use crate::cache::WatchCache;
use crate::record::Version;
use crate::requests::{Requests, Watch};

/// Reports changes, until the connection ends.
pub(crate) async fn forward(requests: &Requests, changes: &Changes<Version>) -> Result<()> {
    let follow = requests.failover.follow(|session| async move {
        let mut paths = session.events.listen();
        let watch = Arc::new(Watch { changes: changes.clone(), cache: WatchCache::default() });
        *requests.watch.lock() = Some(Arc::clone(&watch));
        let _until_the_end = Watching(requests);
        // Every waiter now reads its lease, which sets the watches on this connection.
        changes.started();
        let fired = stream::poll_fn(|context| paths.poll_recv(context));
        let reports = fired.for_each_concurrent(64, |path| report(requests, path, &watch)).boxed();
        session.events.broken.run_until_cancelled(reports).await;
        Err(Error::Unavailable("the connection has closed".into()))
    });
    follow.await
}

async fn report(requests: &Requests, path: String, watch: &Watch) {
    let changes = &watch.changes;
    if path == requests.nodes.folder {
        return changes.appeared();
    } else if let Some(name) = requests.nodes.name(&path) {
        // Whoever is woken may list again.
        watch.cache.forget(&name);
        return report_lease(requests, &name, changes).await;
    }
    match requests.nodes.auxiliary_key(&path) {
        // It may only have been renewed. The waiter's next look sets the watch again.
        Some(AuxiliaryKey::Entry(name, place)) => changes.waiter_left(&name, place.id),
        Some(key @ AuxiliaryKey::Session(session)) => {
            if let Ok(Some(record)) = requests.read(&key).await {
                changes.saw_session(session, record);
            }
        }
        Some(AuxiliaryKey::Side(_)) | None => {}
    }
}

/// Reports a change of a lease's node, or of its children.
async fn report_lease(requests: &Requests, name: &LeaseName, changes: &Changes<Version>) {
    if changes.is_wanted(name) {
        // After an error the waiters look for themselves, and find it.
        let node = requests.read_lease(name).await.unwrap_or(None);
        changes.saw(
            name,
            node.and_then(|(data, stat)| requests.nodes.decode(name, &data, &stat).ok()),
        );
    }
    if changes.is_queue_wanted(name) {
        changes.saw_queue(name, &requests.list_queue(name).await.unwrap_or_default());
    }
}

struct Watching<'a>(&'a Requests);

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        *self.0.watch.lock() = None;
    }
}
