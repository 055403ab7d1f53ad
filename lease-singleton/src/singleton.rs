//! The handle of a singleton on one node.

use std::sync::Arc;

use lease_cluster::internal::{Eligibility, Holders, Membership, Namespace, node_of};
use lease_cluster::{Cluster, Job, JobResult};
use lease_core::{Error, Result};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::contender::Contender;
use crate::settings::SingletonSettings;
use crate::state::{Phase, State};
use crate::telemetry::SingletonMetrics;

/// The name of a singleton's lease, within its namespace.
pub(crate) const LEASE: &str = "lease";

/// This node's part in a singleton. Dropping it stops the job here, in the background.
///
/// ```
/// use lease_cluster::Cluster;
/// use lease_singleton::{Singleton, SingletonSettings};
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let leases = lease_core::MemoryStore::new().leases();
///     let cluster = Cluster::join(&leases, "shop").await?;
///     let _billing = Singleton::start(&cluster, SingletonSettings::new("billing"), async |job| {
///         println!("billing with token {}", job.token()?);
///         job.stopping().await;
///         Ok(())
///     })?;
///     // This stops the job, and hands it over.
///     leases.shutdown().await
/// }
/// ```
#[derive(Debug)]
#[must_use = "dropping the singleton stops it"]
pub struct Singleton {
    state: watch::Receiver<State>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
    _cluster: Cluster,
}

impl Singleton {
    /// Competes for the singleton's lease, and runs `job` while this node has it.
    ///
    /// The job should return once it is [asked to](Job::stopping). It is aborted if the lease is lost
    /// first, and started again, here or elsewhere, after that and after an error or a panic.
    ///
    /// # Errors
    ///
    /// - [`Error::InvalidInput`] unless the name has 1 to 64 bytes.
    /// - [`Error::Config`] if `use-lease` names no valid block.
    /// - [`Error::Unsupported`] for `min-members` above 1 with a lease class that cannot list.
    pub fn start<F>(
        cluster: &Cluster,
        settings: SingletonSettings,
        job: impl Fn(Job) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let namespace = settings.namespace(cluster)?;
        let holders = match namespace.watch_holders() {
            Ok(holders) => Some(holders),
            Err(Error::Unsupported(_)) => None,
            Err(error) => return Err(error),
        };
        Self::launch(cluster, settings, &namespace, holders, job)
    }

    pub(crate) fn launch<F>(
        cluster: &Cluster,
        settings: SingletonSettings,
        namespace: &Namespace,
        holders: Option<Holders>,
        job: impl Fn(Job) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let node = node_of(cluster);
        let members = if settings.min_members > 1 {
            Some(Membership::new(node.namespace())?.watch_holders()?)
        } else {
            None
        };
        // A lease class that cannot list has no candidates.
        let candidates = Membership::new(namespace).ok().map(Membership::unchecked);
        let waiting = State { phase: Phase::Waiting, holder: None, failure: None };
        let (sender, state) = watch::channel(waiting);
        let contender = Contender {
            lease: namespace.lease(LEASE)?,
            has_role: node.has_role(settings.role.as_deref()),
            members,
            eligibility: Eligibility::new(node, candidates.clone()),
            candidates,
            metrics: SingletonMetrics::new(cluster.name(), &settings.name),
            state: sender,
            settings,
            job: Arc::new(job),
        };
        let stop = node.spawn(|stop| contender.run(stop, holders));
        Ok(Self {
            state,
            _stop_on_drop: stop.clone().drop_guard(),
            stop,
            _cluster: cluster.clone(),
        })
    }

    /// Watches the singleton's state on this node, as for a readiness probe.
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
