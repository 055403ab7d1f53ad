//! From a request to its reply.

use std::future::ready;
use std::sync::Arc;

use super::cell::ActorCell;
use super::registry::Registries;
use crate::error::ActorError;
use crate::method::to_json;
use crate::request::{Edit, Operation, Reply, Request};
use crate::turn::{Turn, TurnContext};

/// Waits for the turn of the actor `id`, and carries out `request` in it.
pub(super) async fn handle(registries: Arc<Registries>, id: String, request: Request) -> Reply {
    let Request { actor_type, operation, chain } = request;
    let Some(registry) = registries.get(&*actor_type) else {
        return Err(ActorError::UnknownType(actor_type.into_owned()));
    };
    let methods = &registry.hosted.methods;
    if let Operation::Invoke { method, .. } = &operation
        && !methods.contains_key(&**method)
    {
        return Err(ActorError::UnknownMethod(method.to_string()));
    }
    let cell = registry.get(&id);
    cell.check_mailbox()?;
    let _permit = cell.lock_turn(&chain).await?;
    match operation {
        Operation::Invoke { method, argument } => {
            let instance = cell.instance(&chain).await?;
            cell.run_turn(chain, |turn| methods[&*method](instance, turn, argument)).await
        }
        // The rarer operations are boxed, to keep the future of every call small.
        Operation::Read { key } => Box::pin(read_value(&cell, &key)).await,
        Operation::ReadReminder { name } => Box::pin(read_reminder(&cell, &name)).await,
        Operation::Edit { edits } => Box::pin(edit(&cell, edits)).await,
    }
}

async fn read_value(cell: &Arc<ActorCell>, key: &str) -> Reply {
    cell.load().await?;
    let read = |turn: Turn| Ok(cell.read(turn.id, key)?.as_deref().unwrap_or_default().to_owned());
    cell.run_turn(Vec::new(), |turn| ready(read(turn))).await
}

async fn read_reminder(cell: &Arc<ActorCell>, name: &str) -> Reply {
    cell.load().await?;
    let read = || to_json(&cell.state.lock().activation()?.reminders.get(name));
    cell.run_turn(Vec::new(), |_| ready(read())).await
}

async fn edit(cell: &Arc<ActorCell>, edits: Vec<Edit>) -> Reply {
    // A timer needs an activation to live in. The other edits need none of the actor's code.
    if edits.iter().any(|edit| matches!(edit, Edit::Timer { set: Some(_), .. })) {
        cell.instance(&[]).await?;
    } else {
        cell.load().await?;
    }
    let add_all = |turn: Turn| {
        for edit in edits {
            turn.edit(edit)?;
        }
        Ok(String::new())
    };
    cell.run_turn(Vec::new(), |turn| ready(add_all(turn))).await
}
