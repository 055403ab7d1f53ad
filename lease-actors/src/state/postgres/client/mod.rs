//! A pool of PostgreSQL connections that are made as psql makes them. It knows nothing of actors.
//!
//! The rules are libpq's: <https://www.postgresql.org/docs/current/libpq-connect.html>.

mod connection;
mod connection_string;
mod error;
mod parameters;
mod password_file;
mod pool;
mod service_file;
mod settings;
mod tls;

pub(super) use self::error::{convert, convert_in, is_rolled_back};
pub(super) use self::pool::{Parameter, Pool, PooledConnection};
