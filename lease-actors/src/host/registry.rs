//! Which actors of a shard are in memory.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::cell::ActorCell;
use super::context::ShardContext;
use super::state::CachedState;

/// The actors of one shard that are active or in use.
pub(super) struct Registry {
    pub(super) shard: Arc<ShardContext>,
    cells: Mutex<HashMap<Arc<str>, Arc<ActorCell>>>,
}

impl Registry {
    pub(super) fn new(shard: &Arc<ShardContext>) -> Arc<Self> {
        Arc::new(Self { shard: Arc::clone(shard), cells: Mutex::default() })
    }

    /// Returns the actor's cell, which is made if there is none.
    pub(super) fn get(self: &Arc<Self>, id: &str) -> CellRef {
        let mut cells = self.cells.lock();
        let cell = cells.get(id).cloned().unwrap_or_else(|| {
            let cell = Arc::new(ActorCell::new(&self.shard, id));
            cells.insert(Arc::clone(&cell.id), Arc::clone(&cell));
            cell
        });
        cell.ref_count.fetch_add(1, Relaxed);
        CellRef { registry: Arc::clone(self), cell }
    }

    pub(super) fn snapshot(&self) -> Vec<Arc<ActorCell>> {
        self.cells.lock().values().cloned().collect()
    }

    /// Discards every activation, with no hook.
    pub(super) fn discard_all(&self) {
        let cells = std::mem::take(&mut *self.cells.lock());
        for cell in cells.values() {
            cell.discard();
        }
    }
}

/// Keeps a cell in its registry, so that an actor never has two.
pub(super) struct CellRef {
    registry: Arc<Registry>,
    cell: Arc<ActorCell>,
}

impl Deref for CellRef {
    type Target = Arc<ActorCell>;

    fn deref(&self) -> &Arc<ActorCell> {
        &self.cell
    }
}

impl Drop for CellRef {
    fn drop(&mut self) {
        let mut cells = self.registry.cells.lock();
        if self.cell.ref_count.fetch_sub(1, Relaxed) > 1 {
            return;
        }
        let is_needed = match &self.cell.state.lock().cached {
            CachedState::Loaded(activation) => activation.instance.is_some(),
            CachedState::InDoubt(_) => true,
            CachedState::Empty => false,
        };
        if is_needed {
            return;
        }
        cells.remove(&self.cell.id);
        // The memory of a burst of actors is given back.
        if cells.len() < cells.capacity() / 8 {
            cells.shrink_to_fit();
        }
    }
}
