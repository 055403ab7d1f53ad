//! What the actors of a group, and those of a shard, have in common.

use std::sync::Arc;
use std::time::Duration;

use lease_cluster::{Cluster, Job};
use lease_core::Result;
use lease_sharding::{Shard, ShardingSettings};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::timer_queue::TimerQueue;
use crate::actor_type::HostedType;
use crate::client::ActorClient;
use crate::shared_config::Layout;
use crate::state::{Fence, StateStore};

/// How many actors of a group run a timer or a reminder at once on a node.
const MAX_RUNNING_TIMERS: usize = 256;

/// What the shards of a group share on one node.
pub(crate) struct Group {
    cluster_name: String,
    layout: String,
    pub(super) client: ActorClient,
    pub(super) call_timeout: Duration,
    pub(super) types: Vec<Arc<HostedType>>,
    pub(super) store: Arc<dyn StateStore>,
    pub(super) timer_permits: Arc<Semaphore>,
}

impl Group {
    pub(crate) fn new(
        cluster: &Cluster,
        settings: &ShardingSettings,
        types: Vec<HostedType>,
        store: Arc<dyn StateStore>,
        client: ActorClient,
    ) -> Self {
        Self {
            cluster_name: cluster.name().to_owned(),
            layout: Layout::of(settings).to_string(),
            client,
            call_timeout: settings.calls.call_timeout,
            types: types.into_iter().map(Arc::new).collect(),
            store,
            timer_permits: Arc::new(Semaphore::new(MAX_RUNNING_TIMERS)),
        }
    }
}

/// What the actors of a shard share, for one grant of its lease.
pub(super) struct ShardContext {
    pub(super) group: Arc<Group>,
    pub(super) fence: Fence,
    pub(super) job: Job,
    pub(super) timers: TimerQueue,
    /// Cancelled when the store has refused this grant's token.
    pub(super) fenced: CancellationToken,
}

impl ShardContext {
    pub(super) fn new(group: Arc<Group>, shard: Shard, job: Job) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            fence: Fence::new(&group.cluster_name, &group.layout, shard, job.token()?),
            group,
            job,
            timers: TimerQueue::default(),
            fenced: CancellationToken::new(),
        }))
    }
}
