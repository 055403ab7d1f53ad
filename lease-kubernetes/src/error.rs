//! The API server's failures, as lease errors.

use std::collections::HashMap;
use std::time::Duration;

use kube::client::AuthError;
use lease_core::{Detail, Error};
use parking_lot::Mutex;
use tokio::time::Instant;

/// For how long a refusal of something that worked before is taken for a passing one.
const AUTH_GRACE: Duration = Duration::from_secs(30);

/// The name of an operation in a Role.
pub(crate) type Verb = &'static str;

/// Stands for what every request does.
const SIGN_IN: Verb = "sign in";

/// Treats a refusal as transient for a while, if the same verb has worked before.
///
/// A server that has just started refuses everybody until it has loaded its Roles, and a rotated
/// token is refused until its file has been read again. Neither should end a wait.
#[derive(Default)]
pub(crate) struct AuthGrace(Mutex<HashMap<Verb, Option<Instant>>>);

impl AuthGrace {
    /// Notes that a request with this verb has worked.
    pub(crate) fn allowed(&self, verb: Verb) {
        self.0.lock().extend([(verb, None), (SIGN_IN, None)]);
    }

    fn is_in_grace(&self, verb: Verb) -> bool {
        let mut verbs = self.0.lock();
        verbs
            .get_mut(verb)
            .is_some_and(|since| since.get_or_insert_with(Instant::now).elapsed() < AUTH_GRACE)
    }

    pub(crate) fn convert(&self, store: &str, verb: Verb, error: kube::Error) -> Error {
        let status = match error {
            kube::Error::Api(status) => status,
            kube::Error::Auth(_) => return setup(error),
            kube::Error::Service(error) if error.is::<AuthError>() => {
                return Error::Unavailable(NO_TOKEN.into());
            }
            kube::Error::Service(ref error) if let Some(own) = error.downcast_ref::<Error>() => {
                return own.clone();
            }
            other => return Error::transport(store, other),
        };
        let (kind, what): (fn(Detail) -> Error, _) = match status.code {
            401 => (Error::Unauthenticated, "rejected the credentials".to_owned()),
            403 => (Error::NotPermitted, format!("does not allow the verb `{verb}` on leases")),
            400 | 404 | 405 | 413 | 415 | 422 => {
                (Error::Config, format!("cannot {verb} the lease"))
            }
            _ => (Error::Unavailable, "is unavailable".to_owned()),
        };
        let kind = match status.code {
            401 if self.is_in_grace(SIGN_IN) => Error::Unavailable,
            403 if self.is_in_grace(verb) => Error::Unavailable,
            _ => kind,
        };
        kind(Detail::caused_by(format!("{store} {what}: {}", status.message), *status))
    }
}

/// The library's own text can quote a plugin's output, and with it a token.
const NO_TOKEN: &str = "the kubeconfig's credential plugin or token file gave no usable token";

/// Converts a failure to make a client from the kubeconfig.
pub(crate) fn setup(error: kube::Error) -> Error {
    match error {
        kube::Error::Auth(AuthError::ReadTokenFile(error, path)) => {
            Error::Config(format!("cannot read the token file {path:?}: {error}").into())
        }
        kube::Error::Auth(_) => Error::Unauthenticated(NO_TOKEN.into()),
        other => unusable(other),
    }
}

/// Makes the error for a mistake in the kubeconfig.
pub(crate) fn unusable(why: impl std::fmt::Display) -> Error {
    Error::Config(format!("the kubeconfig cannot be used: {why}").into())
}
