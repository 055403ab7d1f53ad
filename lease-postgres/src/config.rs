use std::fmt;
use std::sync::{Arc, LazyLock};

use lease_core::Result;
use lease_core::backend::{Backend, Block, LeaseFactory};

use crate::client::{Connector, Pool, Schema, Settings, keywords, parse_connection_string};
use crate::database::Database;
use crate::store::PostgresStore;

/// It does not follow `search_path`, which could give each user a store of its own.
const DEFAULT_SCHEMA: &str = "public";

/// Opens the stores of the `postgres` lease class. A block's keys are psql's connection parameters,
/// and `schema`, `max-connections` and `idle-timeout`.
#[derive(Clone, Default)]
pub struct PostgresFactory {
    pool: Option<deadpool_postgres::Pool>,
}

impl PostgresFactory {
    /// Returns a factory that connects as each block says.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns a factory that takes its connections from the application's pool. Leave room in that
    /// pool: while all its connections are busy, no heartbeat can be sent.
    ///
    /// Waiters poll, unless the block has a `host`. One more connection then listens there.
    pub fn with_pool(pool: deadpool_postgres::Pool) -> Self {
        Self { pool: Some(pool) }
    }
}

impl LeaseFactory for PostgresFactory {
    fn open(&self, block: &Block) -> Result<Backend> {
        let limit = block.timeouts()?.operation_timeout();
        let schema = read_schema(block)?;

        let (name, pool, connector) = match &self.pool {
            None => {
                let settings = Settings::from_block(block)?;
                let name = settings.describe();
                let connector = Arc::new(Connector::new(settings, limit));
                (name, Pool::with_connector(connector.clone(), limit)?, Some(connector))
            }
            Some(pool) => {
                let settings =
                    block.has("host").then(|| Settings::from_block(block)).transpose()?;
                let connector = settings.map(|settings| Arc::new(Connector::new(settings, limit)));
                let name = "the application's PostgreSQL".to_owned();
                (name, Pool::of_application(pool.clone(), limit), connector)
            }
        };
        let database = Database::new(name, pool, schema, block.token_offset()?.cast_signed());
        Ok(Backend::store(PostgresStore::new(database, connector, limit)))
    }

    fn keys(&self) -> &[&str] {
        static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| keywords().collect());
        &KEYS
    }

    fn schemes(&self) -> &[&str] {
        &["postgresql"]
    }

    fn parse_url(&self, url: &str) -> Option<Result<Vec<(String, String)>>> {
        // For psql an empty value is none. An empty `schema` must not quietly choose another store.
        let is_set = |(key, value): &(String, String)| !value.is_empty() || key == "schema";
        Some(parse_connection_string(url).map(|pairs| pairs.into_iter().filter(is_set).collect()))
    }
}

/// Reads `schema` from the block itself. A block that uses the application's pool may have no
/// [`Settings`], and those would take an empty value for none.
fn read_schema(block: &Block) -> Result<Schema> {
    let name = block.text("schema")?;
    Schema::new(name.as_deref().unwrap_or(DEFAULT_SCHEMA)).map_err(|why| block.error(why))
}

impl fmt::Debug for PostgresFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresFactory").finish_non_exhaustive()
    }
}
