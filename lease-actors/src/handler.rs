//! What a host needs of the code of an actor type, wherever that code runs.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;

use crate::error::ActorError;
use crate::reminder::{FailurePolicy, Reminder};
use crate::request::{Data, Edit, Invocation, NewTimer, Response};
use crate::turn::Turn;

/// The handler's own value for one activation. It is dropped when the activation ends.
pub(crate) type Instance = Arc<dyn Any + Send + Sync>;

/// One turn of an actor's code.
pub(crate) type Run = BoxFuture<'static, Result<Response, ActorError>>;

/// What a turn is taken for.
pub(crate) enum Event {
    Activate,
    Call(Invocation),
    Timer {
        #[cfg_attr(not(feature = "sidecar"), expect(dead_code))]
        name: String,
        timer: Box<NewTimer>,
    },
    Reminder(Box<Reminder>),
    Deactivate,
}

/// The code of an actor type. The host gives it placement, turns, timers and state.
pub(crate) trait ActorHandler: Send + Sync {
    /// Says whether the code runs in another process. It then saves its state by requests of its own,
    /// while its turn is open, and keeps a copy of that state.
    fn is_external(&self) -> bool;

    /// Checks that the code can be run for the actor with this id.
    fn check_id(&self, id: &str) -> Result<(), ActorError>;

    /// Checks that a method can be called, and returns its name for spans and warnings.
    fn check_method(&self, method: &str) -> Result<Cow<'static, str>, ActorError>;

    /// Checks that the timer or the reminder that `edit` sets could be run.
    fn check_edit(&self, edit: &Edit) -> Result<(), ActorError>;

    /// Returns the JSON that a timer or a reminder with `data` gives to the actor's code.
    fn to_json(&self, data: Data) -> String;

    /// Returns the policy of the reminders that have none. Without one, they are retried for ever.
    fn default_failure_policy(&self) -> Option<FailurePolicy>;

    /// Says whether [`Event::Deactivate`] needs a turn.
    fn handles_deactivation(&self) -> bool;

    /// Makes the value for a new activation of the actor of `turn`.
    fn create<'a>(&'a self, turn: &'a Turn) -> BoxFuture<'a, Result<Instance, ActorError>>;

    /// Runs the actor's code. The future is dropped at a timeout, and when the shard is lost.
    fn run(&self, instance: Instance, turn: Turn, event: Event) -> Run;

    /// Resolves once the instances that have been dropped are gone. A handover waits for that.
    fn instances_gone(&self) -> BoxFuture<'_, ()>;
}

/// Returns the value that [`ActorHandler::create`] has made.
pub(crate) fn downcast<A: Send + Sync + 'static>(instance: Instance) -> Arc<A> {
    instance.downcast().expect("an instance is made by its own type")
}

/// Returns `bytes` as Dapr puts them in JSON.
pub(crate) fn base64_json(bytes: &[u8]) -> String {
    format!("\"{}\"", BASE64_STANDARD.encode(bytes))
}
