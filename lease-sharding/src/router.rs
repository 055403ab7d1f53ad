//! Messages to entities.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lease_cluster::internal::{
    Dispatcher, Holders, Listener, Membership, Namespace, Targets, member_of, node_of,
};
use lease_cluster::{CallError, Calls, Cluster, Job, JobResult, Member, Message};
use lease_core::Result;

use crate::settings::ShardingSettings;
use crate::shard::Shard;
use crate::sharding::Sharding;
use crate::shared_config::GroupConfig;

/// Sends messages `M` to entities, wherever their shards are. Clones share one buffer.
///
/// An entity is anything with an id, such as a cart. [`Sharding::start_with_calls`] has an example.
pub struct Router<M, R> {
    dispatcher: Arc<Dispatcher<(String, M), R>>,
    namespace: Arc<Namespace<GroupConfig>>,
    shards: u32,
    timeout: Duration,
}

impl<M: Message, R: Message> Router<M, R> {
    /// Creates a router on a node that hosts no shard.
    ///
    /// # Errors
    ///
    /// Those of [`Sharding::start`]. Also [`Config`](lease_core::Error::Config) if the node does not
    /// [listen](Cluster::listen).
    pub async fn new(cluster: &Cluster, settings: &ShardingSettings) -> Result<Self> {
        let namespace = settings.namespace(cluster)?;
        let router = Self::with_holders(cluster, settings, &namespace, namespace.watch_holders()?)?;
        Membership::new(&namespace)?.check_compatible().await?;
        Ok(router)
    }

    fn with_holders(
        cluster: &Cluster,
        settings: &ShardingSettings,
        namespace: &Namespace<GroupConfig>,
        holders: Holders,
    ) -> Result<Self> {
        let node = node_of(cluster);
        let targets = Targets::Numbered(settings.shards);
        let dispatcher = Dispatcher::new(node, namespace, holders, targets, settings.calls)?;
        Ok(Self {
            dispatcher,
            namespace: Arc::new(namespace.clone()),
            shards: settings.shards,
            timeout: settings.calls.call_timeout,
        })
    }

    /// Returns a clone whose calls have `timeout` in place of `call-timeout`.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Returns the shard of an entity.
    pub fn shard_of(&self, entity: &str) -> Shard {
        Shard::of(entity, self.shards)
    }

    /// Asks the store for the node that has an entity's shard. During a handover there is none.
    ///
    /// # Errors
    ///
    /// The store's error.
    pub async fn host_of(&self, entity: &str) -> Result<Option<Member>> {
        let holder = self.namespace.holder(&self.shard_of(entity).to_string()).await?;
        Ok(holder.filter(|holder| !holder.is_evicted()).as_ref().and_then(member_of))
    }

    /// Makes one call, which runs at most once. During a handover it waits for the next host.
    ///
    /// Calls that are under way together may run in any order.
    ///
    /// # Errors
    ///
    /// A [`CallError`], which says whether the call [may have run](CallError::may_have_run).
    pub async fn call(&self, entity: impl Into<String>, message: M) -> Result<R, CallError> {
        self.call_within(entity.into(), message, self.timeout).await
    }

    /// Makes a [`call`](Self::call) with a timeout of its own.
    #[doc(hidden)]
    pub fn call_within(
        &self,
        entity: String,
        message: M,
        timeout: Duration,
    ) -> impl Future<Output = Result<R, CallError>> {
        let shard = self.shard_of(&entity);
        self.dispatcher.call(shard.id as usize, (entity, message), timeout)
    }

    /// Sends a message only if this node hosts the entity at this instant.
    #[doc(hidden)]
    pub async fn call_here(&self, entity: String, message: M) -> Option<Result<R, CallError>> {
        let shard = self.shard_of(&entity);
        self.dispatcher.call_here(shard.id as usize, (entity, message)).await
    }
}

impl Sharding {
    /// [Starts](Self::start) shards that take messages, each with its entity's id, and returns a
    /// router for sending them.
    ///
    /// ```
    /// use lease_cluster::Cluster;
    /// use lease_sharding::{Sharding, ShardingSettings};
    ///
    /// #[tokio::main(flavor = "current_thread")]
    /// async fn main() -> Result<(), Box<dyn std::error::Error>> {
    ///     let leases = lease_core::MemoryStore::new().leases();
    ///     let cluster = Cluster::listen(&leases, "shop").await?;
    ///     let settings = ShardingSettings::new("carts");
    ///     let (_carts, router) = Sharding::start_with_calls(&cluster, settings, async |_, _, calls| {
    ///         calls.serve(async |(cart, item): (String, String)| format!("{item} is in {cart}")).await;
    ///         Ok(())
    ///     })
    ///     .await?;
    ///     assert_eq!(router.call("cart-1", "tea".to_owned()).await?, "tea is in cart-1");
    ///     Ok(leases.shutdown().await?)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`start`](Self::start). Also [`Config`](lease_core::Error::Config) if the node does
    /// not [listen](Cluster::listen), or has started this group already.
    pub async fn start_with_calls<M: Message, R: Message, F>(
        cluster: &Cluster,
        settings: ShardingSettings,
        job: impl Fn(Shard, Job, Calls<(String, M), R>) -> F + Send + Sync + 'static,
    ) -> Result<(Self, Router<M, R>)>
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let namespace = settings.namespace(cluster)?;
        let holders = namespace.watch_holders()?;
        let router = Router::with_holders(cluster, &settings, &namespace, holders.clone())?;
        let listener = Listener::new(&router.dispatcher)?;
        let job_with_calls = move |shard: Shard, run: Job| {
            let calls = listener.calls(shard.id as usize, &run);
            job(shard, run, calls)
        };
        let sharding = Self::launch(cluster, settings, namespace, holders, job_with_calls).await?;
        Ok((sharding, router))
    }
}

impl<M, R> Clone for Router<M, R> {
    fn clone(&self) -> Self {
        Self {
            dispatcher: Arc::clone(&self.dispatcher),
            namespace: Arc::clone(&self.namespace),
            ..*self
        }
    }
}

impl<M, R> fmt::Debug for Router<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").field("shards", &self.shards).finish_non_exhaustive()
    }
}
