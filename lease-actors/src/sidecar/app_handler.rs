//! The handler of an actor type that runs in an application.
//!
//! Why a late write cannot pass for that of a later turn, though it names neither: a write needs an
//! instance in the host. When a turn is given up, its instance goes. The next is made only after the
//! application has answered every earlier request for the actor, and then a deactivation, which drops
//! the application's own copy of the state.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lease_cluster::internal::wait_in_queue;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::application::{AppRequest, Application, SendError};
use super::callbacks::{check_segment, data_json};
use super::open_requests::ActorKey;
use crate::error::{ActorError, check_name};
use crate::handler::{ActorHandler, Event, Instance, Run, downcast};
use crate::http::headers;
use crate::http::options::constant_policy;
use crate::reminder::FailurePolicy;
use crate::request::{Data, Edit, Response, check_for_exception};
use crate::turn::Turn;

/// So much of the body of a failure is quoted to the caller.
const MAX_QUOTED_BYTES: usize = 64 << 10;

/// Dapr tries a reminder four times in all, a second apart.
const DEFAULT_RETRIES: u32 = 3;

#[derive(Clone)]
pub(super) struct AppHandler {
    pub(super) application: Arc<Application>,
    pub(super) actor_type: Arc<str>,
    /// How long an open call may go on once its shard is being handed over.
    pub(super) drain_timeout: Duration,
    /// How long an activation may wait for the application. It is less than the turn's timeout.
    pub(super) reset_timeout: Duration,
    /// Is cancelled when the application is found not to answer.
    pub(super) app_lost: CancellationToken,
}

/// An instance of an actor in the application. Dropping this deactivates it there.
struct AppInstance {
    handler: AppHandler,
    actor: ActorKey,
    is_deactivated: AtomicBool,
}

impl ActorHandler for AppHandler {
    fn is_external(&self) -> bool {
        true
    }

    fn check_id(&self, id: &str) -> Result<(), ActorError> {
        check_segment("an actor's id", id)
    }

    fn check_method(&self, method: &str) -> Result<Cow<'static, str>, ActorError> {
        check_name("a method's name", method)?;
        check_segment("a method's name", method)?;
        Ok(method.to_owned().into())
    }

    fn check_edit(&self, edit: &Edit) -> Result<(), ActorError> {
        match edit {
            Edit::Reminder { name, set: Some(_) } | Edit::Timer { name, set: Some(_) } => {
                check_segment("a name", name)
            }
            _ => Ok(()),
        }
    }

    fn to_json(&self, data: Data) -> String {
        data_json(data)
    }

    fn default_failure_policy(&self) -> Option<FailurePolicy> {
        Some(constant_policy(None, Some(DEFAULT_RETRIES)))
    }

    fn handles_deactivation(&self) -> bool {
        true
    }

    fn create<'a>(&'a self, turn: &'a Turn) -> BoxFuture<'a, Result<Instance, ActorError>> {
        async move {
            let actor = (Arc::clone(&self.actor_type), turn.id().into());
            let limit = self.reset_timeout;
            let reset = wait_in_queue(limit, timeout(limit, self.reset(&actor, turn)));
            let reset = self.app_lost.run_until_cancelled(reset).await.ok_or_else(app_lost)?;
            reset.flatten().unwrap_or_else(|_| Err(still_running()))?;
            let is_deactivated = AtomicBool::new(false);
            Ok(Arc::new(AppInstance { handler: self.clone(), actor, is_deactivated }) as Instance)
        }
        .boxed()
    }

    fn run(&self, instance: Instance, turn: Turn, event: Event) -> Run {
        async move { downcast::<AppInstance>(instance).run(&turn, event).await }.boxed()
    }

    fn instances_gone(&self) -> BoxFuture<'_, ()> {
        self.app_lost.run_until_cancelled(self.application.background.wait()).map(drop).boxed()
    }
}

