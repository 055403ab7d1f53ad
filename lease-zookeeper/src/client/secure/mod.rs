//! Connections with TLS or SASL, made by zookeeper-client.

mod tls;
mod types;

use std::collections::HashSet;
use std::sync::Arc;

use lease_core::backend::{Address, Tls};
use lease_core::{Error, Result, async_trait};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use zookeeper_async::{Acl, Stat, ZkError, ZkResult};
use zookeeper_client::{self as library, Acls, EventType, OneshotWatcher, SaslOptions};

use self::tls::TlsSetup;
use super::{Client, CreateMode, Events, SESSION_TIMEOUT};
use crate::error::convert;
use crate::login::{Credentials, Scheme};

/// How often a connection with a login is tried. The library sends the login right behind the request
/// for a session. A server with Netty may answer the two in the wrong order, which ends that try.
const LOGIN_TRIES: usize = 20;

pub(crate) struct SecureClient {
    /// The library ends the session when this is dropped.
    client: Mutex<Option<library::Client>>,
    /// The session's own runtime.
    runtime: Handle,
    /// The paths whose watch has not fired yet.
    watched: Arc<Mutex<HashSet<(String, Watched)>>>,
    events: Events,
}

/// Connects and logs in. It must run on the session's own runtime.
pub(crate) async fn connect(
    store: String,
    address: Address,
    tls: Option<Tls>,
    credentials: Option<Credentials>,
    events: Events,
) -> Result<SecureClient> {
    let tls = tls.map(|keys| TlsSetup::read(&keys, &address)).transpose()?;
    let mut connector =
        library::Client::connector().with_session_timeout(SESSION_TIMEOUT).with_fail_eagerly();
    let tries = if credentials.is_some() { LOGIN_TRIES } else { 1 };
    if let Some(credentials) = credentials {
        connector = match credentials.scheme {
            Scheme::Digest => connector.with_auth("digest", &credentials.digest()),
            Scheme::Sasl => {
                connector.with_sasl(SaslOptions::digest_md5(credentials.user, credentials.password))
            }
        };
    }
    let server = address.to_string();
    let try_once = || async {
        match &tls {
            Some(tls) => {
                connector.clone().with_tls(tls.options.clone()).secure_connect(&server).await
            }
            None => connector.clone().connect(&server).await,
        }
    };
    let mut connected = try_once().await;
    for _ in 1..tries {
        if !matches!(connected, Err(library::Error::NoHosts)) {
            break;
        }
        connected = try_once().await;
    }
    let client = match (connected, tls) {
        (Ok(client), _) => client,
        (Err(library::Error::NoHosts), Some(tls)) => {
            tls.handshake(&store, &address).await?;
            return Err(convert(&store, ZkError::ConnectionLoss));
        }
        (Err(error @ library::Error::Custom(_)), _) => return Err(Error::transport(&store, error)),
        (Err(error), _) => return Err(convert(&store, types::error(error))),
    };

    // Its task has not run yet, since it shares this thread. So no change is missed.
    let mut state = client.state_watcher();
    // A server that demands SASL says so at the first request.
    match client.check_stat("/").await {
        Ok(_) | Err(library::Error::NoAuth) => {}
        Err(error) => return Err(convert(&store, types::error(error))),
    }
    let broken = events.broken.clone();
    tokio::spawn(async move {
        state.changed().await;
        broken.cancel();
    });
    let client = Mutex::new(Some(client));
    Ok(SecureClient { client, runtime: Handle::current(), watched: Arc::default(), events })
}

/// What a watch on a node fires for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Watched {
    Data,
    Children,
}

impl SecureClient {
    /// Makes a request about `path` on the session's runtime, in the order of the calls.
    ///
    /// The library's futures may panic if they outlive its task. There they are dropped with it.
    async fn request<T, F>(
        &self,
        path: &str,
        request: impl FnOnce(library::Client, String) -> F,
    ) -> ZkResult<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, library::Error>> + Send + 'static,
    {
        let client = self.client.lock().clone().ok_or(ZkError::ConnectionLoss)?;
        match self.runtime.spawn(request(client, path.to_owned())).await {
            Ok(answer) => answer.map_err(types::error),
            Err(_) => Err(ZkError::ConnectionLoss),
        }
    }

