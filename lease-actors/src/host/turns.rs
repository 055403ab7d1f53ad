//! Runs one turn, and activates the actor first if need be. The caller holds the turn lock.

use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::poll_immediate;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::cell::ActorCell;
use super::changes::Changes;
use super::observe::TurnRecord;
use super::state::{CachedState, OpenTurn, TurnLock, discarded, new_turn_lock};
use crate::error::ActorError;
use crate::handler::{Event, Instance};
use crate::request::{Caller, Reply, Response, Success};
use crate::trace::span;
use crate::turn::Turn;

/// Why a handler did not return.
struct Interrupted(String);

impl ActorCell {
    /// Returns the user's value, after activating the actor if need be.
    pub(super) async fn instance(
        self: &Arc<Self>,
        record: &TurnRecord<'_>,
    ) -> Result<Instance, ActorError> {
        let (stale, present) = {
            let mut state = self.state.lock();
            (state.take_stale_instance(), state.instance())
        };
        if let Some(stale) = stale {
            drop(stale);
            self.shard.group.metrics.deactivated();
        }
        match present {
            Some(instance) => Ok(instance),
            None => Box::pin(self.activate(record)).await,
        }
    }

    async fn activate(self: &Arc<Self>, record: &TurnRecord<'_>) -> Result<Instance, ActorError> {
        // An application is still running the outer turn, on the instance that has been discarded.
        if self.is_external() && !self.state.lock().turns.is_empty() {
            return Err(discarded());
        }
        self.load().await?;
        let mut created = None;
        let work = async |turn| {
            let instance = self.hosted.handler.create(&turn).await?;
            created = Some(Arc::clone(&instance));
            // It is set before the hook runs, whose calls may come back.
            self.state.lock().activation()?.instance = Some(Arc::clone(&instance));
            self.shard.group.metrics.activated();
            self.hosted.handler.run(instance, turn, Event::Activate).await
        };
        if let Err(error) = self.run_turn(record, work).await {
            self.discard();
            // Whatever the hook has written, the call that needed the activation has not run.
            return Err(error.without_doubt());
        }
        created.ok_or_else(discarded)
    }

    /// Runs `work` on the loaded actor, and commits what it wrote.
    pub(super) async fn run_turn<F>(
        self: &Arc<Self>,
        record: &TurnRecord<'_>,
        work: impl FnOnce(Turn) -> F,
    ) -> Reply
    where
        F: Future<Output = Result<Response, ActorError>>,
    {
        let inner_lock = self.hosted.settings.reentrancy.then(new_turn_lock);
        let turn = self.open_turn(record.caller.clone(), inner_lock.clone());
        let outcome = self.run_handler(pin!(async { work(turn).await })).await;
        // Its code runs on, and must not write while an inner turn is waited for.
        if outcome.is_err() && self.is_external() {
            self.discard();
        }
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

        let response = outcome.unwrap_or_else(|Interrupted(why)| {
            // The user's value may be half changed.
            self.discard();
            Err(ActorError::Failed(why))
        });
        let reply = self.finish(record, response, ended.changes).await;
        if ended.calls_that_may_commit == 0 {
            return reply;
        }
        match reply {
            Ok(success) => Ok(Success { may_have_committed: true, ..success }),
            Err(error) => Err(error.after_inner_write()),
        }
    }

    /// Runs the user's code, until it returns, panics or runs out of time.
    async fn run_handler<F: Future>(&self, handler: Pin<&mut F>) -> Result<F::Output, Interrupted> {
        let mut handler =
            pin!(AssertUnwindSafe(handler).catch_unwind().instrument(span!("running")));
        let limit = self.hosted.settings.turn_timeout;
        let too_long = |_| Interrupted(format!("it took over {limit:?} (`turn-timeout`)"));
        // A handler that never waits needs no timer.
        let outcome = match poll_immediate(&mut handler).await {
            Some(outcome) => outcome,
            None => Box::pin(timeout(limit, handler)).await.map_err(too_long)?,
        };
        outcome.map_err(|_panic| Interrupted("it panicked".to_owned()))
    }

    fn open_turn(self: &Arc<Self>, caller: Caller, inner_lock: Option<TurnLock>) -> Turn {
        let id = fastrand::u64(..);
        let mut state = self.state.lock();
        let changes = matches!(state.cached, CachedState::Loaded(_)).then(Changes::default);
        // An idle actor keeps this room, and most never have two turns open.
        state.turns.reserve_exact(1);
        state.turns.push(OpenTurn { id, caller, inner_lock, changes, calls_that_may_commit: 0 });
        Turn::new(Arc::<Self>::clone(self), id)
    }

    fn close_turn(&self) -> OpenTurn {
        let mut state = self.state.lock();
        state.idle_since = None;
        state.turns.pop().expect("only a turn removes its own entry")
    }

    /// Commits the changes of a turn, unless it has failed.
    async fn finish(
        &self,
        record: &TurnRecord<'_>,
        response: Result<Response, ActorError>,
        changes: Option<Changes>,
    ) -> Reply {
        let response = response?;
        let changes = changes.ok_or_else(discarded)?;
        if changes.needs_the_store() {
            Box::pin(self.store(record, changes).instrument(span!("committing"))).await?;
            return Ok(Success::committed(response));
        }
        // No commit checks the token, so only the lease can say that what the turn read is current.
        self.check_lease()?;
        if changes.timers.is_empty() {
            return Ok(Success::read_only(response));
        }
        self.apply(changes)?;
        Ok(Success::committed(response))
    }

    pub(super) fn check_lease(&self) -> Result<(), ActorError> {
        let lost = || ActorError::Unavailable("its host has lost the shard".to_owned());
        self.shard.job.check_lease().then_some(()).ok_or_else(lost)
    }

    async fn store(&self, record: &TurnRecord<'_>, changes: Changes) -> Result<(), ActorError> {
        let started = Instant::now();
        let store = self.lock_store().await;
        let result = if changes.deletes_actor {
            self.delete(&store).await
        } else {
            self.commit(&store, changes).await
        };
        *record.committing.lock() += started.elapsed();
        result
    }
}
