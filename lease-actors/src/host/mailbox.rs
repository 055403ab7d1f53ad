//! Who may take a turn. A mailbox is the queue of a fair lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lease_cluster::layer::wait_in_queue;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Host;
use super::cell::{Activation, Cell, Memory, Mind};
use crate::ActorError;
use crate::request::TurnId;

/// One permit. A re-entrant turn's own gate is closed when that turn ends.
pub(super) type Gate = Arc<Semaphore>;

pub(super) fn gate() -> Gate {
    Arc::new(Semaphore::new(1))
}

/// Keeps a cell in its host's map, so that an actor never has two.
pub(super) struct Visit(pub(super) Arc<Cell>);

impl Host {
    /// The actor's cell, which is made if there is none.
    pub(super) fn visit(self: &Arc<Self>, kind: usize, id: &str) -> Visit {
        let mut cells = self.cells[kind].lock();
        let cell = cells.get(id).cloned().unwrap_or_else(|| {
            let mind = Mutex::new(Mind {
                memory: Memory::Empty,
                turns: Vec::new(),
                idle_since: None,
                alarms: None,
            });
            let host = Arc::clone(self);
            let cell = Arc::new(Cell {
                host,
                id: id.into(),
                kind,
                visitors: 0.into(),
                gate: gate(),
                mind,
            });
            cells.insert(Arc::clone(&cell.id), Arc::clone(&cell));
            cell
        });
        cell.visitors.fetch_add(1, Relaxed);
        Visit(cell)
    }
}

impl Visit {
    pub(super) fn check_room(&self) -> Result<(), ActorError> {
        let size = self.0.hosted().settings.mailbox_size;
        // One of the visitors is taking its turn.
        match self.0.visitors.load(Relaxed) - 1 > size {
            true => {
                Err(ActorError::Busy(format!("{size} calls are already waiting (`mailbox-size`)")))
            }
            false => Ok(()),
        }
    }

    /// Waits until the actor is free, or until it is the turn of `chain` inside an open turn.
    pub(super) async fn enter(&self, chain: &[TurnId]) -> Result<OwnedSemaphorePermit, ActorError> {
        let cell = &self.0;
        if chain.is_empty()
            && let Ok(permit) = Arc::clone(&cell.gate).try_acquire_owned()
        {
            return Ok(permit);
        }
        let wait = async {
            loop {
                if let Ok(permit) = self.gate_for(chain)?.acquire_owned().await {
                    return Ok(permit);
                }
            }
        };
        let too_long =
            |_| ActorError::Busy("the call's turn did not come within `call-timeout`".to_owned());
        Box::pin(wait_in_queue(cell.host.group.call_timeout, wait)).await.map_err(too_long)?
    }

    fn gate_for(&self, chain: &[TurnId]) -> Result<Gate, ActorError> {
        let (cell, mind) = (&self.0, self.0.mind.lock());
        let Some(depth) = mind.turns.iter().rposition(|open| chain.contains(&open.id)) else {
            return Ok(Arc::clone(&cell.gate));
        };
        let limit = cell.hosted().settings.max_depth;
        match &mind.turns[depth].gate {
            // To wait would only put the same end off, and the call would then start the cycle again.
            None => Err(ActorError::Timeout(format!(
                "a cycle of calls came back to {} {:?}, which is not re-entrant",
                cell.hosted().name,
                cell.id
            ))),
            Some(_) if depth + 1 >= limit => Err(ActorError::Busy(format!(
                "{limit} turns of the actor are already open (`max-depth`)"
            ))),
            Some(gate) => Ok(Arc::clone(gate)),
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let cell = &self.0;
        let mut cells = cell.host.cells[cell.kind].lock();
        if cell.visitors.fetch_sub(1, Relaxed) > 1 {
            return;
        }
        let is_needed = match &cell.mind.lock().memory {
            Memory::Loaded(Activation { instance, .. }) => instance.is_some(),
            Memory::InDoubt(_) => true,
            Memory::Empty => false,
        };
        if !is_needed {
            cells.remove(&cell.id);
            if cells.len() < cells.capacity() / 8 {
                cells.shrink_to_fit();
            }
        }
    }
}
