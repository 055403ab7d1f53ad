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
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{ConnectError, Connection, connect};
use super::error::invalid;
use super::settings::Settings;

/// How long a server that has no room for another connection is not asked again.
const FULL_SERVER_PAUSE: Duration = Duration::from_secs(1);

/// A statement's parameter, and its SQL type.
pub(crate) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(crate) struct Pool {
    connections: managed::Pool<Manager>,
    /// The longest that a caller waits for a connection.
    wait_limit: Duration,
    /// It starts at the first use, because there may be no runtime before that.
    idle_closer: OnceLock<AbortOnDropHandle<()>>,
}

impl Pool {
    /// Reads a connection string and the environment. It does not connect yet.
    pub(crate) fn new(connection_string: &str, wait_limit: Duration) -> Result<Self> {
        let settings = Arc::new(Settings::new(connection_string)?);
        let max_connections = settings.max_connections;
        // Connecting gives up first, because its error can name the server.
        let manager = Manager {
            settings,
            connect_limit: wait_limit.mul_f64(0.9),
            full_server: Mutex::default(),
            given_back: Notify::new(),
        };
        // Taking the last one used lets the others fall idle.
        let builder = managed::Pool::builder(manager).queue_mode(QueueMode::Lifo);
        let connections = builder.max_size(max_connections).build().map_err(invalid)?;
        Ok(Self { connections, wait_limit, idle_closer: OnceLock::new() })
    }

    /// Takes a connection, for one statement.
    pub(crate) async fn get(&self) -> Result<PooledConnection> {
        self.idle_closer.get_or_init(|| {
            let idle_timeout = self.connections.manager().settings.idle_timeout;
            AbortOnDropHandle::new(tokio::spawn(close_idle(self.connections.weak(), idle_timeout)))
        });
        let mut last_refusal = None;
        let take = async {
            loop {
                match self.connections.get().await {
                    Ok(connection) => {
                        return Ok(PooledConnection { object: Some(connection), is_sound: true });
                    }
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
        let outcome = timeout(self.wait_limit, take).await;
        outcome.unwrap_or_else(|_| Err(last_refusal.unwrap_or_else(|| self.none_was_free())))
    }

    fn none_was_free(&self) -> Error {
        let size = self.connections.status().max_size;
        let limit = self.wait_limit;
        let why = format!("none of {size} connections to PostgreSQL was free within {limit:?}");
        Error::Timeout(format!("{why} (`max-connections`)").into())
    }
}

/// A connection that goes back to the pool unless its statement has failed, or is unanswered.
///
/// After a failure it may lead to a server that is no longer the primary. If it is dropped while it
/// waits, it may never be answered.
pub(crate) struct PooledConnection {
    object: Option<Object<Manager>>,
    is_sound: bool,
}

impl PooledConnection {
    /// Runs one statement, in one round trip. It leaves nothing in the session, so it works through
    /// a pooler that gives each transaction another one.
    pub(crate) async fn query(
        mut self,
        statement: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        self.is_sound = false;
        let rows = self.connection().client.query_typed(statement, parameters).await?;
        self.is_sound = true;
        Ok(rows)
    }

    /// Runs several statements as one transaction.
    pub(crate) async fn run_script(mut self, script: &str) -> Result<(), tokio_postgres::Error> {
        self.is_sound = false;
        self.connection().client.batch_execute(script).await?;
        self.is_sound = true;
        Ok(())
    }

    fn connection(&self) -> &Connection {
        self.object.as_ref().expect("it is taken only when this value ends")
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        let Some(object) = self.object.take() else { return };
        if !self.is_sound {
            return Object::take(object).task.abort();
        }
        let pool = Object::pool(&object);
        drop(object);
        if let Some(pool) = pool {
            pool.manager().given_back.notify_one();
        }
    }
}

struct Manager {
    settings: Arc<Settings>,
    connect_limit: Duration,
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
        let outcome = connect(&self.settings, self.connect_limit).await;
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
