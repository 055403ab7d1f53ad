//! A migration that runs once, while the other processes wait. Start several at a time:
//!
//! `cargo run --bin migration -- sqlite:leases.db app.db`
//!
//! A PostgreSQL database keeps the lease itself, and so can fence each step:
//!
//! `cargo run --features postgres --bin migration -- postgres://app:PASSWORD@localhost/shop`

#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;

use std::error::Error;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const LEASE: &str = "schema-migration";

const MIGRATIONS: [&str; 2] =
    ["CREATE TABLE users (id INTEGER PRIMARY KEY)", "ALTER TABLE users ADD COLUMN name TEXT"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [store_url, database] => sqlite::run(store_url, database.clone()).await?,
        #[cfg(feature = "postgres")]
        [url] => postgres::run(url).await?,
        _ => return Err("usage: migration STORE_URL SQLITE_FILE, or migration POSTGRES_URL".into()),
    }
    println!("the schema is up to date");
    Ok(())
}
