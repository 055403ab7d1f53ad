//! From a request to its reply.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;

use super::Host;
use super::cell::{Cell, Memory, OpenTurn, discarded};
use super::changes::Changes;
use super::mailbox::gate;
use crate::actor_type::Instance;
use crate::method::to_json;
use crate::request::{Edit, Operation, Reply, Request, Success, TurnId};
use crate::{ActorError, Turn};

impl Host {
    pub(super) async fn handle(self: Arc<Self>, id: String, request: Request) -> Reply {
        let Request { actor_type, operation, chain } = request;
        let kind = self.group.types.iter().position(|hosted| hosted.name == actor_type);
        let kind = kind.ok_or_else(|| ActorError::UnknownType(actor_type.into_owned()))?;
        let methods = &self.group.types[kind].methods;
        if let Operation::Invoke(name, _) = &operation
            && !methods.contains_key(&**name)
        {
            return Err(ActorError::UnknownMethod(name.to_string()));
        }
        let visit = self.visit(kind, &id);
        visit.check_room()?;
        let (cell, _its_turn) = (&visit.0, visit.enter(&chain).await?);
        match operation {
            Operation::Invoke(name, argument) => {
                let instance = cell.instance(&chain).await?;
                cell.turn(chain, |turn| methods[&*name](instance, turn, argument)).await
            }
            other => Box::pin(cell.attend(other)).await,
        }
    }
}

impl Cell {
    /// What needs none of the actor's code. A timer needs an activation to live in.
    async fn attend(self: &Arc<Self>, operation: Operation) -> Reply {
        let is_timer = |edit: &Edit| matches!(edit, Edit::Timer { set: Some(_), .. });
        match &operation {
            Operation::Edit(edits) if edits.iter().any(is_timer) => drop(self.instance(&[]).await?),
            _ => self.load().await?,
        }
        let work = |turn: Turn| match operation {
            Operation::Read(key) => {
                Ok(self.read(turn.id, &key)?.as_deref().unwrap_or_default().to_owned())
            }
            Operation::ReadReminder(name) => {
                to_json(&self.mind.lock().activation()?.reminders.get(&name))
            }
            Operation::Edit(edits) => {
                edits.into_iter().try_for_each(|it| turn.edit(it)).map(|()| String::new())
            }
            Operation::Invoke(..) => unreachable!("the caller does these"),
        };
        self.turn(Vec::new(), |turn| std::future::ready(work(turn))).await
    }

    /// The user's value, after activating the actor if need be. The caller has the gate.
    pub(super) async fn instance(
        self: &Arc<Self>,
        chain: &[TurnId],
    ) -> Result<Instance, ActorError> {
        let present = self.mind.lock().activation().ok().and_then(|it| it.instance.clone());
        match present {
            Some(instance) => Ok(instance),
            None => Box::pin(self.activate(chain)).await,
        }
    }

    async fn activate(self: &Arc<Self>, chain: &[TurnId]) -> Result<Instance, ActorError> {
        self.load().await?;
        let (hosted, mut made) = (self.hosted(), None);
        let slot = &mut made;
        let work = move |turn| async move {
            let instance = slot.insert((hosted.create)(&self.id));
            // Before the hook, whose calls may come back.
            self.mind.lock().activation()?.instance = Some(Arc::clone(instance));
            match &hosted.activate {
                Some(hook) => hook(Arc::clone(instance), turn, ()).await,
                None => Ok(String::new()),
            }
        };
        if let Err(error) = self.turn(chain.to_vec(), work).await {
            self.discard();
            // Whatever the hook has written, the call that needed the activation has not run.
            return Err(error.without_doubt());
        }
        made.ok_or_else(discarded)
    }

    /// Runs `work` and commits what it wrote. The caller has the gate, and has loaded the actor.
    pub(super) async fn turn<F>(
        self: &Arc<Self>,
        chain: Vec<TurnId>,
        work: impl FnOnce(Turn) -> F,
    ) -> Reply
    where
        F: Future<Output = Result<String, ActorError>>,
    {
        let (id, inner) = (fastrand::u64(..), self.hosted().settings.reentrancy.then(gate));
        {
            let mut mind = self.mind.lock();
            let changes = matches!(mind.memory, Memory::Loaded(_)).then(Changes::default);
            mind.turns.push(OpenTurn {
                id,
                chain,
                gate: inner.clone(),
                changes,
                calls_that_may_commit: 0,
            });
        }
        let turn = Turn { cell: Arc::clone(self), id };
        let outcome = AssertUnwindSafe(async { work(turn).await }).catch_unwind().await;
        // A call that this turn gave up on may still be inside it.
        let last_inside = match &inner {
            Some(inner) => inner.acquire().await.ok(),
            None => None,
        };
        let ended = {
            let mut mind = self.mind.lock();
            mind.idle_since = None;
            mind.turns.pop().expect("only a turn removes its own entry")
        };
        inner.iter().for_each(|inner| inner.close());
        drop(last_inside);

        let body = outcome.unwrap_or_else(|_| {
            self.discard();
            Err(ActorError::Failed("it panicked".to_owned()))
        });
        let mut reply = self.finish(body, ended.changes).await;
        if ended.calls_that_may_commit > 0 {
            reply = reply
                .map(|success| Success { may_have_committed: true, ..success })
                .map_err(ActorError::after_inner_write);
        }
        reply
    }

    /// Makes the changes of a turn stand, unless it has failed.
    async fn finish(&self, body: Result<String, ActorError>, changes: Option<Changes>) -> Reply {
        let body = body?;
        let changes = changes.ok_or_else(discarded)?;
        let may_have_committed = changes.needs_the_store() || !changes.timers.is_empty();
        if changes.needs_the_store() {
            Box::pin(self.commit(changes)).await?;
        } else if !self.host.job.check_lease() {
            return Err(ActorError::Unavailable("its host has lost the shard".to_owned()));
        } else if !changes.timers.is_empty() {
            self.apply(changes)?;
        }
        Ok(Success { body, may_have_committed })
    }
}
