use std::fmt;
use std::sync::Arc;

use lease_cluster::layer::{Holders, Roll, Switchboard, Venue};
use lease_cluster::{CallError, Calls, Cluster, Job, JobResult, Message};
use lease_core::Result;

use crate::{Shard, Sharding, ShardingSettings};

/// Sends messages `M` to entities, wherever their shards are. Clones share one buffer.
pub struct Router<M, R> {
    board: Arc<Switchboard<(String, M), R>>,
    shards: u32,
}

impl<M: Message, R: Message> Router<M, R> {
    /// A router for a node that hosts no shard. The node must [listen](Cluster::listen).
    ///
    /// It fails if the group's live nodes have another number of shards.
    pub async fn new(cluster: &Cluster, settings: &ShardingSettings) -> Result<Self> {
        let venue = settings.venue(cluster)?;
        let router = Self::on(cluster, settings, &venue, venue.follow()?)?;
        Roll::new(&venue)?.await_agreement().await.map(|()| router)
    }

    fn on(
        cluster: &Cluster,
        settings: &ShardingSettings,
        venue: &Venue,
        holders: Holders,
    ) -> Result<Self> {
        let (shards, number) = (settings.shards, |name: &str| name.parse().ok());
        let board =
            Switchboard::new(cluster, venue, holders, (shards as usize, number), settings.calls)?;
        Ok(Self { board, shards })
    }

    /// Makes one call, which runs at most once. During a handoff it waits for the next host.
    ///
    /// Calls that are under way together may run in any order.
    pub async fn call(&self, entity: impl Into<String>, message: M) -> Result<R, CallError> {
        let entity = entity.into();
        self.board.call(Shard::of(&entity, self.shards).id as usize, (entity, message)).await
    }
}

impl Sharding {
    /// [`start`](Self::start) for shards that take messages, each with its entity's id. The node must
    /// [listen](Cluster::listen).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use {lease_cluster::*, lease_sharding::*};
    /// # let provider = lease_core::MemoryStore::new().provider("jobs");
    /// let cluster = Cluster::listen(&provider, ClusterSettings::new("shop", "jobs")).await?;
    /// let settings = ShardingSettings::new("carts");
    /// let (_sharding, carts) = Sharding::start_with_calls(&cluster, settings, async |_shard, _job, calls| {
    ///     calls.serve(async |(cart, item): (String, String)| format!("{item} is in {cart}")).await;
    ///     Ok(())
    /// })
    /// .await?;
    /// assert_eq!(carts.call("cart-1", "tea".to_owned()).await?, "tea is in cart-1");
    /// # Ok(()) }
    /// ```
    pub async fn start_with_calls<M: Message, R: Message, F>(
        cluster: &Cluster,
        settings: ShardingSettings,
        job: impl Fn(Shard, Job, Calls<(String, M), R>) -> F + Send + Sync + 'static,
    ) -> Result<(Self, Router<M, R>)>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let venue = settings.venue(cluster)?;
        let holders = venue.follow()?;
        let router = Router::on(cluster, &settings, &venue, holders.clone())?;
        let line = router.board.open()?;
        let job = move |shard: Shard, run: Job| {
            job(shard, run.clone(), line.calls(shard.id as usize, &run))
        };
        Ok((Self::launch(cluster, settings, holders, venue, job).await?, router))
    }
}

impl<M, R> Clone for Router<M, R> {
    fn clone(&self) -> Self {
        Self { board: Arc::clone(&self.board), shards: self.shards }
    }
}

impl<M, R> fmt::Debug for Router<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").field("shards", &self.shards).finish_non_exhaustive()
    }
}
