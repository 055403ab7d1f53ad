//! One actor in memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use lease_core::FencingToken;
use parking_lot::Mutex;

use super::context::ShardContext;
use super::state::{ActorState, CachedState, TurnLock, discarded, new_turn_lock};
use super::timer_queue::{DueTimer, TimerKind};
use crate::actor_type::HostedType;
use crate::client::ActorClient;
use crate::error::ActorError;
use crate::request::{Caller, Edit, TurnId};
use crate::turn::TurnContext;
use crate::value::Value;

pub(super) struct ActorCell {
    pub(super) shard: Arc<ShardContext>,
    pub(super) hosted: Arc<HostedType>,
    pub(super) id: Arc<str>,
    /// How many calls are running or waiting. It changes only under the lock of the registry.
    pub(super) ref_count: AtomicUsize,
    pub(super) turn_lock: TurnLock,
    store_lock: tokio::sync::Mutex<()>,
    pub(super) state: Mutex<ActorState>,
}

/// Is held while an actor is loaded or committed, so that each commit builds on the one before.
pub(super) type StoreGuard<'a> = tokio::sync::MutexGuard<'a, ()>;

impl ActorCell {
    pub(super) fn new(shard: &Arc<ShardContext>, id: &str) -> Self {
        Self {
            shard: Arc::clone(shard),
            hosted: Arc::clone(&shard.group.hosted),
            id: id.into(),
            ref_count: AtomicUsize::new(0),
            turn_lock: new_turn_lock(),
            store_lock: tokio::sync::Mutex::default(),
            state: Mutex::default(),
        }
    }

    pub(super) fn is_external(&self) -> bool {
        self.hosted.handler.is_external()
    }

    pub(super) async fn lock_store(&self) -> StoreGuard<'_> {
        self.store_lock.lock().await
    }

    /// Ends the activation, with no hook. Turns that are open on it cannot commit.
    pub(super) fn discard(&self) {
        let mut state = self.state.lock();
        let Ok(activation) = state.activation() else { return };
        let ended = std::mem::take(activation);
        state.cached = CachedState::Empty;
        for open in &mut state.turns {
            open.changes = None;
        }
        // The user's value is dropped outside the lock.
        drop(state);
        if ended.instance.is_some() {
            self.shard.group.metrics.deactivated();
        }
        for (name, timer) in &ended.timers {
            self.shard.timers.remove(&self.due_timer(TimerKind::Timer, name, timer.progress.next));
        }
    }

    /// Returns the entry of the timer queue for one of this actor's timers or reminders.
    pub(super) fn due_timer(&self, kind: TimerKind, name: &str, due: i64) -> DueTimer {
        DueTimer::new(due, Arc::clone(&self.id), kind, name.to_owned())
    }
}

/// Names the actor in a message: `cart "cart-1"`.
impl std::fmt::Display for ActorCell {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.hosted.name, self.id)
    }
}

impl TurnContext for ActorCell {
    fn actor_type(&self) -> &str {
        &self.hosted.name
    }

    fn actor_id(&self) -> &str {
        &self.id
    }

    fn token(&self) -> FencingToken {
        self.shard.fence.token
    }

    fn client(&self) -> &ActorClient {
        &self.shard.services().client
    }

    fn read(&self, turn: TurnId, key: &str) -> Result<Option<Value>, ActorError> {
        let mut state = self.state.lock();
        let changes = state.changes(turn)?;
        if changes.deletes_actor {
            return Ok(None);
        }
        let value = match changes.values.get(key) {
            Some(own) => own.clone(),
            None => state.activation()?.values.get(key).cloned(),
        };
        Ok(value.filter(|value| !value.has_expired(self.shard.services().clock)))
    }

    fn edit(&self, turn: TurnId, edit: Edit) -> Result<(), ActorError> {
        self.state.lock().changes(turn)?.add(edit, &self.hosted, self.shard.services().clock)
    }

    fn begin_call(&self, turn: TurnId) -> Result<Caller, ActorError> {
        let mut state = self.state.lock();
        let open = state.open_turn(turn).ok_or_else(discarded)?;
        open.calls_that_may_commit += 1;
        let mut caller = open.caller.clone();
        caller.chain.push(turn);
        Ok(caller)
    }

    fn end_call_without_write(&self, turn: TurnId) {
        if let Some(open) = self.state.lock().open_turn(turn) {
            open.calls_that_may_commit -= 1;
        }
    }

    #[cfg(feature = "sidecar")]
    fn job(&self) -> &lease_cluster::Job {
        &self.shard.job
    }

    #[cfg(feature = "sidecar")]
    fn is_current(&self, turn: TurnId) -> bool {
        self.shard.job.check_lease() && self.state.lock().changes(turn).is_ok()
    }

    #[cfg(feature = "sidecar")]
    fn discard_activation(&self) {
        self.discard();
    }
}
