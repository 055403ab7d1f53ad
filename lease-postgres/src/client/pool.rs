//! Takes a connection for each statement, from a pool of our own or from the application's.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Object, PoolError};
use lease_core::{Error, Result};
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::connector::Connector;
use super::error::{convert_in, spares_the_connection};
use super::own_pool::{Manager, OwnPool, give_back};
use super::schema::Schema;
use super::settings::Settings;

/// A statement's parameter, and its SQL type.
pub type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// A source of connections to one database.
pub struct Pool {
    source: Source,
    /// The longest that a caller waits for a connection.
    wait_limit: Duration,
}

enum Source {
    Own(OwnPool),
    Application(deadpool_postgres::Pool),
}

impl Pool {
    /// Reads a connection string and the environment. It does not connect yet.
    pub fn new(connection_string: &str, wait_limit: Duration) -> Result<Self> {
        let settings = Settings::from_connection_string(connection_string)?;
        Self::with_connector(Arc::new(Connector::new(settings, wait_limit)), wait_limit)
    }

    /// Uses the application's pool.
    pub fn of_application(pool: deadpool_postgres::Pool, wait_limit: Duration) -> Self {
        Self { source: Source::Application(pool), wait_limit }
    }

    pub(crate) fn with_connector(connector: Arc<Connector>, wait_limit: Duration) -> Result<Self> {
        Ok(Self { source: Source::Own(OwnPool::new(connector)?), wait_limit })
    }

    /// Returns the `schema` of the connection string, if it has one.
    pub fn schema(&self) -> Option<&Schema> {
        match &self.source {
            Source::Own(pool) => pool.settings().schema.as_ref(),
            Source::Application(_) => None,
        }
    }

    /// Takes a connection, for one statement.
    pub async fn get(&self) -> Result<PooledConnection> {
        let taken = match &self.source {
            Source::Own(pool) => Taken::Own(pool.get(self.wait_limit).await?),
            Source::Application(pool) => Taken::Borrowed(borrow(pool, self.wait_limit).await?),
        };
        Ok(PooledConnection { taken: Some(taken), is_reusable: true })
    }

    /// Closes the unused connections of our own that have been open for `age` or longer.
    pub(crate) fn close_older(&self, age: Duration) {
        if let Source::Own(pool) = &self.source {
            pool.close_older(age);
        }
    }
}

async fn borrow(
    pool: &deadpool_postgres::Pool,
    limit: Duration,
) -> Result<deadpool_postgres::Object> {
    const POOL: &str = "the application's PostgreSQL pool";
    match timeout(limit, pool.get()).await {
        Ok(Ok(connection)) => Ok(connection),
        Ok(Err(PoolError::Backend(error))) => Err(convert_in(POOL, error)),
        Ok(Err(error)) => Err(Error::Unavailable(format!("{POOL}: {error}").into())),
        Err(_) => Err(Error::Timeout(format!("{POOL} gave no connection within {limit:?}").into())),
    }
}

/// A connection that goes back to the pool unless its statement has failed, or is unanswered.
///
/// After a failure it may lead to a server that is no longer the primary. If it is dropped while it
/// waits, it may never be answered.
pub struct PooledConnection {
    taken: Option<Taken>,
    is_reusable: bool,
}

enum Taken {
    Own(Object<Manager>),
    Borrowed(deadpool_postgres::Object),
}

impl PooledConnection {
    /// Runs one statement, in one round trip. It leaves nothing in the session, so it works through
    /// a pooler that gives each transaction another one.
    pub async fn query(
        mut self,
        statement: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        self.is_reusable = false;
        let rows = self.client().query_typed(statement, parameters).await;
        self.is_reusable = rows.as_ref().err().is_none_or(spares_the_connection);
        rows
    }

    /// Runs several statements as one transaction.
    pub async fn run_script(mut self, script: &str) -> Result<(), tokio_postgres::Error> {
        self.is_reusable = false;
        self.client().batch_execute(script).await?;
        self.is_reusable = true;
        Ok(())
    }

    fn client(&self) -> &Client {
        match self.taken.as_ref().expect("it is taken only when this value ends") {
            Taken::Own(connection) => &connection.client,
            Taken::Borrowed(client) => client,
        }
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        match self.taken.take() {
            Some(Taken::Own(connection)) if self.is_reusable => give_back(connection),
            Some(Taken::Own(connection)) => Object::take(connection).task.abort(),
            Some(Taken::Borrowed(client)) if !self.is_reusable => drop(Object::take(client)),
            Some(Taken::Borrowed(_)) | None => {}
        }
    }
}
