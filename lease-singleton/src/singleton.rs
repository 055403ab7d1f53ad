use std::sync::Arc;

use lease_cluster::layer::{Holders, Roll, Venue};
use lease_cluster::{Cluster, Job, JobResult};
use lease_core::{Error, OwnerName, Result};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::SingletonSettings;
use crate::contender::Contender;

/// The name of its lease, within its venue.
pub(crate) const LEASE: &str = "lease";

/// This node's part in a singleton. Dropping it stops the job here, in the background.
#[derive(Debug)]
#[must_use = "dropping the singleton stops it"]
pub struct Singleton {
    state: watch::Receiver<State>,
    stop: CancellationToken,
    _stop: DropGuard,
    _cluster: Cluster,
}

/// What a node knows of a singleton.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct State {
    /// What it does here.
    pub phase: Phase,
    /// The node that was last seen to have its lease, if the lease class can tell.
    pub holder: Option<OwnerName>,
    /// Why the job last failed here, or why the lease cannot be had. The next start clears it.
    pub failure: Option<String>,
}

/// What a singleton does on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// For the lease, for more members, or after a failure. A node without the role stays here.
    Waiting,
    /// The job runs.
    Running,
    /// The job has been asked to stop.
    Stopping,
    /// The job returned `Ok` by itself, or the singleton was stopped. This node competes no more.
    Ended,
}

impl Singleton {
    /// Competes for the singleton's lease, and runs `job` while this node has it.
    ///
    /// The job should return once it is [asked to](Job::stopping). It is aborted if the lease is lost
    /// first, and started again, here or elsewhere, after that and after an error or a panic.
    pub fn start<F>(
        cluster: &Cluster,
        settings: SingletonSettings,
        job: impl Fn(Job) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let venue = settings.venue(cluster)?;
        let holders = match venue.follow() {
            Err(Error::Unsupported(_)) => None,
            other => Some(other?),
        };
        Self::launch(cluster, settings, &venue, holders, job)
    }

    pub(crate) fn launch<F>(
        cluster: &Cluster,
        settings: SingletonSettings,
        venue: &Venue,
        holders: Option<Holders>,
        job: impl Fn(Job) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let (sender, state) =
            watch::channel(State { phase: Phase::Waiting, holder: None, failure: None });
        let contender = Contender {
            lease: venue.lease(LEASE)?,
            has_role: cluster.has_role(settings.role.as_deref()),
            members: (settings.min_members > 1)
                .then(|| Roll::new(cluster.venue())?.follow())
                .transpose()?,
            state: sender,
            settings,
        };
        let stop = cluster.spawn(|stop| contender.run(stop, holders, Arc::new(job)));
        Ok(Self { state, _stop: stop.clone().drop_guard(), stop, _cluster: cluster.clone() })
    }

    /// The present state, and each change, as for a readiness probe.
    pub fn state(&self) -> watch::Receiver<State> {
        self.state.clone()
    }

    /// Resolves when this node competes no more.
    pub async fn ended(&self) {
        // An error says that the runtime has shut down.
        let _ = self.state().wait_for(|state| state.phase == Phase::Ended).await;
    }

    /// Asks the job to stop, waits until it has, and releases the lease.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.ended().await;
    }
}
