//! Runs one turn, and activates the actor first if need be. The caller holds the turn lock.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;

use super::cell::ActorCell;
use super::changes::Changes;
use super::state::{CachedState, OpenTurn, TurnLock, discarded, new_turn_lock};
use crate::actor_type::Instance;
use crate::error::ActorError;
use crate::request::{Reply, Success, TurnId};
use crate::turn::Turn;

impl ActorCell {
    /// Returns the user's value, after activating the actor if need be.
    pub(super) async fn instance(
        self: &Arc<Self>,
        chain: &[TurnId],
    ) -> Result<Instance, ActorError> {
        let present = self.state.lock().instance();
        match present {
            Some(instance) => Ok(instance),
            None => Box::pin(self.activate(chain)).await,
        }
    }

    async fn activate(self: &Arc<Self>, chain: &[TurnId]) -> Result<Instance, ActorError> {
        self.load().await?;
        let mut created = None;
        let work = async |turn| {
            let instance = (self.hosted.create)(&self.id);
            created = Some(Arc::clone(&instance));
            // It is set before the hook runs, whose calls may come back.
            self.state.lock().activation()?.instance = Some(Arc::clone(&instance));
            match &self.hosted.on_activate {
                Some(hook) => hook(instance, turn, ()).await,
                None => Ok(String::new()),
            }
        };
        if let Err(error) = self.run_turn(chain.to_vec(), work).await {
            self.discard();
            // Whatever the hook has written, the call that needed the activation has not run.
            return Err(error.without_doubt());
        }
        created.ok_or_else(discarded)
    }

    /// Runs `work` on the loaded actor, and commits what it wrote.
    pub(super) async fn run_turn<F>(
        self: &Arc<Self>,
        chain: Vec<TurnId>,
        work: impl FnOnce(Turn) -> F,
    ) -> Reply
    where
        F: Future<Output = Result<String, ActorError>>,
    {
        let inner_lock = self.hosted.settings.reentrancy.then(new_turn_lock);
        let turn = self.open_turn(chain, inner_lock.clone());
        let outcome = AssertUnwindSafe(async { work(turn).await }).catch_unwind().await;
        let ended = match inner_lock {
            Some(lock) => {
                // A call that this turn gave up on may still be inside it.
                let _permit = lock.acquire().await;
                let ended = self.close_turn();
                lock.close();
                ended
            }
            None => self.close_turn(),
        };

        let body = outcome.unwrap_or_else(|_panic| {
            self.discard();
            Err(ActorError::Failed("it panicked".to_owned()))
        });
        let reply = self.finish(body, ended.changes).await;
        if ended.calls_that_may_commit == 0 {
            return reply;
        }
        match reply {
            Ok(success) => Ok(Success { may_have_committed: true, ..success }),
            Err(error) => Err(error.after_inner_write()),
        }
    }

    fn open_turn(self: &Arc<Self>, chain: Vec<TurnId>, inner_lock: Option<TurnLock>) -> Turn {
        let id = fastrand::u64(..);
        let mut state = self.state.lock();
        let changes = matches!(state.cached, CachedState::Loaded(_)).then(Changes::default);
        state.turns.push(OpenTurn { id, chain, inner_lock, changes, calls_that_may_commit: 0 });
        Turn::new(Arc::<Self>::clone(self), id)
    }

    fn close_turn(&self) -> OpenTurn {
        let mut state = self.state.lock();
        state.idle_since = None;
        state.turns.pop().expect("only a turn removes its own entry")
    }

    /// Commits the changes of a turn, unless it has failed.
    async fn finish(&self, body: Result<String, ActorError>, changes: Option<Changes>) -> Reply {
        let body = body?;
        let changes = changes.ok_or_else(discarded)?;
        if changes.needs_the_store() {
            Box::pin(self.commit(changes)).await?;
            return Ok(Success { body, may_have_committed: true });
        }
        // No commit checks the token, so only the lease can say that what the turn read is current.
        if !self.shard.job.check_lease() {
            return Err(ActorError::Unavailable("its host has lost the shard".to_owned()));
        }
        let has_timers = !changes.timers.is_empty();
        if has_timers {
            self.apply(changes)?;
        }
        Ok(Success { body, may_have_committed: has_timers })
    }
}
