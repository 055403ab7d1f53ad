//! Runs statements, and makes the tables when they are first needed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use lease_core::{Detail, Error, Result};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::FromSql;

use crate::client::{Parameter, Pool, Schema, convert, convert_in};

/// The SQL that makes the tables and functions, in the first schema of the `search_path`. It is for an
/// application's own migrations, where the leases' user may not create them.
pub const SCHEMA_SQL: &str = concat!(
    include_str!("../sql/1-tables.sql"),
    include_str!("../sql/2-common.sql"),
    include_str!("../sql/3-leases.sql"),
    include_str!("../sql/4-side-records.sql"),
    include_str!("../sql/5-fence.sql"),
);

/// How soon to try again while another transaction keeps a row locked.
pub(crate) const LOCKED_RETRY: Duration = Duration::from_millis(200);

/// How often a statement is sent that conflicts with others. That happens where the default isolation
/// level is above `read committed`.
const MAX_TRIES: usize = 16;

type QueryResult = Result<Vec<Row>, tokio_postgres::Error>;

pub(crate) struct Database {
    /// For messages.
    pub(crate) name: String,
    pub(crate) pool: Pool,
    pub(crate) schema: Schema,
    /// The block's `token-offset`. It is stored with each token, for the fence.
    pub(crate) token_offset: i64,
    has_sent_a_write: AtomicBool,
    has_written: AtomicBool,
}

impl Database {
    pub(crate) fn new(name: String, pool: Pool, schema: Schema, token_offset: i64) -> Self {
        let has_sent_a_write = AtomicBool::new(false);
        let has_written = AtomicBool::new(false);
        Self { name, pool, schema, token_offset, has_sent_a_write, has_written }
    }

    /// Runs a statement that writes, and first makes the tables if they are missing.
    pub(crate) async fn write(
        &self,
        statement: &str,
        values: &[Parameter<'_>],
    ) -> Result<Vec<Row>> {
        let sending = || self.has_sent_a_write.store(true, Relaxed);
        let mut answer = self.send(statement, values, sending).await?;
        if answer.as_ref().is_err_and(lacks_the_tables) {
            // If that fails, another process may have made them meanwhile.
            let created = Box::pin(self.create_tables()).await;
            answer = self.send(statement, values, sending).await?;
            if answer.as_ref().is_err_and(lacks_the_tables) {
                created?;
            }
        }
        let rows = answer.map_err(|error| self.explain(&self.name, error))?;
        self.has_written.store(true, Relaxed);
        Ok(rows)
    }

    /// Does the same for a call of a function, and returns its result.
    pub(crate) async fn call<T>(&self, statement: &str, values: &[Parameter<'_>]) -> Result<T>
    where
        T: for<'a> FromSql<'a>,
    {
        let rows = self.write(statement, values).await?;
        column(rows.first().ok_or_else(|| self.unexpected())?, 0)
    }

    /// Runs a statement, which gives no rows if the tables have yet to be made.
    pub(crate) async fn query(
        &self,
        statement: &str,
        values: &[Parameter<'_>],
    ) -> Result<Vec<Row>> {
        match self.send(statement, values, || ()).await? {
            Err(error) if lacks_the_tables(&error) => Ok(Vec::new()),
            answer => answer.map_err(|error| self.explain(&self.name, error)),
        }
    }

    /// Says whether any write of this client's can have reached the server.
    pub(crate) fn has_sent_a_write(&self) -> bool {
        self.has_sent_a_write.load(Relaxed)
    }

    pub(crate) fn unexpected(&self) -> Error {
        Error::Unavailable(format!("{} gave an answer that makes no sense", self.name).into())
    }

    /// Sends a statement, and calls `sending` once it has a connection for that.
    async fn send(
        &self,
        statement: &str,
        values: &[Parameter<'_>],
        sending: impl Fn(),
    ) -> Result<QueryResult> {
        let statement = self.schema.qualify(statement);
        let mut tries = 0;
        loop {
            let connection = self.pool.get().await?;
            sending();
            tries += 1;
            match connection.query(&statement, values).await {
                Err(error) if is_conflict(&error) && tries < MAX_TRIES => {}
                answer => return Ok(answer),
            }
        }
    }

    async fn create_tables(&self) -> Result<()> {
        let script = format!("{}{SCHEMA_SQL}SELECT leasehold_make_durable()", self.schema.enter());
        let created = self.pool.get().await?.run_script(&script).await;
        let Self { name, schema, .. } = self;
        let context = format!(
            "{name} has no tables for leases in the schema {schema}. Set another `schema`, or have \
             them made from the SQL in lease-postgres/sql. This user cannot create them"
        );
        created.map_err(|error| self.explain(&context, error))
    }

    fn explain(&self, context: &str, error: tokio_postgres::Error) -> Error {
        let name = &self.name;
        match error.code() {
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => {
                let problem =
                    format!("{name} is read-only, as a replica is; leases need the primary");
                let detail = Detail::caused_by(problem, error);
                // Where writes have worked before, a failover is under way.
                match self.has_written.load(Relaxed) {
                    true => Error::Unavailable(detail),
                    false => Error::Config(detail),
                }
            }
            Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                let problem = format!(
                    "{name}: an open transaction has locked the lease, perhaps by `leasehold_fence`"
                );
                Error::NotYet { detail: Detail::caused_by(problem, error), ready_in: LOCKED_RETRY }
            }
            _ => convert_in(context, error),
        }
    }
}

pub(crate) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(convert)
}

fn lacks_the_tables(error: &tokio_postgres::Error) -> bool {
    let missing =
        [SqlState::INVALID_SCHEMA_NAME, SqlState::UNDEFINED_FUNCTION, SqlState::UNDEFINED_TABLE];
    error.code().is_some_and(|code| missing.contains(code))
}

fn is_conflict(error: &tokio_postgres::Error) -> bool {
    let conflicts = [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED];
    error.code().is_some_and(|code| conflicts.contains(code))
}
