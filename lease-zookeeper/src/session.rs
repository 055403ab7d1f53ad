//! A client on a runtime of its own.
//!
//! When its socket breaks, either library reconnects by itself, and dropping it does not stop that.
//! zookeeper-async does so for ever, sometimes in a busy loop, and without its watches and
//! credentials. So each client's runtime is torn down at the first disconnection.

use std::sync::Arc;

use lease_core::{Error, Result};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use zookeeper_async::{ZkError, ZkResult};

use crate::client::{CLOSE_TIMEOUT, Client, Events};

/// One TCP connection and its session. Dropping it closes both.
pub(crate) struct Session {
    client: Arc<dyn Client>,
    pub(crate) events: Events,
    _close: DropGuard,
}

impl Session {
    /// Starts a thread with a runtime, and runs `connect` there.
    pub(crate) async fn start<C, F>(store: &str, connect: impl FnOnce(Events) -> F) -> Result<Self>
    where
        C: Client + 'static,
        F: Future<Output = Result<C>> + Send + 'static,
    {
        let events = Events::default();
        let closed = CancellationToken::new();
        let close = closed.clone().drop_guard();
        let (connected, client) = oneshot::channel();
        let serve = serve(connect(events.clone()), connected, events.broken.clone(), closed);
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map(|runtime| runtime.block_on(serve))
        };
        let thread = std::thread::Builder::new().name("lease-zookeeper".to_owned());
        thread.spawn(run).map_err(|error| Error::transport(store, error))?;
        let not_started =
            |_| Error::Unavailable(format!("the client for {store} could not start").into());
        let client = client.await.map_err(not_started)??;
        Ok(Self { client, events, _close: close })
    }

    pub(crate) fn client(&self) -> &dyn Client {
        &*self.client
    }

    /// Awaits a request of [`client`](Self::client). No answer counts once the connection has broken,
    /// since it may come from a new one that has no credentials.
    pub(crate) async fn ask<T>(&self, request: impl Future<Output = ZkResult<T>>) -> ZkResult<T> {
        let broken = &self.events.broken;
        let answer = broken.run_until_cancelled(request).await;
        answer.filter(|_| !broken.is_cancelled()).unwrap_or(Err(ZkError::ConnectionLoss))
    }
}

/// Connects, hands the client over, and returns when its connection has broken or been closed.
async fn serve<C: Client + 'static>(
    connect: impl Future<Output = Result<C>>,
    connected: oneshot::Sender<Result<Arc<dyn Client>>>,
    broken: CancellationToken,
    closed: CancellationToken,
) {
    let _broken_at_the_end = broken.clone().drop_guard();
    let Some(result) = closed.run_until_cancelled(connect).await else { return };
    let result = result.map(|client| Arc::new(client) as Arc<dyn Client>);
    let _ = connected.send(result.clone());
    let Ok(client) = result else { return };
    if broken.run_until_cancelled(closed.cancelled()).await.is_some() {
        let _ = timeout(CLOSE_TIMEOUT, client.close()).await;
    }
}
