//! The application's own database, behind a pool of connections.

use deadpool::unmanaged::Pool;
use leasehold::actors::TurnResult;
use rusqlite::{Connection, OptionalExtension};

const POOL_SIZE: usize = 4;

/// The products and their prices. Clones share the pool.
#[derive(Clone)]
pub(crate) struct Catalog(Pool<Connection>);

impl Catalog {
    /// Opens the pool. So that the example needs no server, each connection has a copy in memory.
    pub(crate) fn open() -> rusqlite::Result<Self> {
        let mut connections = Vec::new();
        for _ in 0..POOL_SIZE {
            let connection = Connection::open_in_memory()?;
            connection.execute_batch(
                "CREATE TABLE products (name TEXT PRIMARY KEY, cents INTEGER);
                INSERT INTO products VALUES ('tea', 350), ('coffee', 420)",
            )?;
            connections.push(connection);
        }
        Ok(Self(Pool::from(connections)))
    }

    pub(crate) async fn price_of(&self, product: &str) -> TurnResult<Option<u32>> {
        let connection = self.0.get().await?;
        let select = "SELECT cents FROM products WHERE name = ?1";
        Ok(connection.query_row(select, [product], |row| row.get(0)).optional()?)
    }
}