    /// Reports `path` when `watcher` fires.
    ///
    /// The library gives each read a watcher of its own. One of each kind is enough: the older has yet
    /// to be reported, and its report leads to a read that sets a new watch.
    fn report(&self, path: &str, kind: Watched, watcher: OneshotWatcher) {
        if !self.watched.lock().insert((path.to_owned(), kind)) {
            return;
        }
        let path = path.to_owned();
        let watched = Arc::clone(&self.watched);
        let events = self.events.clone();
        self.runtime.spawn(async move {
            let event = watcher.changed().await;
            watched.lock().remove(&(path.clone(), kind));
            if event.event_type != EventType::Session {
                events.fired(path);
            }
        });
    }
}

#[async_trait]
impl Client for SecureClient {
    async fn exists(&self, path: &str, watch: bool) -> ZkResult<Option<Stat>> {
        if !watch {
            let read = self.request(path, async |client, path| client.check_stat(&path).await);
            return Ok(read.await?.map(types::stat));
        }
        let read =
            self.request(path, async |client, path| client.check_and_watch_stat(&path).await);
        let (stat, watcher) = read.await?;
        self.report(path, Watched::Data, watcher);
        Ok(stat.map(types::stat))
    }

    async fn get_data(&self, path: &str, watch: bool) -> ZkResult<(Vec<u8>, Stat)> {
        if !watch {
            let read = self.request(path, async |client, path| client.get_data(&path).await);
            let (data, stat) = read.await?;
            return Ok((data, types::stat(stat)));
        }
        let read = self.request(path, async |client, path| client.get_and_watch_data(&path).await);
        let (data, stat, watcher) = read.await?;
        self.report(path, Watched::Data, watcher);
        Ok((data, types::stat(stat)))
    }

    async fn get_children(&self, path: &str, watch: bool) -> ZkResult<Vec<String>> {
        if !watch {
            return self
                .request(path, async |client, path| client.list_children(&path).await)
                .await;
        }
        let read =
            self.request(path, async |client, path| client.list_and_watch_children(&path).await);
        let (children, watcher) = read.await?;
        self.report(path, Watched::Children, watcher);
        Ok(children)
    }

    async fn get_acl(&self, path: &str) -> ZkResult<Vec<Acl>> {
        let read = self.request(path, async |client, path| client.get_acl(&path).await);
        let (acl, _stat) = read.await?;
        Ok(acl.iter().map(types::acl).collect())
    }

    async fn create(
        &self,
        path: &str,
        data: &[u8],
        acl: Vec<Acl>,
        mode: CreateMode,
    ) -> ZkResult<(String, Stat)> {
        let is_sequential = matches!(mode, CreateMode::Sequential);
        let data = data.to_vec();
        let acl: Vec<_> = acl.iter().map(types::library_acl).collect();
        let mode = types::library_mode(mode);
        let write = self.request(path, async move |client, path| {
            client.create(&path, &data, &mode.with_acls(Acls::new(&acl))).await
        });
        let (stat, sequence) = write.await?;
        let path = if is_sequential { format!("{path}{sequence}") } else { path.to_owned() };
        Ok((path, types::stat(stat)))
    }

    async fn set_data(&self, path: &str, data: &[u8], version: i32) -> ZkResult<Stat> {
        let data = data.to_vec();
        let write = self.request(path, async move |client, path| {
            client.set_data(&path, &data, Some(version)).await
        });
        write.await.map(types::stat)
    }

    async fn delete(&self, path: &str, version: i32) -> ZkResult<()> {
        self.request(path, async move |client, path| client.delete(&path, Some(version)).await)
            .await
    }

    async fn close(&self) {
        self.client.lock().take();
        self.events.broken.cancelled().await;
    }
}
