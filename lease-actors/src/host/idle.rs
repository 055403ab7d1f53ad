//! Deactivation.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use lease_cluster::layer::Errands;
use tokio::time::{Instant, sleep};

use super::Host;
use super::cell::{Cell, Memory};
use super::mailbox::Visit;

/// How many of a shard's actors are deactivated at once.
const AT_ONCE: usize = 16;

/// One actor's hook can activate another again.
const MAX_ROUNDS: usize = 3;

impl Host {
    pub(super) async fn scan_for_idle(self: &Arc<Self>, errands: &Errands) {
        let scans = self.group.types.iter().enumerate().map(|(kind, hosted)| async move {
            loop {
                sleep(hosted.settings.scan_interval).await;
                self.deactivate(kind, hosted.settings.idle_timeout, errands).await;
            }
        });
        join_all(scans).await;
    }

    /// For a handover, once no new calls come.
    pub(super) async fn deactivate_all(self: &Arc<Self>, errands: &Errands) {
        for _ in 0..MAX_ROUNDS {
            errands.drained().await;
            for kind in 0..self.cells.len() {
                self.deactivate(kind, Duration::ZERO, errands).await;
            }
        }
    }

    async fn deactivate(self: &Arc<Self>, kind: usize, idle_for: Duration, errands: &Errands) {
        let mut cells: Vec<_> = self.cells[kind].lock().values().cloned().collect();
        cells.retain(|cell| cell.is_idle(idle_for));
        let one = async |cell: Arc<Cell>| {
            drop(errands.spawn(retire(self.visit(kind, &cell.id), idle_for)).await)
        };
        stream::iter(cells).for_each_concurrent(AT_ONCE, one).await;
    }
}

impl Cell {
    fn is_idle(&self, idle_for: Duration) -> bool {
        let mut mind = self.mind.lock();
        mind.turns.is_empty()
            && mind.idle_since.get_or_insert_with(Instant::now).elapsed() >= idle_for
    }
}

async fn retire(visit: Visit, idle_for: Duration) {
    let (cell, Ok(_its_turn)) = (&visit.0, visit.enter(&[]).await) else { return };
    if !cell.is_idle(idle_for) {
        return;
    }
    let instance = cell.mind.lock().activation().ok().and_then(|it| it.instance.clone());
    if let Some((hook, instance)) = cell.hosted().deactivate.as_ref().zip(instance)
        && let Err(error) = cell.turn(Vec::new(), |turn| hook(instance, turn, ())).await
    {
        tracing::warn!("deactivating {} {:?} failed: {error}", cell.hosted().name, cell.id);
    }
    // The cell stays until its doubt is settled. The next scan tries again.
    if matches!(cell.mind.lock().memory, Memory::InDoubt(_)) {
        let _ = cell.load().await;
    }
    cell.discard();
}