impl AppHandler {
    /// Makes sure that the application runs nothing for the actor, and has no instance of it. One may
    /// be left from an earlier sidecar.
    async fn reset(&self, actor: &ActorKey, turn: &Turn) -> Result<(), ActorError> {
        tokio::select! {
            biased;
            () = self.application.open_requests.wait_for(actor) => {}
            () = turn.actor.job().stopping() => return Err(still_running()),
        }
        let request = self.application.deactivation(actor)?;
        let answer = self.application.send(actor, turn.clone(), request).await;
        let status = answer.map_err(ActorError::unavailable)?.status();
        match status.as_u16() {
            // A server or a proxy has turned the request away, and the instance may still be there.
            401 | 403 | 408 | 429 | 502..=504 => Err(ActorError::Unavailable(format!(
                "the application has answered {status} to a deactivation"
            ))),
            // For an instance that they lack, Python answers 500 and Go 404.
            _ => Ok(()),
        }
    }
}

impl AppInstance {
    async fn run(&self, turn: &Turn, event: Event) -> Result<Response, ActorError> {
        let application = &self.handler.application;
        let callback = match event {
            // The application activates an actor by itself, at its first call.
            Event::Activate => return Ok(Response::default()),
            Event::Deactivate => return self.deactivate(turn).await,
            Event::Call(call) => {
                return self.call(turn, application.method_call(&self.actor, call)?).await;
            }
            Event::Timer { name, timer } => application.timer_call(&self.actor, &name, *timer)?,
            Event::Reminder(reminder) => application.reminder_call(&self.actor, &reminder)?,
        };
        let response = self.call(turn, callback).await?;
        check_for_exception(&response.headers)?;
        Ok(response)
    }

    async fn deactivate(&self, turn: &Turn) -> Result<Response, ActorError> {
        if !self.handler.app_lost.is_cancelled() {
            self.is_deactivated.store(true, Relaxed);
            self.send(turn, self.handler.application.deactivation(&self.actor)?).await?;
        }
        Ok(Response::default())
    }

    async fn call(&self, turn: &Turn, request: AppRequest) -> Result<Response, ActorError> {
        let job = turn.actor.job();
        let limit = self.handler.drain_timeout;
        if job.is_stopping() && limit.is_zero() {
            return Err(ActorError::unavailable("its shard is being handed over"));
        }
        let drained = async {
            job.stopping().await;
            sleep(limit).await;
        };
        tokio::select! {
            biased;
            answer = self.send(turn, request) => to_response(answer?),
            () = drained => {
                let why = format!("its shard was handed over after {limit:?} (`drainOngoingCallTimeout`)");
                Err(give_up(turn, why))
            }
        }
    }

    async fn send(
        &self,
        turn: &Turn,
        request: AppRequest,
    ) -> Result<axum::http::Response<Bytes>, ActorError> {
        if self.handler.app_lost.is_cancelled() {
            return Err(app_lost());
        }
        // From here on the application may write, whatever becomes of the turn.
        turn.actor.begin_call(turn.id)?;
        let answer = self.handler.application.send(&self.actor, turn.clone(), request);
        match self.handler.app_lost.run_until_cancelled(answer).await {
            Some(Ok(answer)) => Ok(answer),
            Some(Err(error @ SendError::NotSent(_))) => {
                turn.actor.end_call_without_write(turn.id);
                Err(ActorError::unavailable(error))
            }
            Some(Err(error)) => Err(give_up(turn, error)),
            None => Err(give_up(turn, app_lost())),
        }
    }
}

impl Drop for AppInstance {
    fn drop(&mut self) {
        let application = &self.handler.application;
        if !self.is_deactivated.load(Relaxed)
            && let Ok(request) = application.deactivation(&self.actor)
        {
            application.send_in_background(&self.actor, request);
        }
    }
}

fn to_response(answer: axum::http::Response<Bytes>) -> Result<Response, ActorError> {
    let (head, body) = answer.into_parts();
    match head.status {
        StatusCode::OK => {
            Ok(Response { body: body.into(), headers: headers::from_http(&head.headers) })
        }
        StatusCode::NOT_FOUND => {
            Err(ActorError::External("the application has no such method".to_owned()))
        }
        status => {
            let quoted = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)]);
            Err(ActorError::External(format!("the application answered {status}: {quoted}")))
        }
    }
}

/// Ends the activation of a turn that the application may still be running, and returns its error.
fn give_up(turn: &Turn, why: impl ToString) -> ActorError {
    turn.actor.discard_activation();
    ActorError::InDoubt(why.to_string())
}

fn app_lost() -> ActorError {
    ActorError::unavailable("the application has failed its probes")
}

fn still_running() -> ActorError {
    ActorError::unavailable("the application has not yet answered an earlier request for the actor")
}
