//! Calls to actors.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use lease_cluster::{CallError, CallSettings, Cluster};
use lease_sharding::Router;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::SetOnce;
use tokio::time::timeout;

use crate::error::{ActorError, check_name};
use crate::method::{Method, encode, to_json};
use crate::request::{Edit, NewReminder, Operation, Reply, Request, TurnId};
use crate::schedule::{Reminder, Schedule};
use crate::shared_config::find_group;

type GroupRouter = Router<Request, Reply>;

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
pub struct ActorClient(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    calls: CallSettings,
    own_types: Vec<&'static str>,
    /// The router for `own_types`. It is set once their group has started.
    own_router: Arc<SetOnce<GroupRouter>>,
    /// The routers for the types of other groups, by type.
    other_routers: Mutex<HashMap<String, GroupRouter>>,
    /// Held while the store is asked for a type's group.
    lookup_lock: tokio::sync::Mutex<()>,
}

impl ActorClient {
    /// Creates a client on a node that hosts no actors. The node must [listen](Cluster::listen).
    pub fn new(cluster: &Cluster, calls: CallSettings) -> Self {
        Self::hosting(cluster, calls, Vec::new(), Arc::default())
    }

    pub(crate) fn hosting(
        cluster: &Cluster,
        calls: CallSettings,
        own_types: Vec<&'static str>,
        own_router: Arc<SetOnce<GroupRouter>>,
    ) -> Self {
        Self(Arc::new(Shared {
            cluster: cluster.clone(),
            calls,
            own_types,
            own_router,
            other_routers: Mutex::default(),
            lookup_lock: tokio::sync::Mutex::default(),
        }))
    }

    /// Calls a method of the actor `id`, which is activated if need be. It runs at most once.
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
        self.call_in_chain(Vec::new(), method, id, argument).await?.decode()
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
        let set = Some(NewReminder { schedule, data: to_json(data)? });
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

    /// Deletes a reminder, if there is one.
    pub async fn delete_reminder(
        &self,
        actor_type: &str,
        id: &str,
        name: &str,
    ) -> Result<(), ActorError> {
        self.edit(actor_type, id, vec![Edit::Reminder { name: name.to_owned(), set: None }]).await
    }

    /// Calls a method for the turns in `chain`, which are waiting for it.
    pub(crate) async fn call_in_chain<A: Serialize + 'static, R>(
        &self,
        chain: Vec<TurnId>,
        method: Method<A, R>,
        id: &str,
        argument: &A,
    ) -> Reply {
        let argument = encode(argument)?;
        let operation = Operation::Invoke { method: method.name.into(), argument };
        self.send(id, Request { actor_type: method.actor_type.into(), operation, chain }).await
    }

    pub(crate) async fn edit(
        &self,
        actor_type: &str,
        id: &str,
        edits: Vec<Edit>,
    ) -> Result<(), ActorError> {
        self.request(actor_type, id, Operation::Edit { edits }).await?;
        Ok(())
    }

    /// Sends an operation that no turn is waiting for.
    pub(crate) async fn request(&self, actor_type: &str, id: &str, operation: Operation) -> Reply {
        let actor_type = Cow::Owned(actor_type.to_owned());
        let is_read = matches!(operation, Operation::Read { .. } | Operation::ReadReminder { .. });
        let reply = self.send(id, Request { actor_type, operation, chain: Vec::new() }).await;
        if is_read { reply.map_err(ActorError::without_doubt) } else { reply }
    }

    async fn send(&self, id: &str, request: Request) -> Reply {
        check_name("an actor's id", id)?;
        let is_own = self.0.own_types.contains(&&*request.actor_type);
        match self.0.own_router.get() {
            Some(router) if is_own => router.call(id, request).await?,
            _ => Box::pin(self.find_and_send(id, request)).await,
        }
    }

    async fn find_and_send(&self, id: &str, request: Request) -> Reply {
        let actor_type = request.actor_type.to_string();
        let Ok(router) = timeout(self.0.calls.call_timeout, self.router_for(&actor_type)).await
        else {
            let why = format!("the group of {actor_type:?} was not found in time");
            return Err(ActorError::Unavailable(why));
        };
        let reply = router?.call(id, request).await;
        if matches!(reply, Err(CallError::NoHost(_))) {
            // After a full stop the type may be in another group.
            self.0.other_routers.lock().remove(&actor_type);
        }
        reply?
    }

    async fn router_for(&self, actor_type: &str) -> Result<GroupRouter, ActorError> {
        let shared = &*self.0;
        if shared.own_types.contains(&actor_type) {
            return Ok(shared.own_router.wait().await.clone());
        }
        let cached = || shared.other_routers.lock().get(actor_type).cloned();
        if let Some(router) = cached() {
            return Ok(router);
        }
        let _lookup = shared.lookup_lock.lock().await;
        if let Some(router) = cached() {
            return Ok(router);
        }
        let unavailable = |error: lease_core::Error| ActorError::Unavailable(error.to_string());
        let group = find_group(&shared.cluster, actor_type).await.map_err(unavailable)?;
        let mut group = group.ok_or_else(|| ActorError::UnknownType(actor_type.to_owned()))?;
        group.calls = shared.calls;
        let router = Router::new(&shared.cluster, &group).await.map_err(unavailable)?;
        shared.other_routers.lock().insert(actor_type.to_owned(), router.clone());
        Ok(router)
    }
}

impl fmt::Debug for ActorClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActorClient").field("cluster", &self.0.cluster).finish_non_exhaustive()
    }
}
