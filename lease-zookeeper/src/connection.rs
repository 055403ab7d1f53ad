//! The client library, fenced in.
//!
//! When its socket breaks, that library reconnects by itself: for ever, sometimes in a busy loop,
//! and without its watches and credentials. Dropping it stops none of its tasks. So each client runs
//! on a runtime of its own, which is torn down at the first disconnection.

use std::sync::Arc;
use std::time::Duration;

use lease_core::backend::{Address, Dial, Secret};
use lease_core::{Error, Result, async_trait};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use zookeeper_async::{WatchedEvent, ZkError, ZkResult, ZkState, ZooKeeper};

/// Only says how soon the server forgets a dead client's watches.
const SESSION_TIMEOUT: Duration = Duration::from_secs(20);
const GOODBYE: Duration = Duration::from_millis(500);

pub(crate) struct Ensemble {
    pub(crate) endpoints: Vec<Address>,
    pub(crate) credentials: Option<(String, Secret)>,
    /// The parent of all lease nodes.
    pub(crate) folder: String,
}

impl Ensemble {
    /// Names the whole ensemble in messages.
    pub(crate) fn name(&self) -> String {
        format!("ZooKeeper at {}", Address::join(&self.endpoints))
    }
}

/// One TCP connection and its session.
pub(crate) struct Session {
    client: Arc<ZooKeeper>,
    /// Where the paths of fired watches go, while anybody listens.
    listener: Arc<Mutex<Option<mpsc::UnboundedSender<String>>>>,
    pub(crate) broken: CancellationToken,
    _close: DropGuard,
}

#[async_trait]
impl Dial for Ensemble {
    type Client = Session;

    fn endpoints(&self) -> usize {
        self.endpoints.len()
    }

    async fn dial(&self, endpoint: usize) -> Result<Session> {
        let address = &self.endpoints[endpoint];
        let store = format!("ZooKeeper at {address}");
        // The library would block to resolve the name, and never report a refusal.
        let probe = TcpStream::connect((address.host.as_str(), address.port)).await;
        let peer = probe
            .and_then(|probe| probe.peer_addr())
            .map_err(|error| Error::transport(&store, error))?;
        let session = Session::start(peer.to_string())
            .await
            .map_err(|error| Error::transport(&store, error))?;

        let login = match &self.credentials {
            Some((user, password)) => Some(format!("{user}:{}", password.reveal()?)),
            None => None,
        };
        // Connecting returns before the handshake, so only an answer shows that the server serves.
        let greet = async |client: &ZooKeeper| match login {
            Some(login) => client.add_auth("digest", login.into_bytes()).await,
            None => client.exists("/", false).await.map(drop),
        };
        let greeted = session.ask(greet(session.client())).await;
        greeted.map_err(|error| crate::error::convert(&store, error))?;
        Ok(session)
    }
}

impl Session {
    async fn start(peer: String) -> std::io::Result<Self> {
        let (closed, broken) = (CancellationToken::new(), CancellationToken::new());
        let listener = Arc::new(Mutex::new(None::<mpsc::UnboundedSender<String>>));
        let (connected, client) = oneshot::channel();
        let close = closed.clone().drop_guard();

        let (events, on_break) = (Arc::clone(&listener), broken.clone());
        let on_event = move |event: WatchedEvent| {
            events.lock().as_ref().zip(event.path).map(|(listener, path)| listener.send(path));
        };
        let serve = async move {
            let _broken_at_the_end = on_break.clone().drop_guard();
            let connect =
                ZooKeeper::connect_with_retry_time(&peer, SESSION_TIMEOUT, on_event, GOODBYE);
            let Some(Ok(client)) = closed.run_until_cancelled(connect).await else { return };
            // Its tasks have not run yet, since they share this thread. So no change is missed.
            let on_change = on_break.clone();
            client.add_listener(move |state| {
                if state != ZkState::Connected {
                    on_change.cancel();
                }
            });
            let client = Arc::new(client);
            let _ = connected.send(Arc::clone(&client));
            if on_break.run_until_cancelled(closed.cancelled()).await.is_some() {
                let _ = tokio::time::timeout(GOODBYE, client.close()).await;
            }
        };
        std::thread::Builder::new().name("lease-zookeeper".to_owned()).spawn(move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .map(|it| it.block_on(serve))
        })?;
        let client =
            client.await.map_err(|_| std::io::Error::other("the client could not start"))?;
        Ok(Self { client, listener, broken, _close: close })
    }

    pub(crate) fn client(&self) -> &ZooKeeper {
        &self.client
    }

    /// Awaits a request of [`client`](Self::client). No answer counts once the connection has broken,
    /// since it may come from a new one that has no credentials.
    pub(crate) async fn ask<T>(&self, request: impl Future<Output = ZkResult<T>>) -> ZkResult<T> {
        let answer = self.broken.run_until_cancelled(request).await;
        answer.filter(|_| !self.broken.is_cancelled()).unwrap_or(Err(ZkError::ConnectionLoss))
    }

    pub(crate) fn listen(&self) -> mpsc::UnboundedReceiver<String> {
        let (sender, paths) = mpsc::unbounded_channel();
        *self.listener.lock() = Some(sender);
        paths
    }
}
