//! etcd's failures, as lease errors.

use std::error::Error as StdError;

use etcd_client::Error as EtcdError;
use lease_core::{Detail, Error};
use tonic::Code;

/// Whether etcd said that a session has expired.
pub(crate) fn is_lease_gone(error: &EtcdError) -> bool {
    match error {
        EtcdError::GRpcStatus(status) => status.code() == Code::NotFound,
        EtcdError::LeaseKeepAliveError(message) => message == "lease not found",
        _ => false,
    }
}

pub(crate) fn convert(store: &str, error: EtcdError) -> Error {
    let (kind, what): (fn(Detail) -> Error, _) = match &error {
        _ if causes(&error).any(is_tls_refusal) => {
            (Error::Unauthenticated, "failed the TLS handshake")
        }
        EtcdError::GRpcStatus(status) => match (status.code(), status.message()) {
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
            // That includes a token that has gone stale, which a new connection mends.
            _ => (Error::Unavailable, "is unavailable"),
        },
        EtcdError::InvalidArgs(_) | EtcdError::InvalidUri(_) | EtcdError::TransportError(_) => {
            (Error::Config, "cannot be used with these connection settings")
        }
        _ => (Error::Unavailable, "is unavailable"),
    };
    let cause = match (causes(&error).last(), &error) {
        (Some(root), _) => root.to_string(),
        (None, EtcdError::GRpcStatus(status)) => status.message().to_owned(),
        (None, other) => other.to_string(),
    };
    kind(Detail::caused_by(format!("{store} {what}: {cause}"), error))
}

fn causes(error: &EtcdError) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    let first = match error {
        EtcdError::GRpcStatus(status) => status.source(),
        EtcdError::TransportError(error) => error.source(),
        _ => None,
    };
    std::iter::successors(first, |&error| error.source())
}

/// A certificate that either side would not accept. Trying again cannot help.
fn is_tls_refusal(mut error: &(dyn StdError + 'static)) -> bool {
    while let Some(inner) = error.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref()) {
        error = inner;
    }
    use rustls::AlertDescription::{BadCertificate, CertificateRequired, UnknownCA};
    matches!(
        error.downcast_ref(),
        Some(
            rustls::Error::InvalidCertificate(_)
                | rustls::Error::AlertReceived(BadCertificate | CertificateRequired | UnknownCA)
        )
    )
}
