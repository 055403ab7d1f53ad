//! Where a sidecar sends the requests that it gets.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lease_cluster::internal::even_during_a_drain;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::open_requests::{OpenRequests, Work};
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
    /// Until then, the application may be running calls of a sidecar that has crashed.
    pub(super) orphans_until: Option<Instant>,
}

pub(super) struct SidecarGateway {
    pub(super) app_id: String,
    pub(super) status: watch::Receiver<Status>,
    pub(super) open_requests: Arc<OpenRequests>,
    pub(super) call_timeout: Duration,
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
        let work = || self.open_requests.work_for(&((*request.actor_type).into(), id.into()));
        let is_nested = match &mut request.operation {
            Operation::Invoke(call) => call.reentrancy_id().is_some(),
            Operation::Edit { edits } if edits.iter().any(Edit::is_of_a_value) => {
                let work = work();
                request.operation = Operation::Save { edits: std::mem::take(edits) };
                return self.save(id, request, work).await;
            }
            Operation::Edit { .. } if work() == Work::Late => {
                return Err(not_active(&request, id, "a call that was given up is still running"));
            }
            _ => work() != Work::None,
        };
        let client = self.client_for(&request.actor_type).await?;
        let reply = client.send_from_outside(id, request);
        // A turn waits for it, and a drain waits for that turn.
        if is_nested { even_during_a_drain(reply).await } else { reply.await }
    }

    /// Passes a write to the actor, if that is on this node. On another it would get that node's token.
    async fn save(&self, id: &str, request: Request, work: Work) -> Reply {
        let Status { client, orphans_until, .. } = self.status.borrow().clone();
        if work == Work::None && orphans_until.is_some_and(|until| Instant::now() < until) {
            let why = "no call is open, so the write may be that of a sidecar which has crashed";
            return Err(not_active(&request, id, why));
        }
        let actor_type = request.actor_type.clone();
        let elsewhere = || ActorError::NotActive(format!("{actor_type} {id:?}"));
        let router = client.directory.started(&actor_type).await.ok_or_else(elsewhere)?;
        let reply = even_during_a_drain(router.call_here(id.to_owned(), request)).await;
        reply.ok_or_else(elsewhere)??
    }

    /// Returns the client. A type that no node has may be one of the application's, which is waited for.
    async fn client_for(&self, actor_type: &str) -> Result<ActorClient, ActorError> {
        let Status { client, problem, .. } = self.status.borrow().clone();
        let Some(problem) = problem else { return Ok(client) };
        if !matches!(client.directory.find(actor_type).await, Err(ActorError::UnknownType(_))) {
            return Ok(client);
        }
        let mut status = self.status.clone();
        match timeout(self.call_timeout, status.wait_for(|status| status.problem.is_none())).await {
            Ok(Ok(status)) => Ok(status.client.clone()),
            _ => Err(ActorError::Unavailable(format!("no node has {actor_type:?}, and {problem}"))),
        }
    }
}

fn not_active(request: &Request, id: &str, why: &str) -> ActorError {
    ActorError::NotActive(format!("{} {id:?}: {why}", request.actor_type))
}
