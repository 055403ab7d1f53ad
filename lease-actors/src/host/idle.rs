//! Deactivation.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use lease_cluster::internal::BackgroundTasks;
use tokio::time::{Instant, sleep};

use super::cell::ActorCell;
use super::observe::TurnRecord;
use super::registry::{CellRef, Registry};
use super::state::CachedState;
use crate::handler::Event;
use crate::request::Caller;

/// How many of a shard's actors are deactivated at once.
const CONCURRENCY: usize = 16;

/// How often a handover goes through the actors, since one's hook can activate another again.
const MAX_ROUNDS: usize = 3;

/// Deactivates the actors that have been idle for too long, until the future is dropped.
pub(super) async fn scan_for_idle(registry: &Arc<Registry>, tasks: &BackgroundTasks) {
    let settings = registry.shard.group.hosted.settings;
    loop {
        sleep(settings.scan_interval).await;
        deactivate_idle(registry, settings.idle_timeout, tasks).await;
    }
}

/// Deactivates every actor for a handover, once no new calls come.
pub(super) async fn deactivate_all(registry: &Arc<Registry>, tasks: &BackgroundTasks) {
    for _ in 0..MAX_ROUNDS {
        tasks.drained().await;
        deactivate_idle(registry, Duration::ZERO, tasks).await;
    }
}

async fn deactivate_idle(registry: &Arc<Registry>, idle_for: Duration, tasks: &BackgroundTasks) {
    let mut cells = registry.snapshot();
    cells.retain(|cell| is_idle(cell, idle_for));
    let deactivate_one = async |cell: Arc<ActorCell>| {
        let _ = tasks.spawn(deactivate(registry.get(&cell.id), idle_for)).await;
    };
    Box::pin(stream::iter(cells).for_each_concurrent(CONCURRENCY, deactivate_one)).await;
}

fn is_idle(cell: &ActorCell, idle_for: Duration) -> bool {
    let mut state = cell.state.lock();
    state.turns.is_empty()
        && state.idle_since.get_or_insert_with(Instant::now).elapsed() >= idle_for
}

async fn deactivate(cell: CellRef, idle_for: Duration) {
    let mut record = TurnRecord::new("deactivate", Caller::outside());
    record.delays_move = false;
    let Ok(_permit) = cell.lock_turn(&record).await else { return };
    // A call may have come first.
    if !is_idle(&cell, idle_for) {
        return;
    }
    // An instance with a stale copy of the state must not get to save that.
    let instance = {
        let mut state = cell.state.lock();
        let is_stale = state.activation().is_ok_and(|activation| activation.is_instance_stale);
        state.instance().filter(|_| !is_stale)
    };
    let handler = &cell.hosted.handler;
    if handler.handles_deactivation()
        && let Some(instance) = instance
    {
        // A failure is logged, and the actor is deactivated all the same.
        let turn =
            pin!(cell.run_turn(&record, |turn| handler.run(instance, turn, Event::Deactivate)));
        let _ = cell.observe(&record, turn).await;
    }
    // The cell stays until its doubt is settled. The next scan tries again.
    if matches!(cell.state.lock().cached, CachedState::InDoubt(_)) {
        let _ = cell.load().await;
    }
    let _store = cell.lock_store().await;
    cell.discard();
}
