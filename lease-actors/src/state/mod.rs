//! Where actors' state and reminders are kept.

#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod batch;
pub(crate) mod format;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
mod url;

pub use self::memory::MemoryState;
#[cfg(feature = "postgres")]
pub use self::postgres::PostgresState;
#[cfg(feature = "sqlite")]
pub use self::sqlite::SqliteState;
pub use self::store::{Actor, Commit, Entry, EntryKind, Fence, StateStore};
pub(crate) use self::store::{is_in_doubt, with_timeout};
pub use self::url::open;
