use std::fmt;
use std::sync::Arc;

use lease_core::FencingToken;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::check_name;
use crate::host::{Cell, Changes, Host};
use crate::method::{encode, to_json};
use crate::request::{Callback, Edit, TurnId};
use crate::{ActorError, Method, Schedule};

/// One call, timer, reminder or hook of an actor, and its way to its state and to other actors.
///
/// What it sets and deletes is committed together when the handler returns `Ok`, before the reply.
/// After that the turn is over, and its methods fail.
#[derive(Clone)]
pub struct Turn {
    pub(crate) cell: Arc<Cell>,
    pub(crate) id: TurnId,
}

impl Turn {
    /// The actor's id.
    pub fn id(&self) -> &str {
        &self.cell.id
    }

    /// The fencing token of the actor's shard, for writes to anything but its own state.
    pub fn token(&self) -> FencingToken {
        self.host().fence.token
    }

    /// A value of the actor's state, as this turn has left it so far.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, ActorError> {
        let unreadable = |error| {
            ActorError::Invalid(format!("the value of {key:?} is of another type: {error}"))
        };
        self.cell
            .read(self.id, key)?
            .map(|json| serde_json::from_str(&json).map_err(unreadable))
            .transpose()
    }

    /// Sets a value, which is stored as JSON.
    pub fn set(&self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<(), ActorError> {
        self.edit(Edit::Value { key: key.to_owned(), value: Some(to_json(value)?) })
    }

    /// Deletes a value, if there is one.
    pub fn delete(&self, key: &str) -> Result<(), ActorError> {
        self.edit(Edit::Value { key: key.to_owned(), value: None })
    }

    /// Sets a reminder, in place of any with that name. It is stored, and activates the actor.
    pub fn set_reminder(
        &self,
        name: &str,
        schedule: Schedule,
        data: &impl Serialize,
    ) -> Result<(), ActorError> {
        self.edit(Edit::Reminder { name: name.to_owned(), set: Some((schedule, to_json(data)?)) })
    }

    /// Deletes a reminder, if there is one.
    pub fn delete_reminder(&self, name: &str) -> Result<(), ActorError> {
        self.edit(Edit::Reminder { name: name.to_owned(), set: None })
    }

    /// Sets a timer that calls a method of this actor. It ends with the activation.
    pub fn set_timer<A: Serialize + 'static, R>(
        &self,
        name: &str,
        schedule: Schedule,
        callback: Method<A, R>,
        argument: &A,
    ) -> Result<(), ActorError> {
        let callback = Callback { method: callback.name.to_owned(), argument: encode(argument)? };
        self.edit(Edit::Timer { name: name.to_owned(), set: Some((schedule, callback)) })
    }

    /// Deletes a timer, if there is one.
    pub fn delete_timer(&self, name: &str) -> Result<(), ActorError> {
        self.edit(Edit::Timer { name: name.to_owned(), set: None })
    }

    /// Calls an actor. If the chain of calls comes back to this one, that is a re-entrant turn where
    /// the type allows it, and otherwise an [`ActorError::Timeout`].
    ///
    /// That call commits by itself. If it may have written something and this turn then fails, this
    /// turn's caller gets an error that [may have committed](ActorError::may_have_committed).
    pub async fn call<A, R>(
        &self,
        method: Method<A, R>,
        id: &str,
        argument: &A,
    ) -> Result<R, ActorError>
    where
        A: Serialize + 'static,
        R: DeserializeOwned + 'static,
    {
        let chain = self.cell.begin_call(self.id)?;
        let reply = self.host().group.client.call_in(chain, method, id, argument).await;
        let may_have_committed = match &reply {
            Ok(success) => success.may_have_committed,
            Err(error) => error.may_have_committed(),
        };
        if !may_have_committed {
            self.cell.end_call_without_write(self.id);
        }
        reply?.decode()
    }

    pub(crate) fn edit(&self, edit: Edit) -> Result<(), ActorError> {
        match &edit {
            Edit::Value { key, .. } => check_name("a key", key)?,
            Edit::Reminder { name, .. } | Edit::Timer { name, .. } => check_name("a name", name)?,
        }
        self.cell.change(self.id, |changes: &mut Changes| changes.add(edit, self.cell.hosted()))
    }

    fn host(&self) -> &Host {
        &self.cell.host
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("type", &self.cell.hosted().name)
            .field("id", &self.id())
            .finish()
    }
}
