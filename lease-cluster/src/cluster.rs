//! The handle of a node that has joined.

use std::fmt;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use lease_core::{Error, LeaseProvider, OwnerName, Result};
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

use crate::health::Health;
use crate::health_check::HealthCheck;
use crate::job::JobResult;
use crate::member::Member;
use crate::membership::Membership;
use crate::metadata::NodeMetadata;
use crate::namespace::{Namespace, active_holders};
use crate::node::Node;
use crate::settings::ClusterSettings;
use crate::source::LeaseSource;
#[cfg(feature = "transport")]
use crate::transport::Transport;

/// This process as a node of a cluster. Clones share the node, and dropping the last one leaves.
///
/// ```
/// use lease_cluster::Cluster;
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> lease_core::Result<()> {
///     let leases = lease_core::MemoryStore::new().leases();
///     let cluster = Cluster::join(&leases, "shop").await?;
///     assert_eq!(cluster.members().await?[0].id, *cluster.id());
///     leases.shutdown().await
/// }
/// ```
#[derive(Clone)]
pub struct Cluster {
    node: Arc<Node>,
    _leave_on_drop: Arc<DropGuard>,
}

impl Cluster {
    /// Joins a cluster, and opens no port. `settings` is a [`ClusterSettings`], or only the name.
    ///
    /// The node [leaves](Self::leave) when `leases` is shut down. With a lease class that cannot
    /// list there is no membership: a singleton runs, and what needs members fails with
    /// [`Error::Unsupported`].
    ///
    /// # Errors
    ///
    /// - The store's error, if it has never answered. Once it has, this rides out transient errors.
    /// - [`Error::Config`] if the lease block is not valid, or a live node runs a release that
    ///   cannot share a cluster with this one.
    /// - [`Error::InvalidInput`] unless the name has 1 to 64 bytes.
    pub async fn join(
        leases: &impl LeaseSource,
        settings: impl Into<ClusterSettings>,
    ) -> Result<Self> {
        let settings = with_default_block(settings.into(), leases)?;
        let node =
            new_node(leases.provider(), &settings, OwnerName::unique(), NodeMetadata::default())?;
        Self::start(node).await
    }

    /// Opens a port and then [joins](Self::join), so that this node can make and take calls.
    ///
    /// # Errors
    ///
    /// Those of [`join`](Self::join). Also [`Error::Config`] if the port cannot be opened or the
    /// transport's settings are unsafe, and [`Error::Unsupported`] for a lease class that cannot
    /// list.
    #[cfg(feature = "transport")]
    pub async fn listen(
        leases: &impl LeaseSource,
        settings: impl Into<ClusterSettings>,
    ) -> Result<Self> {
        let settings = with_default_block(settings.into(), leases)?;
        let provider = leases.provider();
        // Callers find a host by listing.
        provider.for_cluster().inspect(&settings.use_lease)?;
        let id = OwnerName::unique();
        let transport = Transport::start(&settings.transport, &settings.name, &id).await?;
        let mut metadata = NodeMetadata::default();
        metadata.address = Some(transport.address().to_owned());
        metadata.encryption = transport.encryption();
        let mut node = new_node(provider, &settings, id, metadata)?;
        node.transport = Some(transport);
        Self::start(node).await
    }

    /// Returns the cluster's name.
    pub fn name(&self) -> &str {
        self.node.cluster_name()
    }

    /// Returns this node's id, which is also the owner of its leases.
    pub fn id(&self) -> &OwnerName {
        self.node.namespace().node_id()
    }

    /// Asks the store for the live nodes, longest-standing first.
    ///
    /// # Errors
    ///
    /// The store's error, or [`Error::Unsupported`] for a lease class that cannot list.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let holders = Membership::new(self.node.namespace())?.list().await?;
        Ok(Member::from_holders(holders))
    }

    /// Streams the present members, and then each change. An error of the store is an item, after
    /// which the stream tries again.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] for a lease class that cannot list.
    pub fn watch_members(
        &self,
    ) -> Result<impl Stream<Item = Result<Vec<Member>>> + Send + Unpin + use<>> {
        let namespace = self.node.namespace();
        let membership = Membership::new(namespace)?;
        let listings = namespace.inspector()?.watch_all(membership.prefix());
        Ok(listings.map_ok(active_holders).map_ok(Member::from_holders))
    }

    /// Watches this node's health, as for a readiness probe.
    pub fn health(&self) -> watch::Receiver<Health> {
        self.node.health.subscribe()
    }

    /// Makes this node's health depend on `check`, such as a query of its database.
    ///
    /// Once the check has failed for a TTL, or for 15s if that is less, the node is unhealthy. It then
    /// hands its singletons and shards to healthier nodes, if there are any. The check runs four
    /// times in that span, and has half of it to answer.
    ///
    /// ```
    /// use lease_cluster::{Cluster, HealthCheck};
    ///
    /// fn depend_on_the_disk(cluster: &Cluster) -> HealthCheck {
    ///     cluster.add_health_check("disk", async || {
    ///         std::fs::metadata("/var/lib/orders")?;
    ///         Ok(())
    ///     })
    /// }
    /// ```
    pub fn add_health_check<F>(
        &self,
        name: impl Into<String>,
        check: impl Fn() -> F + Send + Sync + 'static,
    ) -> HealthCheck
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let node = &self.node;
        let stop = node.leaving.child_token();
        HealthCheck::start(Arc::clone(&node.health), node.ttl, stop, name.into(), check)
    }

    /// Hands over this node's singletons, shards and actors, and takes none until [`resume`].
    ///
    /// It resolves when they have stopped here, or at a [`resume`]. The node stays a member, and its
    /// own calls go to the other nodes. Work that no other node can host stops.
    ///
    /// [`resume`]: Self::resume
    pub async fn drain(&self) {
        self.node.health.set_draining(true);
        self.node.health.drained().await;
    }

    /// Ends a [`drain`](Self::drain), so that this node takes its share of the work again.
    pub fn resume(&self) {
        self.node.health.set_draining(false);
    }

    /// Stops this node's singletons, shards and actors, hands them over, and leaves the cluster.
    ///
    /// A shutdown of the leases does this first, so call it only to go on using the leases.
    pub async fn leave(&self) {
        self.node.leave().await;
    }

    async fn start(node: Node) -> Result<Self> {
        let node = node.join().await?;
        Ok(Self { _leave_on_drop: Arc::new(node.leaving.clone().drop_guard()), node })
    }
}

