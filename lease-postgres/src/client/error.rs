//! PostgreSQL's failures, as lease errors.

use std::error::Error as _;
use std::fmt::Display;

use lease_core::{Detail, Error, tls};
use tokio_postgres::error::SqlState;

/// Makes the error for a mistake in the connection string, the variables or their files.
pub(super) fn invalid(problem: impl Display) -> Error {
    Error::Config(format!("the PostgreSQL connection settings: {problem}").into())
}

/// Converts the failure of a statement.
pub fn convert(error: tokio_postgres::Error) -> Error {
    convert_in("PostgreSQL", error)
}

/// Converts the failure of a statement, with `context` before its message.
pub fn convert_in(context: &str, error: tokio_postgres::Error) -> Error {
    let kind = kind(&error);
    kind(Detail::caused_by(format!("{context}: {}", describe(&error)), error))
}

/// Says whether an error proves that its statement had no effect. One about a lost connection or a
/// shutdown does not: that can come after the commit.
pub fn is_rolled_back(error: &tokio_postgres::Error) -> bool {
    // Bad data, a constraint, a read-only server, a rollback, a missing table, a lack of resources,
    // a limit, and a lock that was not granted.
    const CLASSES: [&str; 8] = ["22", "23", "25", "40", "42", "53", "54", "55"];
    match error.code() {
        None | Some(&SqlState::T_R_STATEMENT_COMPLETION_UNKNOWN) => false,
        Some(&SqlState::QUERY_CANCELED) => true,
        Some(state) => CLASSES.iter().any(|class| state.code().starts_with(class)),
    }
}

/// Says whether an error is about its statement alone: a conflict, a lock, or a table or schema that is
/// missing.
pub(super) fn spares_the_connection(error: &tokio_postgres::Error) -> bool {
    const CLASSES: [&str; 4] = ["3F", "40", "42", "55"];
    error.code().is_some_and(|state| CLASSES.iter().any(|class| state.code().starts_with(class)))
}

/// Returns the variant of [`Error`] for a failure.
pub(super) fn kind(error: &tokio_postgres::Error) -> fn(Detail) -> Error {
    match error.code() {
        Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION | &SqlState::INVALID_PASSWORD) => {
            Error::Unauthenticated
        }
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Error::NotPermitted,
        Some(&SqlState::INVALID_CATALOG_NAME) => Error::Config,
        Some(&SqlState::DISK_FULL) => Error::Full,
        None if tls_error(error).is_some() || is_authentication_error(error) => {
            Error::Unauthenticated
        }
        None if offers_no_tls(error) => Error::Config,
        _ => Error::Unavailable,
    }
}

/// Names the cause of a failure, which tokio-postgres leaves out of its own message.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(refusal) = error.as_db_error() {
        return refusal.message().to_owned();
    }
    match tls_error(error) {
        Some(error) => tls::rejection(error).unwrap_or_else(|| format!("TLS failed: {error}")),
        None if offers_no_tls(error) => "it does not offer TLS, which `sslmode` demands".to_owned(),
        None => root_cause(error),
    }
}

pub(super) fn tls_error(error: &tokio_postgres::Error) -> Option<&rustls::Error> {
    error.source()?.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref()
}

// tokio-postgres tells these four apart only by their text.

pub(super) fn lacks_password(error: &tokio_postgres::Error) -> bool {
    root_cause(error) == "password missing"
}

pub(super) fn is_standby(error: &tokio_postgres::Error) -> bool {
    root_cause(error) == "database does not allow writes"
}

fn offers_no_tls(error: &tokio_postgres::Error) -> bool {
    root_cause(error) == "server does not support TLS"
}

fn is_authentication_error(error: &tokio_postgres::Error) -> bool {
    error.to_string() == "authentication error" || lacks_password(error)
}

fn root_cause(error: &tokio_postgres::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
}
