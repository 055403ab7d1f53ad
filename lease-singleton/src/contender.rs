//! One node's competition for a singleton.

use std::collections::HashSet;
use std::future::pending;
use std::sync::Arc;

use lease_cluster::internal::{Holders, JobOutcome, RestartDelay, supervise};
use lease_cluster::{Job, JobResult};
use lease_core::{Error, Holder, LeaseGuard, LeaseHandle, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::settings::SingletonSettings;
use crate::state::{Phase, State};

pub(crate) struct Contender<J> {
    pub(crate) settings: SingletonSettings,
    pub(crate) lease: LeaseHandle,
    pub(crate) has_role: bool,
    /// The cluster's members. They are followed only if `min-members` asks for more than this node.
    pub(crate) members: Option<Holders>,
    pub(crate) state: watch::Sender<State>,
    pub(crate) job: Arc<J>,
}

impl<J, F> Contender<J>
where
    J: Fn(Job) -> F + Send + Sync + 'static,
    F: Future<Output = JobResult> + Send + 'static,
{
    /// Competes until `stop`, or until the job has finished here.
    pub(crate) async fn run(self, stop: CancellationToken, holders: Option<Holders>) {
        tokio::select! {
            () = self.compete(&stop) => {}
            () = self.report_holder(holders) => {}
        }
        self.state.send_modify(|state| {
            state.phase = Phase::Ended;
            state.holder = None;
        });
    }

    async fn compete(&self, stop: &CancellationToken) {
        let mut delay = RestartDelay::default();
        while let Some(held) = stop.run_until_cancelled(self.hold()).await {
            let outcome = match held {
                Ok(guard) => self.run_job(guard, stop).await,
                Err(Error::ShutDown) => return,
                Err(error) => {
                    tracing::error!("the singleton {:?} cannot start: {error}", self.settings.name);
                    JobOutcome::Failed(error.to_string())
                }
            };
            match outcome {
                JobOutcome::Finished => return,
                JobOutcome::Stopped => self.report(Phase::Waiting, None),
                JobOutcome::Failed(why) => {
                    self.report(Phase::Waiting, Some(why));
                    stop.run_until_cancelled(delay.wait()).await;
                }
            }
        }
    }

    /// Waits for the lease, but only while there are enough members.
    async fn hold(&self) -> Result<LeaseGuard> {
        if !self.has_role {
            return pending().await;
        }
        loop {
            self.enough_members().await;
            tokio::select! {
                biased;
                () = self.too_few_members() => {}
                held = self.lease.hold() => return held,
            }
        }
    }

    async fn run_job(&self, guard: LeaseGuard, stop: &CancellationToken) -> JobOutcome {
        let must_stop = async {
            stop.run_until_cancelled(self.too_few_members()).await;
        };
        self.report(Phase::Running, None);
        let state = self.state.clone();
        let start = Arc::clone(&self.job);
        let work = move |job: Job| {
            job.spawn(report_stopping(job.clone(), state));
            start(job)
        };
        supervise(guard, must_stop, self.settings.stop_timeout, work).await
    }

    async fn enough_members(&self) {
        if let Some(members) = &self.members {
            until_member_count(members, |count| count >= self.settings.min_members).await;
        }
    }

    async fn too_few_members(&self) {
        let Some(members) = &self.members else { return pending().await };
        until_member_count(members, |count| count < self.settings.min_members).await;
    }

    fn report(&self, phase: Phase, failure: Option<String>) {
        self.state.send_modify(|state| {
            state.phase = phase;
            state.failure = failure;
        });
    }

    /// Keeps the holder in the state up to date. It never resolves.
    async fn report_holder(&self, holders: Option<Holders>) {
        if let Some(mut holders) = holders {
            while holders.changed().await.is_ok() {
                let holder = holders.borrow_and_update().first().map(|holder| holder.owner.clone());
                self.state.send_modify(|state| state.holder = holder);
            }
        }
        pending().await
    }
}

async fn report_stopping(job: Job, state: watch::Sender<State>) {
    job.stopping().await;
    state.send_modify(|state| state.phase = Phase::Stopping);
}

/// Resolves when the number of live nodes meets `condition`.
async fn until_member_count(members: &Holders, condition: impl Fn(usize) -> bool) {
    let mut members = members.clone();
    let is_met = members.wait_for(|holders| condition(count_nodes(holders))).await.is_ok();
    if !is_met {
        // The provider has shut down, so the number changes no more.
        pending().await
    }
}

fn count_nodes(holders: &[Holder]) -> usize {
    // A node that has just started cannot yet be sure of those that died long ago.
    let live = holders.iter().filter(|holder| !holder.looks_abandoned);
    live.map(|holder| &holder.owner).collect::<HashSet<_>>().len()
}
