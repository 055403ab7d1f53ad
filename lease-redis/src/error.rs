//! Redis's failures, as lease errors.

use lease_core::{Detail, Error};
use redis::{ErrorKind, RedisError};

pub(crate) fn convert(store: &str, error: RedisError) -> Error {
    // A pipeline wraps the errors of its commands, which hides their codes.
    let first =
        error.clone().into_server_errors().and_then(|errors| Some(errors.first()?.1.clone()));
    let error = first.map_or(error, RedisError::from);
    let text = error.detail().unwrap_or_default();
    let (kind, what): (fn(Detail) -> Error, _) = match (error.kind(), error.code()) {
        (ErrorKind::AuthenticationFailed, _) | (_, Some("WRONGPASS")) => {
            (Error::Unauthenticated, "rejected the user or the password")
        }
        (_, Some("NOAUTH" | "DENIED")) => (Error::Unauthenticated, "needs a password"),
        (_, Some("NOPERM")) => (Error::NotPermitted, "does not allow all that a lease needs"),
        // That is how a script reports it.
        (_, Some("ERR"))
            if text.contains("The user executing the script") || text.contains("ACL failure") =>
        {
            (Error::NotPermitted, "does not allow all that a lease needs")
        }
        (_, Some("WRONGTYPE")) => (Error::Damaged, "has something else under the keys of `prefix`"),
        (_, Some("UNSAFE")) => (Error::Unsafe, "could lose a lease"),
        (_, Some("MISMATCH")) => (Error::Config, "has clients with another setting"),
        (_, Some("ERR"))
            if ["unknown command", "cluster support", "DB index", "No such master"]
                .iter()
                .any(|it| text.contains(it)) =>
        {
            (Error::Config, "is not what the settings describe")
        }
        (ErrorKind::InvalidClientConfig, _) => {
            (Error::Config, "cannot be used with these settings")
        }
        (_, None) => return Error::transport(store, error),
        // Such as READONLY, MOVED and LOADING. A new connection looks for the primary again.
        _ => (Error::Unavailable, "is unavailable"),
    };
    let message =
        format!("{store} {what}: {}", error.detail().map_or(error.to_string(), str::to_owned));
    kind(Detail::caused_by(message, error))
}
