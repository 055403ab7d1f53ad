//! The job of one shard: take over, serve, and hand over.

use std::sync::Arc;

use lease_cluster::internal::{BackgroundTasks, serve_with_background};
use lease_cluster::{Calls, Job, JobResult};
use lease_sharding::Shard;

use super::context::{Group, ShardContext};
use super::idle::{deactivate_all, scan_for_idle};
use super::registry::Registry;
use super::requests::handle;
use super::timer_queue::{DueTimer, TimerKind};
use super::timers::run_timers;
use crate::request::{Reply, Request};
use crate::state::with_timeout;

/// Hosts the actors of `shard` for as long as `job` runs.
pub(crate) async fn run_shard(
    group: Arc<Group>,
    shard: Shard,
    job: Job,
    calls: Calls<(String, Request), Reply>,
) -> JobResult {
    let context = ShardContext::new(group, shard, job)?;
    tokio::select! {
        result = Box::pin(take_over(&context)) => result?,
        () = context.job.stopping() => return Ok(()),
    }

    let registry = Registry::new(&context);
    let _end_on_drop = EndOnDrop(&registry);
    let for_handler = Arc::clone(&registry);
    let handler = move |(id, request)| handle(Arc::clone(&for_handler), id, request);
    let background = |tasks| run_background(&registry, tasks);
    let serve = Box::pin(serve_with_background(calls, handler, background));
    match context.fenced.run_until_cancelled(serve).await {
        Some(()) => Ok(()),
        // The shard then starts again, with a new token.
        None => {
            let advice =
                "if this recurs, look for a node with this state store and another lease store";
            Err(format!("the state store has refused its token; {advice}").into())
        }
    }
}

/// Raises the shard's token in the state store, and only then reads its reminders.
async fn take_over(context: &ShardContext) -> JobResult {
    let _permit = context.services().takeover_permits.acquire().await?;
    let store = &context.services().store;
    let actor_type = &context.group.hosted.name;
    if !with_timeout(store.raise(&context.fence, actor_type)).await? {
        let advice = "if the lease store has lost its data or been replaced, set `token-offset`";
        return Err(format!("the state store has seen a higher token; {advice}").into());
    }
    for (id, name, due) in with_timeout(store.reminders(&context.fence, actor_type)).await? {
        context.timers.add(DueTimer::new(due, id.into(), TimerKind::Reminder, name));
    }
    Ok(())
}

/// Runs timers and idle scans until the job is asked to stop, and then deactivates every actor.
async fn run_background(registry: &Arc<Registry>, tasks: BackgroundTasks) {
    let until_stopped = async {
        tokio::join!(run_timers(registry, &tasks), scan_for_idle(registry, &tasks));
    };
    tokio::select! {
        () = registry.shard.job.stopping() => {}
        () = until_stopped => {}
    }
    deactivate_all(registry, &tasks).await;
    registry.shard.group.hosted.handler.instances_gone().await;
}

/// Ends the activations however the job ends. A user's value may keep a turn, and so its own cell.
struct EndOnDrop<'a>(&'a Registry);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.discard_all();
        self.0.shard.ended.cancel();
    }
}
