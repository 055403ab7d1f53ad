//! Redis's failures, as lease errors.

use lease_core::{Detail, Error};
use redis::{ErrorKind, RedisError};

/// Returns the error of a pipeline's first failed command. The pipeline's own hides its code.
pub(crate) fn first(error: RedisError) -> RedisError {
    let errors = error.clone().into_server_errors();
    errors.and_then(|errors| Some(errors.first()?.1.clone())).map_or(error, RedisError::from)
}

/// Converts a failure of the client, and names `store` in the message.
pub(crate) fn convert(store: &str, error: RedisError) -> Error {
    let error = first(error);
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
        (_, Some("OOM")) => (Error::Full, "is full, and grants no lease until memory is freed"),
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

/// Makes an error transient. The script has written, so whatever failed after it, the engine must
/// clean up.
pub(crate) fn in_doubt(error: Error) -> Error {
    Error::Unavailable(error.to_string().into())
}
