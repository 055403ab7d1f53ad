//! What an actor's code is given.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lease_core::FencingToken;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::application_error::ApplicationError;
use crate::client::ActorClient;
use crate::error::ActorError;
use crate::method::{Method, encode, to_json};
use crate::request::{Caller, Data, Edit, NewReminder, NewTimer, TurnId};
use crate::schedule::Schedule;
use crate::value::Value;

/// What a turn needs of the actor that it runs on. The host implements it.
pub(crate) trait TurnContext: Send + Sync {
    fn actor_type(&self) -> &str;

    fn actor_id(&self) -> &str;

    fn token(&self) -> FencingToken;

    fn client(&self) -> &ActorClient;

    /// Returns a value, as `turn` has left it so far.
    fn read(&self, turn: TurnId, key: &str) -> Result<Option<Value>, ActorError>;

    /// Adds `edit` to what `turn` will commit.
    fn edit(&self, turn: TurnId, edit: Edit) -> Result<(), ActorError>;

    /// Counts a call that `turn` makes, and returns where that comes from.
    fn begin_call(&self, turn: TurnId) -> Result<Caller, ActorError>;

    /// Stops counting a call of `turn`, because it is known to have written nothing.
    fn end_call_without_write(&self, turn: TurnId);

    /// Returns the job of the actor's shard.
    #[cfg(feature = "sidecar")]
    fn job(&self) -> &lease_cluster::Job;

    /// Says whether `turn` is open, on an activation that stands, under a lease that is held.
    #[cfg(feature = "sidecar")]
    fn is_current(&self, turn: TurnId) -> bool;

    /// Ends the activation, with no hook.
    #[cfg(feature = "sidecar")]
    fn discard_activation(&self);
}

/// One call, timer, reminder or hook of an actor, and its way to its state and to other actors.
///
/// What it sets and deletes is committed together when the handler returns `Ok`, before the reply.
///
/// ```
/// use lease_actors::{Turn, TurnResult};
///
/// fn deposit(turn: &Turn, amount: u64) -> TurnResult<u64> {
///     let balance = turn.get("balance")?.unwrap_or(0) + amount;
///     turn.set("balance", &balance)?;
///     Ok(balance)
/// }
/// ```
///
/// # Errors
///
/// Its methods fail with [`ActorError::Unavailable`] once the turn is over. They fail with
/// [`ActorError::Invalid`] for a bad key, name or schedule, or a value that JSON cannot hold.
#[derive(Clone)]
pub struct Turn {
    pub(crate) actor: Arc<dyn TurnContext>,
    pub(crate) id: TurnId,
    /// The timeout of its calls, if that is not `call-timeout`.
    timeout: Option<Duration>,
}

impl Turn {
    pub(crate) fn new(actor: Arc<dyn TurnContext>, id: TurnId) -> Self {
        Self { actor, id, timeout: None }
    }

    /// Returns the actor's id.
    pub fn id(&self) -> &str {
        self.actor.actor_id()
    }

    /// Returns the fencing token of the actor's shard, for writes to anything but its own state.
    pub fn token(&self) -> FencingToken {
        self.actor.token()
    }

    /// Reads a value of the actor's state, as this turn has left it so far.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, ActorError> {
        let Some(value) = self.actor.read(self.id, key)? else { return Ok(None) };
        serde_json::from_slice(&value.bytes()).map(Some).map_err(|error| {
            ActorError::Invalid(format!("the value of {key:?} is of another type: {error}"))
        })
    }

    /// Sets a value, which is stored as JSON.
    pub fn set(&self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<(), ActorError> {
        let value = Some(Data::Json(to_json(value)?));
        self.edit(Edit::Value { key: key.to_owned(), value, ttl: None })
    }

    /// Deletes a value, if there is one.
    pub fn delete(&self, key: &str) -> Result<(), ActorError> {
        self.edit(Edit::Value { key: key.to_owned(), value: None, ttl: None })
    }

    /// Sets a reminder, in place of any with that name. It is stored, and activates the actor.
    pub fn set_reminder(
        &self,
        name: &str,
        schedule: Schedule,
        data: &impl Serialize,
    ) -> Result<(), ActorError> {
        let reminder = NewReminder::new(schedule, to_json(data)?);
        self.edit(Edit::Reminder { name: name.to_owned(), set: Some(reminder) })
    }

    /// Deletes a reminder, if there is one.
    pub fn delete_reminder(&self, name: &str) -> Result<(), ActorError> {
        self.edit(Edit::Reminder { name: name.to_owned(), set: None })
    }

    /// Sets a timer that calls a method of this actor. It ends with the activation.
    pub fn set_timer<A: Serialize + 'static, R, E>(
        &self,
        name: &str,
        schedule: Schedule,
        callback: Method<A, R, E>,
        argument: &A,
    ) -> Result<(), ActorError> {
        let method = callback.name.to_owned();
        let timer = NewTimer { schedule, method, argument: Data::Json(encode(argument)?) };
        self.edit(Edit::Timer { name: name.to_owned(), set: Some(timer) })
    }

    /// Deletes a timer, if there is one.
    pub fn delete_timer(&self, name: &str) -> Result<(), ActorError> {
        self.edit(Edit::Timer { name: name.to_owned(), set: None })
    }

    /// Deletes this actor for good when the turn commits: its values, its reminders, its timers and
    /// its row in the state store. `on_deactivate` does not run, and the turn can set nothing more.
    ///
    /// A later call with the same id finds a new, empty actor.
    pub fn delete_actor(&self) -> Result<(), ActorError> {
        self.edit(Edit::DeleteActor {})
    }

    /// Returns a clone whose [calls](Self::call) have `timeout` in place of `call-timeout`.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self.clone() }
    }

    /// Calls an actor. If the chain of calls comes back to this one, that is a re-entrant turn where
    /// the type allows it, and otherwise an [`ActorError::Timeout`].
    ///
    /// That call commits by itself. If it may have written something and this turn then fails, this
    /// turn's caller gets an error that [may have committed](ActorError::may_have_committed).
    pub async fn call<A, R, E>(
        &self,
        method: Method<A, R, E>,
        id: &str,
        argument: &A,
    ) -> Result<R, E::CallError>
    where
        A: Serialize + 'static,
        R: DeserializeOwned + 'static,
        E: ApplicationError,
    {
        let caller = self.actor.begin_call(self.id).map_err(E::decode)?;
        let with_timeout = self.timeout.map(|timeout| self.actor.client().with_timeout(timeout));
        let client = with_timeout.as_ref().unwrap_or(self.actor.client());
        let reply = client.invoke(caller, method, id, argument).await;
        let may_have_committed = match &reply {
            Ok(success) => success.may_have_committed,
            Err(error) => error.may_have_committed(),
        };
        if !may_have_committed {
            self.actor.end_call_without_write(self.id);
        }
        reply.and_then(|success| success.decode()).map_err(E::decode)
    }

    pub(crate) fn edit(&self, edit: Edit) -> Result<(), ActorError> {
        self.actor.edit(self.id, edit)
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("type", &self.actor.actor_type())
            .field("id", &self.id())
            .finish()
    }
}
