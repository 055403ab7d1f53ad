use std::collections::BTreeSet;
use std::sync::Arc;

use lease_cluster::layer::{Holders, Roll, Venue};
use lease_cluster::{Cluster, Job, JobResult};
use lease_core::Result;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::host::Host;
use crate::{Shard, ShardingSettings};

/// This node's part in a shard group. Dropping it hands its shards over, in the background.
#[derive(Debug)]
#[must_use = "dropping it stops the shards"]
pub struct Sharding {
    running: watch::Receiver<BTreeSet<Shard>>,
    end: watch::Receiver<Option<Result<()>>>,
    stop: CancellationToken,
    _stop: DropGuard,
    _cluster: Cluster,
}

impl Sharding {
    /// Joins the group, and runs `job` for each shard that falls to this node.
    ///
    /// A job should return once it is [asked to](Job::stopping). It is aborted if its lease is lost
    /// first. One that returns unasked, or panics, is started again after a wait.
    ///
    /// It fails if the group's live nodes have another number of shards.
    pub async fn start<F>(
        cluster: &Cluster,
        settings: ShardingSettings,
        job: impl Fn(Shard, Job) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let venue = settings.venue(cluster)?;
        Self::launch(cluster, settings, venue.follow()?, venue, job).await
    }

    pub(crate) async fn launch<F>(
        cluster: &Cluster,
        settings: ShardingSettings,
        holders: Holders,
        venue: Venue,
        job: impl Fn(Shard, Job) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let roll = Roll::new(&venue)?;
        let seat = match cluster.has_role(settings.role.as_deref()) {
            true => Some(roll.enrol().await?),
            false => roll.await_agreement().await.map(|()| None)?,
        };
        let ((report, end), (sender, running)) =
            (watch::channel(None), watch::channel(BTreeSet::new()));
        let host = Arc::new(Host { settings, venue, roll, holders, running: sender, job });
        let stop = cluster.spawn(async move |stop| {
            let result = match seat {
                Some(seat) => host.run(seat, stop).await,
                None => {
                    stop.cancelled().await;
                    Ok(())
                }
            };
            report.send_replace(Some(result.inspect_err(|error| tracing::error!("{error}"))));
        });
        Ok(Self { running, end, _stop: stop.clone().drop_guard(), stop, _cluster: cluster.clone() })
    }

    /// The shards that run on this node, and each change.
    pub fn running(&self) -> watch::Receiver<BTreeSet<Shard>> {
        self.running.clone()
    }

    /// Resolves when this node hosts no more. That is an error if it was cut off, and found on its
    /// return that the group has another number of shards.
    pub async fn ended(&self) -> Result<()> {
        let mut end = self.end.clone();
        let end = end.wait_for(Option::is_some).await;
        end.ok().and_then(|end| end.clone()).unwrap_or(Ok(()))
    }

    /// Drains this node's shards, and hands them over.
    pub async fn stop(&self) {
        self.stop.cancel();
        let _ = self.ended().await;
    }
}
