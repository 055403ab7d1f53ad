use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use lease_cluster::layer::Roll;
use lease_cluster::{CallError, CallSettings, Cluster};
use lease_sharding::Router;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::SetOnce;

use crate::error::check_name;
use crate::method::{encode, to_json};
use crate::request::{Edit, Operation, Reply, Request, TurnId};
use crate::{ActorError, Method, Reminder, Schedule, terms};

type GroupRouter = Router<Request, Reply>;

/// Calls actors, wherever they are. Clones share everything.
///
/// Inside a turn, use [`Turn::call`](crate::Turn::call), which knows the chain of calls.
#[derive(Clone)]
pub struct ActorClient(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    calls: CallSettings,
    own_types: Vec<&'static str>,
    /// Set once the group has started.
    own: Arc<SetOnce<GroupRouter>>,
    /// For the types of other groups.
    found: Mutex<HashMap<String, GroupRouter>>,
    finding: tokio::sync::Mutex<()>,
}

impl ActorClient {
    /// A client for a node that hosts no actors. The node must [listen](Cluster::listen).
    pub fn new(cluster: &Cluster, calls: CallSettings) -> Self {
        Self::hosting(cluster, calls, Vec::new(), Arc::default())
    }

    pub(crate) fn hosting(
        cluster: &Cluster,
        calls: CallSettings,
        own_types: Vec<&'static str>,
        own: Arc<SetOnce<GroupRouter>>,
    ) -> Self {
        let (found, finding) = Default::default();
        Self(Arc::new(Shared { cluster: cluster.clone(), calls, own_types, own, found, finding }))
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
        self.call_in(Vec::new(), method, id, argument).await?.decode()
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
        let set = Some((schedule, to_json(data)?));
        self.edit(actor_type, id, vec![Edit::Reminder { name: name.to_owned(), set }]).await
    }

    /// A reminder that has runs left.
    pub async fn reminder(
        &self,
        actor_type: &str,
        id: &str,
        name: &str,
    ) -> Result<Option<Reminder>, ActorError> {
        let stored = self.ask(actor_type, id, Operation::ReadReminder(name.to_owned())).await?;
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
    pub(crate) async fn call_in<A: Serialize + 'static, R>(
        &self,
        chain: Vec<TurnId>,
        method: Method<A, R>,
        id: &str,
        argument: &A,
    ) -> Reply {
        let operation = Operation::Invoke(method.name.into(), encode(argument)?);
        self.send(id, Request { actor_type: method.actor_type.into(), operation, chain }).await
    }

    pub(crate) async fn edit(
        &self,
        actor_type: &str,
        id: &str,
        edits: Vec<Edit>,
    ) -> Result<(), ActorError> {
        self.ask(actor_type, id, Operation::Edit(edits)).await.map(drop)
    }

    pub(crate) async fn ask(&self, actor_type: &str, id: &str, operation: Operation) -> Reply {
        let actor_type = Cow::Owned(actor_type.to_owned());
        let is_read = matches!(operation, Operation::Read(_) | Operation::ReadReminder(_));
        let reply = self.send(id, Request { actor_type, operation, chain: Vec::new() }).await;
        if is_read { reply.map_err(ActorError::without_doubt) } else { reply }
    }

    async fn send(&self, id: &str, request: Request) -> Reply {
        check_name("an actor's id", id)?;
        match self.0.own.get().filter(|_| self.0.own_types.contains(&&*request.actor_type)) {
            Some(router) => router.call(id, request).await?,
            None => Box::pin(self.send_elsewhere(id, request)).await,
        }
    }

    async fn send_elsewhere(&self, id: &str, request: Request) -> Reply {
        let actor_type = request.actor_type.to_string();
        let slow = |_| {
            ActorError::Unavailable(format!("the group of {actor_type:?} was not found in time"))
        };
        let router = tokio::time::timeout(self.0.calls.call_timeout, self.find(&actor_type)).await;
        let reply = router.map_err(slow)??.call(id, request).await;
        if matches!(reply, Err(CallError::NoHost(_))) {
            // After a full stop the type may be in another group.
            self.0.found.lock().remove(&actor_type);
        }
        reply?
    }

    async fn find(&self, actor_type: &str) -> Result<GroupRouter, ActorError> {
        let Shared { cluster, calls, own_types, own, found, finding } = &*self.0;
        if own_types.contains(&actor_type) {
            return Ok(own.wait().await.clone());
        }
        let known = || found.lock().get(actor_type).cloned();
        if let Some(router) = known() {
            return Ok(router);
        }
        let _one_at_a_time = finding.lock().await;
        if let Some(router) = known() {
            return Ok(router);
        }
        let failed = |error: lease_core::Error| ActorError::Unavailable(error.to_string());
        let roll = terms::venue(cluster).and_then(|venue| Roll::new(&venue)).map_err(failed)?;
        let group = roll
            .list()
            .await
            .map_err(failed)?
            .iter()
            .find_map(|it| terms::group_of(it, actor_type));
        let mut group = group.ok_or_else(|| ActorError::UnknownType(actor_type.to_owned()))?;
        group.calls = *calls;
        let router = Router::new(cluster, &group).await.map_err(failed)?;
        found.lock().insert(actor_type.to_owned(), router.clone());
        Ok(router)
    }
}

impl fmt::Debug for ActorClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActorClient").field("cluster", &self.0.cluster).finish_non_exhaustive()
    }
}
