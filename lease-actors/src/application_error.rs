//! Errors of the application's own, which reach the caller with their type.

use std::error::Error;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::ActorError;

/// The error type `E` of a [`Method<A, R, E>`](crate::Method). Every serde type that is an error is one.
///
/// A handler that returns it has its turn rolled back, and the caller gets it as
/// [`MethodError::Application`].
///
/// ```
/// use lease_actors::{ActorType, Actors, Method, MethodError};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
/// #[error("only {0} are left")]
/// struct SoldOut(u32);
///
/// const TAKE: Method<u32, (), SoldOut> = Method::new("stock", "take");
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let stock = ActorType::new("stock", |_id| ()).method(TAKE, async |_, turn, wanted| {
///         let left: u32 = turn.get("left")?.unwrap_or(3);
///         Ok(turn.set("left", &left.checked_sub(wanted).ok_or(SoldOut(left))?)?)
///     });
///     let actors = Actors::in_memory([stock.into()]).await?;
///     let refusal = actors.client().call(TAKE, "tea", &5).await;
///     assert_eq!(refusal, Err(MethodError::Application(SoldOut(3))));
///     Ok(())
/// }
/// ```
pub trait ApplicationError: 'static {
    /// What a call of the method fails with.
    type CallError;

    /// Converts what a handler has returned, if it is of this type.
    #[doc(hidden)]
    fn encode(error: &(dyn Error + 'static)) -> Option<ActorError>;

    /// Converts the failure of a call.
    #[doc(hidden)]
    fn decode(error: ActorError) -> Self::CallError;
}

/// The error type of a [`Method`](crate::Method) that has none. Its calls fail with an [`ActorError`].
#[derive(Debug)]
pub enum NoError {}

/// Why a call has no reply, for a method with the error type `E`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MethodError<E> {
    /// The handler returned this, and nothing was written.
    #[error("{0}")]
    Application(E),
    /// Any other failure.
    #[error("{0}")]
    Actor(#[from] ActorError),
}

impl<E> MethodError<E> {
    /// Says whether making the call again could apply a write twice.
    pub fn may_have_committed(&self) -> bool {
        matches!(self, Self::Actor(error) if error.may_have_committed())
    }
}

impl ApplicationError for NoError {
    type CallError = ActorError;

    fn encode(_: &(dyn Error + 'static)) -> Option<ActorError> {
        None
    }

    fn decode(error: ActorError) -> ActorError {
        error
    }
}

impl<E: Error + Serialize + DeserializeOwned + 'static> ApplicationError for E {
    type CallError = MethodError<E>;

    fn encode(error: &(dyn Error + 'static)) -> Option<ActorError> {
        let own: &E = match error.downcast_ref::<MethodError<E>>() {
            // The handler has passed on the error of a call that it made.
            Some(MethodError::Application(inner)) => inner,
            _ => error.downcast_ref()?,
        };
        let json = serde_json::to_string(own).ok()?;
        Some(ActorError::Application { message: own.to_string(), json })
    }

    fn decode(error: ActorError) -> MethodError<E> {
        if let ActorError::Application { json, .. } = &error
            && let Ok(own) = serde_json::from_str(json)
        {
            return MethodError::Application(own);
        }
        MethodError::Actor(error)
    }
}
