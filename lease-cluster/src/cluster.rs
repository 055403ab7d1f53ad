use std::fmt;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use lease_core::{Error, Holder, LeaseProvider, OwnerName, Result};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::card::Card;
use crate::roll::{Roll, Seat};
use crate::settings::ClusterSettings;
#[cfg(feature = "transport")]
use crate::transport::Transport;
use crate::venue::Venue;

/// This process as a node of a cluster. Clones share it, and dropping the last one leaves.
#[derive(Clone)]
pub struct Cluster {
    node: Arc<Node>,
    _leave: Arc<DropGuard>,
}

struct Node {
    name: String,
    venue: Venue,
    roles: Vec<String>,
    leaving: CancellationToken,
    /// The singletons and groups, which stop before the node leaves.
    layers: TaskTracker,
    left: CancellationToken,
    #[cfg(feature = "transport")]
    transport: std::sync::OnceLock<Arc<Transport>>,
}

/// A live node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// New at each join.
    pub id: OwnerName,
    /// Where it takes calls, if it listens.
    pub address: Option<String>,
    /// What it may run.
    pub roles: Vec<String>,
}

impl Member {
    pub(crate) fn of(holder: &Holder) -> Self {
        let Card { address, roles, .. } = Card::of(holder).unwrap_or(Card::new(None));
        Self { id: holder.owner.clone(), address, roles }
    }

    /// Longest-standing first. A node that has lost its lease and taken a new one may have two records.
    fn all(mut holders: Vec<Holder>) -> Vec<Self> {
        let mut seen = std::collections::HashSet::new();
        holders.sort_by_key(|holder| holder.token);
        holders.iter().filter(|holder| seen.insert(&holder.owner)).map(Self::of).collect()
    }
}

impl Cluster {
    /// Joins with no port. It waits for the store, and rides out transient errors.
    ///
    /// With a lease class that cannot list there is no membership: a singleton runs, and what needs
    /// members fails with [`Error::Unsupported`].
    pub async fn join(provider: &LeaseProvider, settings: ClusterSettings) -> Result<Self> {
        Self::new(provider, &settings, OwnerName::unique(), None)?.enrol().await
    }

    /// [`join`](Self::join) with a port, so that this node can make and take calls.
    #[cfg(feature = "transport")]
    pub async fn listen(provider: &LeaseProvider, settings: ClusterSettings) -> Result<Self> {
        provider.inspect(&settings.use_lease)?;
        let id = OwnerName::unique();
        let transport = Transport::start(&settings.transport, &id).await?;
        let cluster = Self::new(provider, &settings, id, Some(transport.address.clone()))?;
        cluster.node.transport.get_or_init(|| transport);
        cluster.enrol().await
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        &self.node.name
    }

    /// This node's id, which is also the owner of its leases.
    pub fn id(&self) -> &OwnerName {
        &self.node.venue.node
    }

    /// Whether this node has `role`. Every node has `None`.
    pub fn has_role(&self, role: Option<&str>) -> bool {
        role.is_none_or(|role| self.node.roles.iter().any(|own| own == role))
    }

    /// Asks the store for the live nodes, longest-standing first.
    pub async fn members(&self) -> Result<Vec<Member>> {
        Ok(Member::all(Roll::new(self.venue())?.list().await?))
    }

    /// The present members, and then each change. An error is an item, after which it tries again.
    pub fn watch_members(
        &self,
    ) -> Result<impl Stream<Item = Result<Vec<Member>>> + Send + Unpin + use<>> {
        let venue = &self.node.venue;
        Ok(venue.inspector()?.watch_all(Roll::new(venue)?.prefix()).map_ok(Member::all))
    }

    /// Stops this node's singletons and shards, hands them over, and leaves. Await it before the
    /// process ends, or the other nodes wait for its leases to expire.
    pub async fn leave(&self) {
        self.node.leaving.cancel();
        self.node.left.cancelled().await;
    }

    /// For a layer: the cluster's leases.
    pub fn venue(&self) -> &Venue {
        &self.node.venue
    }

    /// For a layer: runs a task that the node waits for before it leaves. The token that the task is
    /// given, which is also returned, is cancelled at the start of that.
    pub fn spawn<F>(&self, task: impl FnOnce(CancellationToken) -> F) -> CancellationToken
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let stop = self.node.leaving.child_token();
        self.node.layers.spawn(task(stop.clone()));
        stop
    }

    #[cfg(feature = "transport")]
    pub(crate) fn transport(&self) -> Result<&Arc<Transport>> {
        let advice = "calls need a node that has joined with `Cluster::listen`";
        self.node.transport.get().ok_or_else(|| Error::Config(advice.into()))
    }

    fn new(
        provider: &LeaseProvider,
        settings: &ClusterSettings,
        id: OwnerName,
        address: Option<String>,
    ) -> Result<Self> {
        let store = Venue {
            provider: provider.clone(),
            block: settings.use_lease.clone(),
            prefix: String::new(),
            node: id,
            card: Card::new(address),
        };
        let node = Node {
            name: settings.name.clone(),
            venue: store.within(&settings.name)?,
            roles: settings.roles.clone(),
            leaving: CancellationToken::new(),
            layers: TaskTracker::new(),
            left: CancellationToken::new(),
            #[cfg(feature = "transport")]
            transport: Default::default(),
        };
        Ok(Self { _leave: Arc::new(node.leaving.clone().drop_guard()), node: Arc::new(node) })
    }

    async fn enrol(self) -> Result<Self> {
        let mut venue = self.node.venue.clone();
        venue.card.roles.clone_from(&self.node.roles);
        let place = match Roll::new(&venue) {
            Ok(roll) => Some((roll.enrol().await?, roll)),
            Err(Error::Unsupported(_)) => None,
            Err(error) => return Err(error),
        };
        tokio::spawn(Arc::clone(&self.node).live(place));
        Ok(self)
    }
}

impl Node {
    async fn live(self: Arc<Self>, place: Option<(Seat, Roll)>) {
        let _left_at_the_end = self.left.clone().drop_guard();
        let layers_stopped = async {
            self.leaving.cancelled().await;
            self.layers.close();
            self.layers.wait().await;
        };
        let (mut seat, roll) = place.unzip();
        let stay = async {
            if let Some(roll) = roll {
                // This roll has no terms, so only a shutdown ends it.
                let _ = roll.stay_seated(&mut seat).await;
                self.leaving.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            () = layers_stopped => {}
            () = stay => {}
        }
        if let Some(seat) = seat {
            seat.leave().await;
        }
        #[cfg(feature = "transport")]
        if let Some(transport) = self.transport.get() {
            transport.close().await;
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("name", &self.name()).field("id", self.id()).finish()
    }
}
