//! From a request to its reply.

use std::borrow::Cow;
use std::future::ready;
use std::pin::pin;
use std::sync::Arc;

use super::cell::ActorCell;
use super::observe::TurnRecord;
use super::registry::Registry;
use crate::actor_type::HostedType;
use crate::error::ActorError;
use crate::handler::Event;
use crate::request::{Caller, Edit, Operation, Reply, Request, Response};
use crate::turn::Turn;

/// Waits for the turn of the actor `id`, and carries out `request` in it.
pub(super) async fn handle(registry: Arc<Registry>, id: String, request: Request) -> Reply {
    let Request { mut operation, chain, trace, .. } = request;
    let hosted = &registry.shard.group.hosted;
    hosted.handler.check_id(&id)?;
    let name = name_of(&operation, hosted)?;
    let cell = registry.get(&id);
    if cell.passes_the_turn_lock(&operation) {
        return Box::pin(cell.serve_at_once(operation)).await;
    }
    let reentrancy_id = match &mut operation {
        Operation::Invoke(call) if hosted.settings.reentrancy && cell.is_external() => {
            Some(call.join_chain())
        }
        _ => None,
    };
    let record = TurnRecord::new(&name, Caller { chain, reentrancy_id, trace });
    cell.check_mailbox()?;
    cell.observe(&record, pin!(take_turn(&cell, &record, operation))).await
}

/// Returns what an operation is called in spans and warnings. It fails for an unknown method.
fn name_of(operation: &Operation, hosted: &HostedType) -> Result<Cow<'static, str>, ActorError> {
    match operation {
        Operation::Invoke(call) => hosted.handler.check_method(&call.method),
        other if other.is_read() => Ok("read".into()),
        _ => Ok("edit".into()),
    }
}

async fn take_turn(cell: &Arc<ActorCell>, record: &TurnRecord<'_>, operation: Operation) -> Reply {
    let _permit = cell.lock_turn(record).await?;
    match operation {
        Operation::Invoke(call) => {
            let instance = cell.instance(record).await?;
            let run = |turn| cell.hosted.handler.run(instance, turn, Event::Call(call));
            cell.run_turn(record, run).await
        }
        // The rarer operations are boxed, to keep the future of every call small.
        Operation::Edit { edits } | Operation::Save { edits } => {
            Box::pin(edit(cell, record, edits)).await
        }
        Operation::DeleteIfEmpty {} => Box::pin(delete_if_empty(cell, record)).await,
        query => Box::pin(read(cell, record, query)).await,
    }
}

async fn read(cell: &Arc<ActorCell>, record: &TurnRecord<'_>, query: Operation) -> Reply {
    cell.load().await?;
    let response = cell.answer(&query);
    cell.run_turn(record, |_| ready(response)).await
}

async fn edit(cell: &Arc<ActorCell>, record: &TurnRecord<'_>, edits: Vec<Edit>) -> Reply {
    // A timer needs an activation to live in. The other edits need none of the actor's code.
    if edits.iter().any(Edit::sets_a_timer) {
        cell.instance(record).await?;
    } else {
        cell.load().await?;
    }
    if cell.is_external() && edits.iter().any(Edit::is_of_a_value) {
        cell.state.lock().mark_instance_stale();
    }
    let add_all = |turn: Turn| {
        for edit in edits {
            turn.edit(edit)?;
        }
        Ok(Response::default())
    };
    cell.run_turn(record, |turn| ready(add_all(turn))).await
}

/// Deletes the actor, unless it has been used again.
async fn delete_if_empty(cell: &Arc<ActorCell>, record: &TurnRecord<'_>) -> Reply {
    cell.load().await?;
    let is_empty = cell.state.lock().activation()?.is_empty();
    edit(cell, record, if is_empty { vec![Edit::DeleteActor {}] } else { Vec::new() }).await
}
