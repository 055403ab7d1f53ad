//! Where a sidecar sends the requests that it gets.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lease_cluster::internal::even_during_a_drain;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::timeout;

use super::open_requests::{ActorKey, OpenRequests, Outstanding};
use crate::client::ActorClient;
use crate::error::ActorError;
use crate::http::gateway::Gateway;
use crate::request::{Edit, Operation, Reply, Request};

/// What the sidecar knows of its application.
#[derive(Clone)]
pub(super) struct Status {
    /// The client of the types that are hosted now.
    pub(super) client: ActorClient,
    /// Why the application's types are not hosted, or soon will not be.
    pub(super) problem: Option<Arc<str>>,
}

pub(super) struct SidecarGateway {
    pub(super) app_id: String,
    pub(super) status: watch::Receiver<Status>,
    pub(super) open_requests: Arc<OpenRequests>,
    pub(super) call_timeout: Duration,
    /// One for each call of a method. Callers must not take every connection, since the turns that
    /// they wait for need some too.
    pub(super) call_permits: Semaphore,
}

impl Gateway for SidecarGateway {
    fn client(&self) -> ActorClient {
        self.status.borrow().client.clone()
    }

    fn send<'a>(&'a self, id: &'a str, request: Request) -> BoxFuture<'a, Reply> {
        self.route(id, request).boxed()
    }

    fn app_id(&self) -> &str {
        &self.app_id
    }

    fn unreadiness(&self) -> Option<String> {
        let status = self.status.borrow();
        status.problem.as_deref().map(String::from).or_else(|| status.client.unreadiness())
    }
}

impl SidecarGateway {
    async fn route(&self, id: &str, mut request: Request) -> Reply {
        if let Operation::Invoke(call) = &request.operation {
            let is_nested = call.reentrancy_id().is_some();
            let _permit = self.call_permit()?;
            let reply = self.forward(id, request);
            // A turn waits for a nested call, and a drain waits for that turn.
            return if is_nested { even_during_a_drain(reply).await } else { reply.await };
        }

        let actor: ActorKey = (Arc::from(&*request.actor_type), Arc::from(id));
        let outstanding = self.open_requests.outstanding_for(&actor);
        if let Operation::Edit { edits } = &mut request.operation {
            if edits.iter().any(Edit::is_of_a_value) {
                let edits = std::mem::take(edits);
                request.operation = Operation::Save { edits };
                return self.save(id, request, outstanding).await;
            }
            if outstanding == Outstanding::Late {
                let why = "a call that was given up is still running";
                return Err(not_active(&request.actor_type, id, why));
            }
        }
        let reply = self.forward(id, request);
        match outstanding {
            Outstanding::Nothing => reply.await,
            // The actor's own code may be waiting for it, and a drain for that code.
            Outstanding::InTurn | Outstanding::Late => even_during_a_drain(reply).await,
        }
    }

    fn call_permit(&self) -> Result<SemaphorePermit<'_>, ActorError> {
        let too_many = |_| ActorError::Busy("too many calls are open at this sidecar".into());
        self.call_permits.try_acquire().map_err(too_many)
    }

    /// Passes a request to the actor, on whichever node that is.
    async fn forward(&self, id: &str, request: Request) -> Reply {
        let client = self.client_for(&request.actor_type).await?;
        client.send_from_outside(id, request).await
    }

    /// Passes a write to the actor, if that is on this node. On another it would get that node's token.
    async fn save(&self, id: &str, request: Request, outstanding: Outstanding) -> Reply {
        if outstanding == Outstanding::Nothing && self.open_requests.may_have_orphans() {
            let why = "no call is open, so the write may be that of one whose connection was lost";
            return Err(not_active(&request.actor_type, id, why));
        }
        let actor_type = request.actor_type.clone();
        let elsewhere = || {
            let why = "this is not its host; an application must use the port of its own sidecar";
            not_active(&actor_type, id, why)
        };
        let client = self.client();
        let router = timeout(self.call_timeout, client.directory.started(&actor_type)).await;
        let router = router.ok().flatten().ok_or_else(elsewhere)?;
        let reply = even_during_a_drain(router.call_here(id.to_owned(), request)).await;
        reply.ok_or_else(elsewhere)??
    }

    /// Returns the client. A type that no node has may be one of the application's, which is waited for.
    async fn client_for(&self, actor_type: &str) -> Result<ActorClient, ActorError> {
        let Status { client, problem } = self.status.borrow().clone();
        let Some(problem) = problem else { return Ok(client) };
        let mut status = self.status.clone();
        let wait = async {
            let is_elsewhere = async { client.directory.find(actor_type).await.is_ok() };
            tokio::select! {
                true = is_elsewhere => Some(client.clone()),
                hosting = status.wait_for(|status| status.problem.is_none()) => {
                    hosting.ok().map(|status| status.client.clone())
                }
            }
        };
        let nowhere =
            || ActorError::Unavailable(format!("no node has {actor_type:?}, and {problem}"));
        timeout(self.call_timeout, wait).await.ok().flatten().ok_or_else(nowhere)
    }
}

fn not_active(actor_type: &str, id: &str, why: &str) -> ActorError {
    ActorError::NotActive(format!("{actor_type} {id:?}: {why}"))
}
