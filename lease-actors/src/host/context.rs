//! What the actors of a node, of a type and of a shard have in common.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use lease_cluster::{Cluster, Job};
use lease_core::Result;
use lease_sharding::{Shard, ShardingSettings};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::telemetry::TypeMetrics;
use super::timer_queue::TimerQueue;
use crate::actor_type::HostedType;
use crate::client::ActorClient;
use crate::clock::Clock;
use crate::schedule::Progress;
use crate::shared_config::Layout;
use crate::state::{Fence, StateStore};

/// How many actors run a timer or a reminder at once, of the types that were started together.
const MAX_RUNNING_TIMERS: usize = 256;

/// How many shards are taken over at once. More would keep the running ones from the state store.
const MAX_TAKEOVERS: usize = 4;

/// What the types that were started together share.
#[derive(Clone)]
pub(crate) struct Services {
    pub(crate) client: ActorClient,
    pub(super) store: Arc<dyn StateStore>,
    pub(super) clock: Clock,
    pub(super) timer_permits: Arc<Semaphore>,
    pub(super) takeover_permits: Arc<Semaphore>,
}

impl Services {
    pub(crate) fn new(client: ActorClient, store: Arc<dyn StateStore>, clock: Clock) -> Self {
        Self {
            client,
            store,
            clock,
            timer_permits: Arc::new(Semaphore::new(MAX_RUNNING_TIMERS)),
            takeover_permits: Arc::new(Semaphore::new(MAX_TAKEOVERS)),
        }
    }
}

/// What the shards of one type share on one node.
pub(crate) struct Group {
    cluster_name: String,
    layout: String,
    pub(super) call_timeout: Duration,
    pub(super) hosted: Arc<HostedType>,
    pub(super) metrics: TypeMetrics,
    services: Services,
}

impl Group {
    pub(crate) fn new(
        cluster: &Cluster,
        settings: &ShardingSettings,
        hosted: HostedType,
        services: Services,
    ) -> Self {
        let active_actors = services.client.directory.active_count(&hosted.name);
        Self {
            cluster_name: cluster.name().to_owned(),
            layout: Layout::of(settings).to_stored(),
            call_timeout: settings.calls.call_timeout,
            metrics: TypeMetrics::new(cluster.name(), &hosted.name, active_actors),
            hosted: Arc::new(hosted),
            services,
        }
    }
}

/// What the actors of a shard share, for one grant of its lease.
pub(super) struct ShardContext {
    pub(super) group: Arc<Group>,
    pub(super) fence: Fence,
    pub(super) job: Job,
    pub(super) timers: TimerQueue,
    /// The reminders that are being retried under a failure policy, by the actor's id and their name.
    pub(super) retries: Mutex<HashMap<(Arc<str>, String), Retry>>,
    /// The actors that have had a commit with no answer, which may still be on its way.
    pub(super) unanswered: Mutex<HashSet<Arc<str>>>,
    /// Cancelled when the store has refused this grant's token.
    pub(super) fenced: CancellationToken,
    /// Cancelled when the shard takes no more calls under this grant.
    pub(super) ended: CancellationToken,
}

/// The next try of a reminder's run that has failed.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    /// It tells this run from those of a reminder that has been set since.
    pub(super) progress: Progress,
    pub(super) due: i64,
    /// The first retry has the number 1.
    pub(super) number: u32,
}

impl ShardContext {
    pub(super) fn new(group: Arc<Group>, shard: Shard, job: Job) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            fence: Fence::new(&group.cluster_name, &group.layout, shard, job.token()?),
            timers: TimerQueue::new(group.services.clock),
            group,
            job,
            retries: Mutex::default(),
            unanswered: Mutex::default(),
            fenced: CancellationToken::new(),
            ended: CancellationToken::new(),
        }))
    }

    pub(super) fn services(&self) -> &Services {
        &self.group.services
    }

    pub(super) fn now(&self) -> i64 {
        self.services().clock.now()
    }
}
