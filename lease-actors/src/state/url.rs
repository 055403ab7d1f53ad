//! From a URL to a state store.

use std::sync::Arc;

use lease_core::{Error, Result};

#[cfg(feature = "postgres")]
use super::postgres::PostgresState;
#[cfg(feature = "sqlite")]
use super::sqlite::SqliteState;
use super::store::StateStore;

/// Opens the store at `url`. It connects at its first use.
///
/// The URL is `sqlite:///var/lib/app/state.db`, or `postgres://user:password@host/database`.
///
/// # Errors
///
/// [`Error::Config`] if the URL is not valid, or the Cargo feature of its store is off.
pub fn open(url: &str) -> Result<Arc<dyn StateStore>> {
    match url.trim().split_once(':') {
        #[cfg(feature = "sqlite")]
        Some(("sqlite", path)) => Ok(Arc::new(SqliteState::from_url(path)?)),
        #[cfg(feature = "postgres")]
        Some(("postgres" | "postgresql", _)) => Ok(Arc::new(PostgresState::new(url.trim())?)),
        _ => Err(Error::Config(
            "the state store's URL must start with sqlite: or postgres:, and its Cargo feature must be on".into(),
        )),
    }
}
