//! Connections that are made as psql makes them, and their pool. The actors' state store uses them too.
//!
//! The rules are libpq's: <https://www.postgresql.org/docs/current/libpq-connect.html>.

mod connection;
mod connection_string;
mod connector;
mod error;
mod own_pool;
mod parameters;
mod password_file;
mod pool;
mod schema;
mod service_file;
mod settings;
mod tls;

pub(crate) use self::connection::{Connection, Notifications};
pub(crate) use self::connection_string::parse as parse_connection_string;
pub(crate) use self::connector::Connector;
pub use self::error::{convert, convert_in, is_rolled_back};
pub(crate) use self::parameters::keywords;
pub use self::pool::{Parameter, Pool, PooledConnection};
pub use self::schema::Schema;
pub(crate) use self::settings::Settings;
