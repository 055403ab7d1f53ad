//! ZooKeeper's watches fire once and belong to one connection. Each read of a lease that somebody
//! waits on sets one, and each that fires is answered with another read. A listing sets one on
//! the folder, for new leases.

use futures_util::{FutureExt, StreamExt, stream};
use lease_core::backend::{Changes, RecordStore};
use lease_core::{Error, Result};

use crate::record::Version;
use crate::store::ZooKeeperStore;

impl ZooKeeperStore {
    pub(crate) async fn forward(&self, changes: Changes<Version>) -> Result<()> {
        let changes = &changes;
        let follow = self.connection.follow(|session| async move {
            let mut paths = session.events.listen();
            *self.changes.lock() = Some(changes.clone());
            let _until_the_end = Watching(self);
            // Every waiter now reads its lease, which sets the watches on this connection.
            changes.started();
            let fired = stream::poll_fn(|context| paths.poll_recv(context));
            let rereads = fired.for_each_concurrent(64, |path| self.reread(path, changes)).boxed();
            session.events.broken.run_until_cancelled(rereads).await;
            Err(Error::Unavailable("the connection has closed".into()))
        });
        follow.await
    }

    async fn reread(&self, path: String, changes: &Changes<Version>) {
        if path == self.nodes.folder {
            changes.appeared();
        } else if let Some(name) = self.nodes.name(&path).filter(|name| changes.is_wanted(name)) {
            // After an error the waiters look for themselves, and find it.
            changes.saw(&name, self.get(&name).await.unwrap_or(None));
        }
    }
}

struct Watching<'a>(&'a ZooKeeperStore);

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        *self.0.changes.lock() = None;
    }
}
