//! State in PostgreSQL.
//!
//! Every step is one statement. So no lock is held while the server waits for a client, and a host
//! that is stopped cannot keep its successor waiting.

mod statements;
mod writes;

use std::fmt;
use std::sync::Arc;

use lease_core::{Error, Result, async_trait};
use lease_postgres::client::{Parameter, Pool, convert, convert_in};
use lease_postgres::deadpool_postgres;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSqlOwned, Type};

use super::batch::{CommitQueue, Write};
use super::format;
use super::sql::CONNECTION_WAIT;
use super::store::{Actor, Commit, Entry, EntryKind, Fence, StateStore};

/// State in a PostgreSQL database. Its tables are made at the first start.
pub struct PostgresState {
    commits: Arc<CommitQueue<Pool>>,
}

impl PostgresState {
    /// Reads a URL as psql does, with the `PG*` variables. It connects at its first use.
    ///
    /// It also takes `schema`, `max-connections` (8) and `idle-timeout` (`5s`), and passes over the
    /// settings of leases. Unlike psql's, `sslmode=require` always checks the server's certificate.
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self { commits: CommitQueue::new(Pool::new(url, CONNECTION_WAIT)?) })
    }

    /// Uses a pool that the application already has. The tables are on its connections' `search_path`.
    pub fn with_pool(pool: deadpool_postgres::Pool) -> Self {
        Self { commits: CommitQueue::new(Pool::of_application(pool, CONNECTION_WAIT)) }
    }

    fn pool(&self) -> &Pool {
        &self.commits.database
    }

    async fn query(&self, statement: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        let statement = statements::qualify(self.pool(), statement);
        self.pool().get().await?.query(&statement, parameters).await.map_err(convert)
    }

    /// Reads one value from the only row of `leasehold_actor_store`.
    async fn select_from_store_row<T: FromSqlOwned>(&self, expression: &str) -> Result<T> {
        let select = format!("SELECT {expression} FROM {{schema}}leasehold_actor_store");
        let no_row = || Error::Damaged("leasehold_actor_store has no row".into());
        column(self.query(&select, &[]).await?.first().ok_or_else(no_row)?, 0)
    }
}

fn column<T: FromSqlOwned>(row: &Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(convert)
}

#[async_trait]
impl StateStore for PostgresState {
    async fn identity(&self) -> Result<String> {
        // A user who may not create tables can use those that another has made.
        let table = statements::qualify(self.pool(), "{schema}leasehold_actor_store");
        if !self.query(statements::TABLE_IS_MISSING, &[(&table, Type::TEXT)]).await?.is_empty() {
            let connection = self.pool().get().await?;
            let script = statements::create_tables(self.pool().schema());
            let created = connection.run_script(&script).await;
            created.map_err(|error| {
                convert_in("PostgreSQL cannot create the actors' tables", error)
            })?;
        }
        // Alone, because a newer format may have other columns.
        format::check("the state in PostgreSQL", self.select_from_store_row("format").await?)?;
        // A copy of the database on the same server is another store.
        let id: String = self.select_from_store_row("id || '-' || current_database()").await?;
        Ok(format!("PostgreSQL {id}"))
    }

    async fn raise(&self, fence: &Fence, actor_type: &str) -> Result<bool> {
        let parameters: [Parameter; _] = [
            (&fence.cluster, Type::TEXT),
            (&actor_type, Type::TEXT),
            (&fence.layout, Type::TEXT),
            (&i64::from(fence.shard.id()), Type::INT8),
            (&fence.signed_token()?, Type::INT8),
        ];
        Ok(!self.query(statements::RAISE, &parameters).await?.is_empty())
    }

    async fn reminders(
        &self,
        fence: &Fence,
        actor_type: &str,
    ) -> Result<Vec<(String, String, i64)>> {
        let hashes = fence.shard.hashes();
        let parameters: [Parameter; _] = [
            (&fence.cluster, Type::TEXT),
            (&actor_type, Type::TEXT),
            (&i64::from(*hashes.start()), Type::INT8),
            (&i64::from(*hashes.end()), Type::INT8),
        ];
        let rows = self.query(statements::REMINDERS, &parameters).await?;
        rows.iter().map(|row| Ok((column(row, 0)?, column(row, 1)?, column(row, 2)?))).collect()
    }

    async fn load(&self, actor: Actor<'_>) -> Result<(u64, Vec<Entry>)> {
        let parameters: [Parameter; _] = [
            (&actor.fence.cluster, Type::TEXT),
            (&actor.actor_type, Type::TEXT),
            (&actor.id, Type::TEXT),
        ];
        let mut version = 0;
        let mut entries = Vec::new();
        for row in &self.query(statements::LOAD, &parameters).await? {
            version = column::<i64>(row, 0)?.cast_unsigned();
            // An actor with no entries has one row, with no key.
            if let Some(key) = column(row, 2)? {
                let kind = EntryKind::from_row(column(row, 1)?);
                entries.push(Entry { kind, key, value: column(row, 3)? });
            }
        }
        Ok((version, entries))
    }

    async fn commit(&self, actor: Actor<'_>, version: u64, entries: &[Entry]) -> Result<Commit> {
        self.commits.commit(Write::new(actor, version, entries)?).await
    }

    async fn delete(&self, actor: Actor<'_>, version: u64) -> Result<Commit> {
        writes::delete(self.pool(), actor, version).await
    }
}

impl fmt::Debug for PostgresState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresState").finish_non_exhaustive()
    }
}
