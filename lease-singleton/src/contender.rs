//! One node's competition for a singleton.

use std::collections::HashSet;
use std::future::pending;
use std::sync::Arc;

use lease_cluster::internal::{
    Eligibility, Holders, JobOutcome, MemberLease, Membership, NoConfig, RestartDelay, member_of,
    supervise,
};
use lease_cluster::{Job, JobResult};
use lease_core::{Error, Holder, LeaseGuard, LeaseHandle, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::settings::SingletonSettings;
use crate::state::{Phase, State};
use crate::telemetry::SingletonMetrics;

pub(crate) struct Contender<J> {
    pub(crate) settings: SingletonSettings,
    pub(crate) lease: LeaseHandle,
    pub(crate) has_role: bool,
    /// The cluster's members. They are followed only if `min-members` asks for more than this node.
    pub(crate) members: Option<Holders>,
    /// The nodes that compete. The list only tells an unhealthy node that another could take over.
    pub(crate) candidates: Option<Membership>,
    pub(crate) eligibility: Eligibility<NoConfig>,
    pub(crate) metrics: SingletonMetrics,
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
            () = self.compete_while_eligible(&stop) => {}
            () = self.report_holder(holders) => {}
        }
        self.state.send_modify(|state| {
            state.phase = Phase::Ended;
            state.holder = None;
        });
    }

    async fn compete_while_eligible(&self, stop: &CancellationToken) {
        if !self.has_role {
            return stop.cancelled().await;
        }
        while let Some(_hosting) = stop.run_until_cancelled(self.eligibility.gain()).await {
            let withdraw = stop.child_token();
            let mut member_lease = None;
            let withdraw_when_told = async {
                let why = self.eligibility.lost().await;
                tracing::info!(
                    "this node withdraws from the singleton {:?}: {why}",
                    self.settings.name
                );
                withdraw.cancel();
                pending().await
            };
            let has_ended = tokio::select! {
                biased;
                () = withdraw_when_told => continue,
                has_ended = self.compete(&withdraw) => has_ended,
                () = self.stay_candidate(&mut member_lease) => continue,
            };
            if let Some(lease) = member_lease {
                lease.leave().await;
            }
            if has_ended {
                return;
            }
        }
    }

    /// Keeps this node among the candidates. It never resolves.
    async fn stay_candidate(&self, lease: &mut Option<MemberLease>) {
        if let Some(candidates) = &self.candidates {
            // They are unchecked, so only a shutdown fails these.
            *lease = candidates.rejoin().await.ok();
            let _ = candidates.stay_joined(lease).await;
        }
        pending().await
    }

    /// Competes until `stop`, and says whether this node is done with the singleton for good.
    async fn compete(&self, stop: &CancellationToken) -> bool {
        let mut delay = RestartDelay::default();
        while let Some(held) = stop.run_until_cancelled(self.hold()).await {
            let outcome = match held {
                Ok(guard) => self.run_job(guard, stop).await,
                Err(Error::ShutDown) => return true,
                Err(error) => {
                    tracing::error!("the singleton {:?} cannot start: {error}", self.settings.name);
                    JobOutcome::Failed(error.to_string())
                }
            };
            match outcome {
                JobOutcome::Finished => return true,
                JobOutcome::Stopped => self.report(Phase::Waiting, None),
                JobOutcome::Failed(why) => {
                    self.metrics.failures.increment(1);
                    self.report(Phase::Waiting, Some(why));
                    stop.run_until_cancelled(delay.wait()).await;
                }
            }
        }
        false
    }

    /// Waits for the lease, but only while there are enough members.
    async fn hold(&self) -> Result<LeaseGuard> {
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
        self.metrics.running.increment(1);
        let outcome =
            supervise(guard, must_stop, pending(), self.settings.stop_timeout, work).await;
        self.metrics.running.decrement(1);
        outcome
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
                let listing = Arc::clone(&holders.borrow_and_update());
                let holder =
                    listing.iter().find(|holder| holder.name == self.lease.settings().name);
                let holder = holder.map(|holder| holder.owner.clone());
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
    let live =
        holders.iter().filter(|holder| !holder.looks_abandoned && member_of(holder).is_some());
    live.map(|holder| &holder.owner).collect::<HashSet<_>>().len()
}
