//! ZooKeeper's failures, as lease errors.

use lease_core::{Detail, Error};
use zookeeper_async::{Acl, ZkError, ZkResult};

/// Makes `answer`, which the caller expects, no failure.
pub(crate) fn unless<T>(answer: ZkError, result: ZkResult<T>) -> ZkResult<Option<T>> {
    result.map(Some).or_else(|error| if error == answer { Ok(None) } else { Err(error) })
}

pub(crate) fn convert(store: &str, error: ZkError) -> Error {
    let (kind, what): (fn(Detail) -> Error, _) = match error {
        ZkError::AuthFailed => (Error::Unauthenticated, "does not accept digest authentication"),
        ZkError::NoAuth => (Error::NotPermitted, "refused the request"),
        ZkError::BadArguments | ZkError::InvalidACL | ZkError::NoChildrenForEphemerals => {
            (Error::Config, "cannot keep leases under `root`")
        }
        ZkError::ConnectionLoss => (Error::Unavailable, "closed the connection"),
        _ => (Error::Unavailable, "is unavailable"),
    };
    kind(Detail::caused_by(format!("{store} {what} ({error})"), error))
}

/// Explains a refusal from the ACL of the nearest folder.
///
/// The server accepts any password, and takes a wrong one for another person. So it is a wrong
/// password if the folder names this user and would allow it everything.
pub(crate) fn refusal(store: &str, path: &str, user: Option<&str>, folder: &[Acl]) -> Error {
    let names_user = |acl: &Acl| {
        acl.scheme == "digest"
            && acl.id.split(':').next() == user
            && acl.perms.can(zookeeper_async::Permission::ALL)
    };
    match user {
        None => {
            Error::Unauthenticated(format!("{store} needs `user` and `password` for {path}").into())
        }
        Some(user) if folder.iter().any(names_user) => Error::Unauthenticated(
            format!("{store} knows the user {user:?} by another password").into(),
        ),
        Some(user) => {
            Error::NotPermitted(format!("{store} does not let the user {user:?} use {path}").into())
        }
    }
}
