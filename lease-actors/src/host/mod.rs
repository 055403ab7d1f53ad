//! The actors of one shard, for one grant of its lease. None has a task of its own.
//!
//! Why no acknowledged write is lost: the store takes a commit only with the shard's highest token,
//! and only on the version of the actor that the turn read. A new host raises that token before it
//! reads anything.

mod agenda;
mod alarms;
mod cell;
mod changes;
mod commit;
mod idle;
mod mailbox;
mod turns;

use std::collections::HashMap;
use std::sync::Arc;

use lease_cluster::{Calls, Cluster, Job, JobResult};
use lease_sharding::{Shard, ShardingSettings};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::agenda::{Agenda, Alarm, AlarmKind};
pub(crate) use self::cell::Cell;
pub(crate) use self::changes::Changes;
use crate::request::{Reply, Request};
use crate::state::{Fence, StateStore, in_time};
use crate::{ActorClient, HostedType, terms};

/// How many actors of a group run a timer or a reminder at once on a node.
const RINGING: usize = 256;

/// What the shards of a group share on one node.
pub(crate) struct Group {
    pub(crate) client: ActorClient,
    cluster: String,
    layout: String,
    call_timeout: std::time::Duration,
    types: Vec<HostedType>,
    store: Arc<dyn StateStore>,
    ringing: Arc<Semaphore>,
}

pub(crate) struct Host {
    pub(crate) group: Arc<Group>,
    pub(crate) fence: Fence,
    job: Job,
    /// For each type, the actors that are active or have a visitor.
    cells: Vec<Mutex<HashMap<Arc<str>, Arc<Cell>>>>,
    agenda: Agenda,
    /// The store has refused this grant's token.
    fenced: CancellationToken,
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
            client,
            cluster: cluster.name().to_owned(),
            layout: terms::layout(settings),
            call_timeout: settings.calls.call_timeout,
            types,
            store,
            ringing: Arc::new(Semaphore::new(RINGING)),
        }
    }

    pub(crate) async fn run(
        self: Arc<Self>,
        shard: Shard,
        job: Job,
        calls: Calls<(String, Request), Reply>,
    ) -> JobResult {
        let fence = Fence {
            cluster: self.cluster.clone(),
            layout: self.layout.clone(),
            shard,
            token: job.token()?,
        };
        let host = Arc::new(Host {
            cells: self.types.iter().map(|_| Mutex::default()).collect(),
            group: self,
            fence,
            job,
            agenda: Agenda::default(),
            fenced: CancellationToken::new(),
        });
        let _emptied_at_the_end = Emptying(&host);
        host.take_over().await?;

        let server = Arc::clone(&host);
        let (handle, host) = (move |(id, request)| Arc::clone(&server).handle(id, request), &host);
        let serve = calls.serve_beside(handle, |errands| async move {
            tokio::select! {
                () = host.job.stopping() => {}
                _ = async { tokio::join!(host.ring_alarms(&errands), host.scan_for_idle(&errands)) } => {}
            }
            host.deactivate_all(&errands).await;
        });
        // The shard then starts again, with a new token.
        Ok(host
            .fenced
            .run_until_cancelled(serve)
            .await
            .ok_or("the state store has refused its token")?)
    }
}

impl Host {
    async fn take_over(&self) -> JobResult {
        let (store, fence) = (&self.group.store, &self.fence);
        for (kind, hosted) in self.group.types.iter().enumerate() {
            if !in_time(store.raise(fence, hosted.name)).await? {
                return Err(
                    "the state store has seen a higher token; if the lease store has lost its \
                            data or been replaced, set `token-offset`"
                        .into(),
                );
            }
            for (id, name, due) in in_time(store.reminders(fence, hosted.name)).await? {
                self.agenda.add(Alarm {
                    due,
                    kind,
                    id: id.into(),
                    what: AlarmKind::Reminder,
                    name,
                    failures: 0,
                });
            }
        }
        Ok(())
    }
}

/// Cells refer to their host, so they must be let go however the job ends.
struct Emptying<'a>(&'a Host);

impl Drop for Emptying<'_> {
    fn drop(&mut self) {
        for cells in &self.0.cells {
            let cells = std::mem::take(&mut *cells.lock());
            cells.values().for_each(|cell| cell.discard());
        }
    }
}
