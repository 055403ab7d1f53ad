//! Runs the job of one shard, whenever this node holds its lease.

use std::collections::BTreeSet;
use std::sync::Arc;

use lease_cluster::internal::{JobOutcome, MemberLease, Namespace, RestartDelay, supervise};
use lease_cluster::{Job, JobResult};
use lease_core::{Error, LeaseGuard, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::settings::ShardingSettings;
use crate::shard::Shard;
use crate::shared_config::GroupConfig;
use crate::telemetry::GroupMetrics;

pub(crate) struct ShardRunner<J> {
    pub(crate) settings: ShardingSettings,
    pub(crate) namespace: Namespace<GroupConfig>,
    pub(crate) running: watch::Sender<BTreeSet<Shard>>,
    pub(crate) metrics: GroupMetrics,
    pub(crate) job: J,
}

/// The two ways in which a shard is told to stop.
pub(crate) struct StopSignals {
    /// The job has `drain-timeout` from now.
    pub(crate) stop: CancellationToken,
    /// The shard belongs elsewhere, and there is no hurry. `stop` cancels this too.
    pub(crate) moved: CancellationToken,
}

impl<J, F> ShardRunner<J>
where
    J: Fn(Shard, Job) -> F + Send + Sync + 'static,
    F: Future<Output = JobResult> + Send + 'static,
{
    /// Runs one shard, again and again, until it is told to stop.
    pub(crate) async fn keep_running(
        self: Arc<Self>,
        shard: Shard,
        signals: StopSignals,
        member_lease: Arc<MemberLease>,
    ) {
        let mut delay = RestartDelay::default();
        while let Some(held) = signals.moved.run_until_cancelled(self.hold(shard)).await {
            let outcome = match held {
                // A node with another shard count may have joined since.
                Ok(_) if !member_lease.is_held() => return,
                Ok(guard) => self.run_job(shard, guard, &signals).await,
                Err(Error::ShutDown) => return,
                Err(error) => {
                    let group = &self.settings.name;
                    tracing::error!("shard {shard} of {group:?} cannot start: {error}");
                    JobOutcome::Failed(error.to_string())
                }
            };
            if let JobOutcome::Failed(_) = outcome {
                self.metrics.failures.increment(1);
            }
            if outcome != JobOutcome::Stopped {
                signals.moved.run_until_cancelled(delay.wait()).await;
            }
        }
    }

    /// Waits for the shard's lease. The wait is boxed, so that a running shard has no room kept for it.
    async fn hold(&self, shard: Shard) -> Result<LeaseGuard> {
        Box::pin(self.namespace.lease(&shard.to_string())?.hold()).await
    }

    async fn run_job(
        self: &Arc<Self>,
        shard: Shard,
        guard: LeaseGuard,
        signals: &StopSignals,
    ) -> JobOutcome {
        let runner = Arc::clone(self);
        let work = async move |job| {
            let _running = RunningShard::new(&runner, shard);
            (runner.job)(shard, job).await
        };
        let stop = signals.stop.cancelled();
        let moved = signals.moved.cancelled();
        supervise(guard, stop, moved, self.settings.drain_timeout, work).await
    }
}

/// Counts a shard as running, for as long as its job exists.
struct RunningShard<'a, J> {
    runner: &'a ShardRunner<J>,
    shard: Shard,
}

impl<'a, J> RunningShard<'a, J> {
    fn new(runner: &'a ShardRunner<J>, shard: Shard) -> Self {
        runner.running.send_if_modified(|running| running.insert(shard));
        runner.metrics.starts.increment(1);
        runner.metrics.running.increment(1);
        Self { runner, shard }
    }
}

impl<J> Drop for RunningShard<'_, J> {
    fn drop(&mut self) {
        self.runner.running.send_if_modified(|running| running.remove(&self.shard));
        self.runner.metrics.running.decrement(1);
    }
}