/// Returns the node behind a cluster's handle.
pub fn node_of(cluster: &Cluster) -> &Node {
    &cluster.node
}

/// Starts a cluster that no other node can join, in memory and with no port. Its calls stay local.
#[cfg(feature = "transport")]
pub async fn cluster_of_one(name: &str) -> Result<Cluster> {
    // With this TTL, a test that skips through weeks on a paused clock waits for few heartbeats.
    let config = lease_core::Config::from_url("leases", "memory:?heartbeat-timeout=365days");
    let settings = ClusterSettings::new(name, "leases");
    let provider = LeaseProvider::new(config);
    let mut node = new_node(&provider, &settings, OwnerName::unique(), NodeMetadata::default())?;
    node.is_alone = true;
    Cluster::start(node).await
}

fn with_default_block(
    mut settings: ClusterSettings,
    leases: &impl LeaseSource,
) -> Result<ClusterSettings> {
    if settings.use_lease.is_empty() {
        let problem = "`use-lease` is not set; name a lease block, or join from `Leases`";
        let block = leases.default_block().ok_or_else(|| Error::Config(problem.into()))?;
        settings.use_lease = block.to_owned();
    }
    Ok(settings)
}

fn new_node(
    provider: &LeaseProvider,
    settings: &ClusterSettings,
    id: OwnerName,
    mut metadata: NodeMetadata,
) -> Result<Node> {
    metadata.app_version = settings.app_version.as_ref().map(ToString::to_string);
    let root = Namespace::root(provider.for_cluster(), settings.use_lease.clone(), id, metadata);
    Ok(Node::new(settings.name.clone(), root.child(&settings.name)?, settings.roles.clone()))
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("name", &self.name()).field("id", self.id()).finish()
    }
}
