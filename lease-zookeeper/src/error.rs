//! ZooKeeper's failures, as lease errors.

use lease_core::{Detail, Error};
use zookeeper_async::{Acl, Permission, ZkError, ZkResult};

use crate::login::{Login, Scheme};

/// Makes `answer`, which the caller expects, no failure.
pub(crate) fn unless<T>(answer: ZkError, result: ZkResult<T>) -> ZkResult<Option<T>> {
    result.map(Some).or_else(|error| if error == answer { Ok(None) } else { Err(error) })
}

pub(crate) fn convert(store: &str, error: ZkError) -> Error {
    let (kind, what): (fn(Detail) -> Error, _) = match error {
        ZkError::AuthFailed => (
            Error::Unauthenticated,
            "refused the login; check `user` and `password`, and set `sasl` if it demands SASL",
        ),
        ZkError::NoAuth => (Error::NotPermitted, "refused the request"),
        // The ACL of a new node names its creator, and the server knows of none.
        ZkError::InvalidACL => {
            (Error::Config, "ignored the login; with `sasl`, it must be set up for SASL")
        }
        ZkError::BadArguments | ZkError::NoChildrenForEphemerals => {
            (Error::Config, "cannot keep leases under `root`")
        }
        ZkError::ConnectionLoss => (Error::Unavailable, "closed the connection"),
        _ => (Error::Unavailable, "is unavailable"),
    };
    kind(Detail::caused_by(format!("{store} {what} ({error})"), error))
}

/// Explains a refusal from the ACL of the nearest folder.
///
/// With the scheme `digest`, the server accepts any password, and takes a wrong one for another
/// person. So it is a wrong password if the folder names this user and would allow it everything.
pub(crate) fn refusal(store: &str, path: &str, login: Option<&Login>, folder: &[Acl]) -> Error {
    let Some(Login { user, scheme, .. }) = login else {
        let message = format!("{store} needs `user` and `password` for {path}");
        return Error::Unauthenticated(message.into());
    };
    let is_owner_by = |scheme: Scheme| {
        folder.iter().any(|acl| {
            acl.scheme == scheme.name()
                && acl.id.split(':').next() == Some(user)
                && acl.perms.can(Permission::ALL)
        })
    };
    let how = match scheme {
        Scheme::Digest if is_owner_by(Scheme::Digest) => "by another password",
        Scheme::Digest if is_owner_by(Scheme::Sasl) => "by SASL; set `sasl`",
        Scheme::Sasl if is_owner_by(Scheme::Digest) => {
            "without SASL; unset `sasl`, or change the ACLs"
        }
        _ => {
            let message = format!("{store} does not let the user {user:?} use {path}");
            return Error::NotPermitted(message.into());
        }
    };
    Error::Unauthenticated(format!("{store} knows the user {user:?} {how}").into())
}
