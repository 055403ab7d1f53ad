//! Connections that are opened when they are needed, and closed when they are idle.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use deadpool::managed::{
    self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult, WeakPool,
};
use lease_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{ConnectError, Connection};
use super::connector::Connector;
use super::error::invalid;
use super::settings::Settings;

/// How long a server that has no room for another connection is not asked again.
const FULL_SERVER_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct OwnPool {
    connections: managed::Pool<Manager>,
    /// It starts at the first use, because there may be no runtime before that.
    idle_closer: OnceLock<AbortOnDropHandle<()>>,
}

impl OwnPool {
    pub(super) fn new(connector: Arc<Connector>) -> Result<Self> {
        let max_connections = connector.settings.max_connections;
        let manager =
            Manager { connector, full_server: Mutex::default(), given_back: Notify::new() };
        // Taking the last one used lets the others fall idle.
        let builder = managed::Pool::builder(manager).queue_mode(QueueMode::Lifo);
        let connections = builder.max_size(max_connections).build().map_err(invalid)?;
        Ok(Self { connections, idle_closer: OnceLock::new() })
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.connections.manager().connector.settings
    }

    pub(super) async fn get(&self, wait_limit: Duration) -> Result<Object<Manager>> {
        self.idle_closer.get_or_init(|| {
            let close = close_idle(self.connections.weak(), self.settings().idle_timeout);
            AbortOnDropHandle::new(tokio::spawn(close))
        });
        let mut last_refusal = None;
        let take = async {
            loop {
                match self.connections.get().await {
                    Ok(connection) => return Ok(connection),
                    // One of the pool's own may be free soon.
                    Err(PoolError::Backend(refusal)) if refusal.is_server_full => {
                        last_refusal = Some(refusal.error);
                    }
                    Err(PoolError::Backend(failure)) => return Err(failure.error),
                    // The pool is never closed, and has no hook and no timeout of its own.
                    Err(_) => return Err(Error::ShutDown),
                }
            }
        };
        let outcome = timeout(wait_limit, take).await;
        outcome
            .unwrap_or_else(|_| Err(last_refusal.unwrap_or_else(|| self.none_was_free(wait_limit))))
    }

    /// Closes the unused connections that have been open for `age` or longer.
    pub(super) fn close_older(&self, age: Duration) {
        self.connections.retain(|_, metrics| metrics.age() < age);
    }

    fn none_was_free(&self, limit: Duration) -> Error {
        let size = self.connections.status().max_size;
        let why = format!("none of {size} connections to PostgreSQL was free within {limit:?}");
        Error::Timeout(format!("{why} (`max-connections`)").into())
    }
}

/// Returns a connection to its pool.
pub(super) fn give_back(connection: Object<Manager>) {
    let pool = Object::pool(&connection);
    drop(connection);
    if let Some(pool) = pool {
        pool.manager().given_back.notify_one();
    }
}

pub(super) struct Manager {
    connector: Arc<Connector>,
    full_server: Mutex<Option<FullServer>>,
    given_back: Notify,
}

/// The last time that the server had no room for another connection.
#[derive(Clone)]
struct FullServer {
    refusal: ConnectError,
    ask_again_at: Instant,
}

impl managed::Manager for Manager {
    type Type = Connection;
    type Error = ConnectError;

    async fn create(&self) -> Result<Connection, ConnectError> {
        let full_server = self.full_server.lock().clone();
        if let Some(full) = full_server.filter(|full| Instant::now() < full.ask_again_at) {
            // The caller looks in the pool again, when there is reason to.
            let _ = timeout_at(full.ask_again_at, self.given_back.notified()).await;
            return Err(full.refusal);
        }
        // Boxed, or the future of every statement would have room for a TLS handshake.
        let outcome = Box::pin(self.connector.open()).await.map(|(connection, _)| connection);
        if let Err(refusal) = &outcome
            && refusal.is_server_full
        {
            let ask_again_at = Instant::now() + FULL_SERVER_PAUSE;
            *self.full_server.lock() = Some(FullServer { refusal: refusal.clone(), ask_again_at });
        }
        outcome
    }

    async fn recycle(
        &self,
        connection: &mut Connection,
        _: &Metrics,
    ) -> RecycleResult<ConnectError> {
        if connection.client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

async fn close_idle(pool: WeakPool<Manager>, idle_timeout: Duration) {
    loop {
        sleep(idle_timeout / 4).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.retain(|_, metrics| metrics.last_used() < idle_timeout);
    }
}
