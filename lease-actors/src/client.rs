//! Calls to actors.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use lease_cluster::{CallError, CallSettings, Cluster, Member};
use lease_sharding::Shard;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use crate::application_error::ApplicationError;
use crate::directory::{Directory, TypeRouter, not_found_in_time};
use crate::error::{ActorError, check_name};
use crate::method::{Method, encode, to_json};
use crate::reminder::Reminder;
use crate::request::{Caller, Edit, Invocation, NewReminder, Operation, Reply, Request};
use crate::schedule::Schedule;
use crate::trace::{TraceId, span};

/// Calls actors, wherever they are. Clones share everything.
///
/// Inside a turn, use [`Turn::call`](crate::Turn::call), which knows the chain of calls.
///
/// ```
/// use lease_actors::{ActorClient, ActorError, Method};
///
/// const ADD: Method<u64, u64> = Method::new("counter", "add");
///
/// async fn count_visit(client: &ActorClient) -> Result<u64, ActorError> {
///     client.call(ADD, "visits", &1).await
/// }
/// ```
///
/// # Errors
///
/// Each call fails with an [`ActorError`], which says whether the turn
/// [may have committed](ActorError::may_have_committed).
#[derive(Clone)]
pub struct ActorClient {
    pub(crate) directory: Arc<Directory>,
    timeout: Duration,
}

/// Where an actor lives, whether or not it is active.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Location {
    /// Its shard, among those of its type.
    pub shard: Shard,
    /// The node that has that shard. During a handover there is none.
    pub host: Option<Member>,
}

impl ActorClient {
    /// Creates a client on a node that hosts no actors. The node must [listen](Cluster::listen).
    pub fn new(cluster: &Cluster, calls: CallSettings) -> Self {
        Self::hosting(cluster, calls, &[])
    }

    pub(crate) fn hosting(cluster: &Cluster, calls: CallSettings, own_types: &[Arc<str>]) -> Self {
        let directory = Arc::new(Directory::new(cluster, calls, own_types));
        Self { directory, timeout: calls.call_timeout }
    }

