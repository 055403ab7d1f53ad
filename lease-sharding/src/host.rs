//! One node's share of a group.
//!
//! A node starts a shard only while it holds a member lease of the group, and each shard's lease has
//! the shard count in its note too. So a newcomer with another count finds a lease of every node that
//! may still be at work, and is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lease_cluster::internal::{
    Holders, JobOutcome, MemberLease, Membership, Namespace, RestartDelay, supervise,
};
use lease_cluster::{Job, JobResult};
use lease_core::{Error, Holder, LeaseGuard, OwnerName, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::debounce::JoinDebouncer;
use crate::placement::shards_of;
use crate::settings::ShardingSettings;
use crate::shard::Shard;
use crate::shared_config::GroupConfig;

pub(crate) struct Host<J> {
    pub(crate) settings: ShardingSettings,
    pub(crate) namespace: Namespace<GroupConfig>,
    pub(crate) membership: Membership<GroupConfig>,
    pub(crate) holders: Holders,
    pub(crate) running: watch::Sender<BTreeSet<Shard>>,
    pub(crate) job: J,
}

/// The shard tasks that were started under one member lease.
struct ShardTasks {
    member_lease: Arc<MemberLease>,
    stop: CancellationToken,
    tracker: TaskTracker,
}

impl<J, F> Host<J>
where
    J: Fn(Shard, Job) -> F + Send + Sync + 'static,
    F: Future<Output = JobResult> + Send + 'static,
{
    /// Hosts shards until `stop`, or until the node has lost its member lease and is refused another.
    pub(crate) async fn run(
        self: Arc<Self>,
        mut member_lease: MemberLease,
        stop: CancellationToken,
    ) -> Result<()> {
        loop {
            self.host_while_member(member_lease, &stop).await;
            member_lease = match stop.run_until_cancelled(self.membership.rejoin()).await {
                None | Some(Err(Error::ShutDown)) => return Ok(()),
                Some(joined) => joined?,
            };
        }
    }

    async fn host_while_member(self: &Arc<Self>, lease: MemberLease, stop: &CancellationToken) {
        let tasks = ShardTasks {
            member_lease: Arc::new(lease),
            stop: stop.child_token(),
            tracker: TaskTracker::new(),
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            () = tasks.member_lease.wind_down() => {}
            () = self.follow_placement(&tasks) => {}
        }
        tasks.stop.cancel();
        tasks.tracker.close();
        // The others learn of the leave while the shards drain, and are then waiting for them.
        tokio::join!(tasks.member_lease.leave(), tasks.tracker.wait());
    }

    /// Keeps a task for each shard that the placement assigns to this node.
    async fn follow_placement(self: &Arc<Self>, tasks: &ShardTasks) {
        let mut holders = self.holders.clone();
        let mut debouncer = JoinDebouncer::new(self.settings.settle);
        let mut members = BTreeSet::new();
        let mut started = BTreeMap::new();
        loop {
            let listing = Arc::clone(&holders.borrow_and_update());
            debouncer.update(self.compatible_members(&listing), Instant::now());
            if *debouncer.members() != members {
                members.clone_from(debouncer.members());
                let assigned = shards_of(self.namespace.node_id(), &members, self.settings.shards);
                // Dropping an entry stops its shard.
                started.retain(|shard, _| assigned.contains(shard));
                for shard in assigned {
                    started.entry(shard).or_insert_with(|| self.spawn_shard(shard, tasks));
                }
            }
            let due = debouncer.next_wake();
            tokio::select! {
                Ok(()) = holders.changed() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                // The provider has shut down.
                else => return,
            }
        }
    }

    fn compatible_members(&self, holders: &[Holder]) -> BTreeSet<OwnerName> {
        holders
            .iter()
            .filter(|holder| holder.name.as_str().starts_with(self.membership.prefix()))
            .filter(|holder| self.namespace.metadata().conflict_with(holder).is_none())
            .map(|holder| holder.owner.clone())
            .collect()
    }

    fn spawn_shard(self: &Arc<Self>, shard: Shard, tasks: &ShardTasks) -> DropGuard {
        let stop = tasks.stop.child_token();
        let member_lease = Arc::clone(&tasks.member_lease);
        tasks.tracker.spawn(Arc::clone(self).keep_running(shard, stop.clone(), member_lease));
        stop.drop_guard()
    }

    /// Runs one shard, again and again, until `stop`.
    async fn keep_running(
        self: Arc<Self>,
        shard: Shard,
        stop: CancellationToken,
        member_lease: Arc<MemberLease>,
    ) {
        let mut delay = RestartDelay::default();
        while let Some(held) = stop.run_until_cancelled(self.hold(shard)).await {
            let outcome = match held {
                // A node with another shard count may have joined since.
                Ok(_) if !member_lease.is_held() => return,
                Ok(guard) => self.run_job(shard, guard, &stop).await,
                Err(Error::ShutDown) => return,
                Err(error) => {
                    let group = &self.settings.name;
                    tracing::error!("shard {shard} of {group:?} cannot start: {error}");
                    JobOutcome::Failed(error.to_string())
                }
            };
            if outcome != JobOutcome::Stopped {
                stop.run_until_cancelled(delay.wait()).await;
            }
        }
    }

    async fn hold(&self, shard: Shard) -> Result<LeaseGuard> {
        self.namespace.lease(&shard.to_string())?.hold().await
    }

    async fn run_job(
        self: &Arc<Self>,
        shard: Shard,
        guard: LeaseGuard,
        stop: &CancellationToken,
    ) -> JobOutcome {
        let host = Arc::clone(self);
        let work = async move |job| {
            let _running = RunningShard::new(host.running.clone(), shard);
            (host.job)(shard, job).await
        };
        supervise(guard, stop.cancelled(), self.settings.drain_timeout, work).await
    }
}

/// Keeps a shard in the set of running ones, for as long as its job exists.
struct RunningShard {
    running: watch::Sender<BTreeSet<Shard>>,
    shard: Shard,
}

impl RunningShard {
    fn new(running: watch::Sender<BTreeSet<Shard>>, shard: Shard) -> Self {
        running.send_if_modified(|running| running.insert(shard));
        Self { running, shard }
    }
}

impl Drop for RunningShard {
    fn drop(&mut self) {
        self.running.send_if_modified(|running| running.remove(&self.shard));
    }
}
