//! The handle of a shard group on one node.

use std::collections::BTreeSet;
use std::sync::Arc;

use lease_cluster::internal::{Eligibility, Holders, Membership, Namespace, node_of};
use lease_cluster::{Cluster, Job, JobResult};
use lease_core::Result;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::host::Host;
use crate::runner::ShardRunner;
use crate::settings::ShardingSettings;
use crate::shard::Shard;
use crate::shared_config::GroupConfig;
use crate::telemetry::GroupMetrics;

/// This node's part in a shard group. Dropping it hands its shards over, in the background.
///
/// ```
/// use lease_cluster::Cluster;
/// use lease_sharding::{Sharding, ShardingSettings};
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let leases = lease_core::MemoryStore::new().leases();
///     let cluster = Cluster::join(&leases, "shop").await?;
///     let _orders = Sharding::start(&cluster, ShardingSettings::new("orders"), async |shard, job| {
///         println!("consuming partition {shard} with token {}", job.token()?);
///         job.stopping().await;
///         Ok(())
///     })
///     .await?;
///     // This stops the shards, and hands them over.
///     leases.shutdown().await
/// }
/// ```
#[derive(Debug)]
#[must_use = "dropping it stops the shards"]
pub struct Sharding {
    running: watch::Receiver<BTreeSet<Shard>>,
    /// Set when this node hosts no more.
    result: watch::Receiver<Option<Result<()>>>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
    _cluster: Cluster,
}

impl Sharding {
    /// Joins the group, and runs `job` for each shard that falls to this node.
    ///
    /// A job should return once it is [asked to](Job::stopping). It is aborted if its lease is lost
    /// first. One that returns unasked, or panics, is started again after a wait.
    ///
    /// # Errors
    ///
    /// - [`Config`](lease_core::Error::Config) if the settings are not valid, or a live node of the
    ///   group has another number of shards or an incompatible release.
    /// - [`Unsupported`](lease_core::Error::Unsupported) for a lease class that cannot list.
    /// - The store's error, if it has never answered.
    pub async fn start<F>(
        cluster: &Cluster,
        settings: ShardingSettings,
        job: impl Fn(Shard, Job) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let namespace = settings.namespace(cluster)?;
        let holders = namespace.watch_holders()?;
        Self::launch(cluster, settings, namespace, holders, job).await
    }

    pub(crate) async fn launch<F>(
        cluster: &Cluster,
        settings: ShardingSettings,
        namespace: Namespace<GroupConfig>,
        holders: Holders,
        job: impl Fn(Shard, Job) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let node = node_of(cluster);
        let membership = Membership::new(&namespace)?;
        let eligibility = Eligibility::new(node, Some(membership.clone()));
        let has_role = node.has_role(settings.role.as_deref());
        let metrics = GroupMetrics::new(cluster.name(), &settings);
        let (running_sender, running) = watch::channel(BTreeSet::new());
        let runner = ShardRunner { settings, namespace, running: running_sender, metrics, job };
        let host = Host { runner: Arc::new(runner), membership, eligibility, holders };
        let joined = if has_role {
            host.join_if_eligible().await?
        } else {
            host.membership.check_compatible().await?;
            None
        };

        let (result_sender, result) = watch::channel(None);
        let stop = node.spawn(async move |stop| {
            let result = if has_role {
                host.run(joined, stop).await
            } else {
                stop.cancelled().await;
                Ok(())
            };
            if let Err(error) = &result {
                tracing::error!("{error}");
            }
            result_sender.send_replace(Some(result));
        });
        let _stop_on_drop = stop.clone().drop_guard();
        Ok(Self { running, result, stop, _stop_on_drop, _cluster: cluster.clone() })
    }

    /// Watches the shards that run on this node.
    pub fn running(&self) -> watch::Receiver<BTreeSet<Shard>> {
        self.running.clone()
    }

    /// Resolves when this node hosts no more.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if the node was cut off, and on its return is refused
    /// as [`start`](Self::start) would be.
    pub async fn ended(&self) -> Result<()> {
        match self.result.clone().wait_for(Option::is_some).await {
            Ok(result) => result.clone().unwrap_or(Ok(())),
            // The runtime has shut down.
            Err(_) => Ok(()),
        }
    }

    /// Drains this node's shards, and hands them over.
    pub async fn stop(&self) {
        self.stop.cancel();
        let _ = self.ended().await;
    }
}