    /// Returns a clone whose calls have `timeout` in place of `call-timeout`. It is cheap enough to
    /// make for one call.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Calls a method of the actor `id`, which is activated if need be. It runs at most once.
    ///
    /// It fails with an [`ActorError`], or a [`MethodError`](crate::MethodError) if the method has an
    /// error type.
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
        let reply = self.invoke(Caller::outside(), method, id, argument).await;
        reply.and_then(|success| success.decode()).map_err(E::decode)
    }

    /// Sets a reminder, in place of any with that name.
    pub async fn set_reminder(
        &self,
        actor_type: &str,
        id: &str,
        name: &str,
        schedule: Schedule,
        data: &impl Serialize,
    ) -> Result<(), ActorError> {
        let set = Some(NewReminder::new(schedule, to_json(data)?));
        self.edit(actor_type, id, vec![Edit::Reminder { name: name.to_owned(), set }]).await
    }

    /// Reads a reminder, if it has runs left.
    pub async fn reminder(
        &self,
        actor_type: &str,
        id: &str,
        name: &str,
    ) -> Result<Option<Reminder>, ActorError> {
        let operation = Operation::ReadReminder { name: name.to_owned() };
        let stored = self.request(actor_type, id, operation).await?;
        let reminder: Option<Reminder> = stored.decode()?;
        Ok(reminder.map(|reminder| Reminder { name: name.to_owned(), ..reminder }))
    }

    /// Lists an actor's reminders, by name. One that its host cannot read is listed with the reason.
    pub async fn reminders(
        &self,
        actor_type: &str,
        id: &str,
    ) -> Result<BTreeMap<String, Result<Reminder, ActorError>>, ActorError> {
        let stored = self.request(actor_type, id, Operation::ListReminders {}).await?;
        let mut reminders: BTreeMap<String, Result<Reminder, ActorError>> = stored.decode()?;
        for (name, reminder) in &mut reminders {
            if let Ok(reminder) = reminder {
                reminder.name.clone_from(name);
            }
        }
        Ok(reminders)
    }

    /// Deletes a reminder, if there is one.
    pub async fn delete_reminder(
        &self,
        actor_type: &str,
        id: &str,
        name: &str,
    ) -> Result<(), ActorError> {
        self.edit(actor_type, id, vec![Edit::Reminder { name: name.to_owned(), set: None }]).await
    }

    /// Lists the keys of an actor's values, in order. It does not activate the actor.
    pub async fn keys(&self, actor_type: &str, id: &str) -> Result<Vec<String>, ActorError> {
        self.request(actor_type, id, Operation::ListKeys {}).await?.decode()
    }

    /// Asks the lease store where an actor lives.
    pub async fn locate(&self, actor_type: &str, id: &str) -> Result<Location, ActorError> {
        check_name("an actor's id", id)?;
        let router = self.find_router(actor_type).await?;
        let host = router.host_of(id).await.map_err(ActorError::unavailable)?;
        Ok(Location { shard: router.shard_of(id), host })
    }

    /// Deletes an actor for good, as [`Turn::delete_actor`](crate::Turn::delete_actor) does.
    pub async fn delete_actor(&self, actor_type: &str, id: &str) -> Result<(), ActorError> {
        self.edit(actor_type, id, vec![Edit::DeleteActor {}]).await
    }

    /// Calls a method for `caller`.
    pub(crate) async fn invoke<A: Serialize + 'static, R, E>(
        &self,
        Caller { chain, trace, .. }: Caller,
        method: Method<A, R, E>,
        id: &str,
        argument: &A,
    ) -> Reply {
        let argument = encode(argument)?.into_bytes();
        let call = Invocation { method: method.name.into(), argument, http: None };
        let operation = Operation::Invoke(call);
        self.send(id, Request { actor_type: method.actor_type.into(), operation, chain, trace })
            .await
    }

    async fn edit(&self, actor_type: &str, id: &str, edits: Vec<Edit>) -> Result<(), ActorError> {
        self.request(actor_type, id, Operation::Edit { edits }).await?;
        Ok(())
    }

    /// Sends an operation that no turn is waiting for.
    pub(crate) async fn request(&self, actor_type: &str, id: &str, operation: Operation) -> Reply {
        self.send_from_outside(id, Request::new(actor_type, operation, TraceId::random())).await
    }

    pub(crate) async fn send_from_outside(&self, id: &str, request: Request) -> Reply {
        let is_read = request.operation.is_read();
        let reply = self.send(id, request).await;
        if is_read { reply.map_err(ActorError::without_doubt) } else { reply }
    }

    async fn send(&self, id: &str, request: Request) -> Reply {
        check_name("an actor's id", id)?;
        let actor_type = &*request.actor_type;
        let span = span!("actor_call", actor_type, actor_id = id, trace_id = %request.trace);
        match self.directory.own(actor_type) {
            Some(router) => {
                let call = pin!(router.call_within(id.to_owned(), request, self.timeout));
                call.instrument(span).await?
            }
            None => Box::pin(self.find_and_send(id, request).instrument(span)).await,
        }
    }

    async fn find_and_send(&self, id: &str, request: Request) -> Reply {
        let started = Instant::now();
        let actor_type = request.actor_type.to_string();
        let router = self.find_router(&actor_type).await?;
        let time_left = self.timeout.saturating_sub(started.elapsed());
        let reply = router.call_within(id.to_owned(), request, time_left).await;
        if matches!(reply, Err(CallError::NoHost(_))) {
            self.directory.check_again(&actor_type);
        }
        reply?
    }

    async fn find_router(&self, actor_type: &str) -> Result<TypeRouter, ActorError> {
        let found = timeout(self.timeout, self.directory.find(actor_type)).await;
        found.map_err(|_| not_found_in_time(actor_type))?
    }
}

impl fmt::Debug for ActorClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActorClient")
            .field("cluster", &self.directory.cluster)
            .finish_non_exhaustive()
    }
}
