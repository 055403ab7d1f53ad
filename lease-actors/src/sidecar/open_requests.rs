//! The requests that the application has not answered yet, by actor.
//!
//! A request stays here until its answer has come or the application has closed its connection, even
//! if its turn has ended long before. Until then, the code that it started may still write.
//!
//! An *orphan* is a call that may be running though its connection is gone, because the application
//! has closed that or an earlier sidecar has crashed. Nothing tells when it ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::turn::Turn;

/// An actor's type and its id.
pub(super) type ActorKey = (Arc<str>, Arc<str>);

/// What the application has yet to answer for one actor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outstanding {
    Nothing,
    /// Only requests of turns that are current.
    InTurn,
    /// A request that has outlived its turn, or had none.
    Late,
}

#[derive(Default)]
pub(super) struct OpenRequests {
    /// The turn of each request, if it has one.
    turns: Mutex<HashMap<ActorKey, Vec<Option<Turn>>>>,
    /// Is notified when an actor's last request ends.
    actor_done: Notify,
    orphans_until: Mutex<Option<Instant>>,
}

/// Counts a request as open, until it is dropped.
pub(super) struct OpenRequest {
    all: Arc<OpenRequests>,
    actor: ActorKey,
    turn: Option<Turn>,
}

impl OpenRequests {
    pub(super) fn add(self: &Arc<Self>, actor: &ActorKey, turn: Option<Turn>) -> OpenRequest {
        self.turns.lock().entry(actor.clone()).or_default().push(turn.clone());
        OpenRequest { all: Arc::clone(self), actor: actor.clone(), turn }
    }

    pub(super) fn outstanding_for(&self, actor: &ActorKey) -> Outstanding {
        let Some(turns) = self.turns.lock().get(actor).cloned() else {
            return Outstanding::Nothing;
        };
        let is_current = |turn: &Turn| turn.actor.is_current(turn.id);
        let all_are_current = turns.iter().all(|turn| turn.as_ref().is_some_and(is_current));
        if all_are_current { Outstanding::InTurn } else { Outstanding::Late }
    }

    /// Notes that there may be orphans, which may run for `limit`.
    pub(super) fn expect_orphans(&self, limit: Duration) {
        *self.orphans_until.lock() = Some(Instant::now() + limit);
    }

    /// Notes that the application's process has ended, and its orphans with it.
    pub(super) fn forget_orphans(&self) {
        *self.orphans_until.lock() = None;
    }

    pub(super) fn may_have_orphans(&self) -> bool {
        self.orphans_until.lock().is_some_and(|until| Instant::now() < until)
    }

    /// Resolves when the actor has no open request.
    pub(super) async fn wait_for(&self, actor: &ActorKey) {
        self.wait_until(|| !self.turns.lock().contains_key(actor)).await;
    }

    /// Resolves when no request is open.
    pub(super) async fn wait_for_all(&self) {
        self.wait_until(|| self.turns.lock().is_empty()).await;
    }

    async fn wait_until(&self, is_done: impl Fn() -> bool) {
        loop {
            let changed = self.actor_done.notified();
            if is_done() {
                return;
            }
            changed.await;
        }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let id_of = |turn: &Option<Turn>| turn.as_ref().map(|turn| turn.id);
        let mut all = self.all.turns.lock();
        let Some(turns) = all.get_mut(&self.actor) else { return };
        // The turn is not dropped under the lock, since `self` has a clone of it.
        if let Some(own) = turns.iter().position(|turn| id_of(turn) == id_of(&self.turn)) {
            turns.swap_remove(own);
        }
        if turns.is_empty() {
            all.remove(&self.actor);
            self.all.actor_done.notify_waiters();
        }
    }
}
