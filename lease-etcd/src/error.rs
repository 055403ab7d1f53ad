//! etcd's failures, as lease errors.

use std::error::Error as _;

use etcd_client::Error as EtcdError;
use lease_core::{Detail, Error};
use tonic::Code;

/// Returns `None` in place of the error that an etcd lease has expired.
pub(crate) fn unless_expired<T>(result: Result<T, EtcdError>) -> Result<Option<T>, EtcdError> {
    match result {
        Err(error) if is_lease_gone(&error) => Ok(None),
        other => other.map(Some),
    }
}

fn is_lease_gone(error: &EtcdError) -> bool {
    match error {
        EtcdError::GRpcStatus(status) => status.code() == Code::NotFound,
        EtcdError::LeaseKeepAliveError(message) => message == "lease not found",
        _ => false,
    }
}

/// Converts a failure of the client, and names `store` in the message.
pub(crate) fn convert(store: &str, error: EtcdError) -> Error {
    let status = match error {
        EtcdError::GRpcStatus(status) if status.source().is_some() => {
            return Error::transport(store, status);
        }
        EtcdError::GRpcStatus(status) => status,
        // The client connects lazily, so these come from setting it up.
        EtcdError::InvalidArgs(_) | EtcdError::InvalidUri(_) | EtcdError::TransportError(_) => {
            let message = format!(
                "{store} cannot be used with these settings; check the `tls` keys: {error}"
            );
            return Error::Config(Detail::caused_by(message, error));
        }
        other => return Error::transport(store, other),
    };
    let (kind, what): (fn(Detail) -> Error, _) = match (status.code(), status.message()) {
        (Code::PermissionDenied, _) => {
            (Error::NotPermitted, "needs a user who may read and write under `prefix`")
        }
        (_, text) if text.contains("authentication failed") => {
            (Error::Unauthenticated, "rejected the user or the password")
        }
        (_, text) if text.contains("user name is empty") => {
            (Error::Unauthenticated, "needs `user` and `password`")
        }
        (_, text) if text.contains("authentication is not enabled") => {
            (Error::Config, "takes no `user` and `password`")
        }
        (_, text) if text.contains("database space exceeded") => {
            (Error::Full, "is full; run `etcdctl compact REVISION`, `defrag` and `alarm disarm`")
        }
        // That includes a token that has gone stale, which a new connection mends.
        _ => (Error::Unavailable, "is unavailable"),
    };
    kind(Detail::caused_by(format!("{store} {what}: {}", status.message()), status))
}
