//! One node's share of a group.
//!
//! A node starts a shard only while it holds a member lease of the group, and each shard's lease has
//! the shard count in its note too. So a newcomer with another count finds a lease of every node that
//! may still be at work, and is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lease_cluster::internal::{
    Eligibility, Holders, Hosting, MemberLease, Membership, Withdrawal, member_of,
};
use lease_cluster::{Job, JobResult};
use lease_core::{Error, Holder, Result};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::assignment::{Assignment, Nodes, ShardHolders};
use crate::debounce::JoinDebouncer;
use crate::runner::{ShardRunner, StopSignals};
use crate::shard::Shard;
use crate::shared_config::GroupConfig;

pub(crate) struct Host<J> {
    pub(crate) runner: Arc<ShardRunner<J>>,
    pub(crate) membership: Membership<GroupConfig>,
    pub(crate) eligibility: Eligibility<GroupConfig>,
    pub(crate) holders: Holders,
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
    /// Joins the group if this node should host now, and otherwise only checks that it could.
    pub(crate) async fn join_if_eligible(&self) -> Result<Option<(Hosting, MemberLease)>> {
        let Some(hosting) = self.eligibility.try_gain().await else {
            self.membership.check_compatible().await?;
            return Ok(None);
        };
        Ok(Some((hosting, self.membership.join().await?)))
    }

    /// Hosts shards until `stop`, or until the node is refused when it comes back to the group.
    pub(crate) async fn run(
        self,
        mut joined: Option<(Hosting, MemberLease)>,
        stop: CancellationToken,
    ) -> Result<()> {
        loop {
            if let Some((_hosting, member_lease)) = joined {
                self.host_while_member(member_lease, &stop).await;
            }
            joined = match stop.run_until_cancelled(self.rejoin()).await {
                None | Some(Err(Error::ShutDown)) => return Ok(()),
                Some(result) => result?,
            };
        }
    }

    /// Waits until this node should host, and joins. It returns `None` if that changes meanwhile.
    async fn rejoin(&self) -> Result<Option<(Hosting, MemberLease)>> {
        let hosting = self.eligibility.gain().await;
        tokio::select! {
            lease = self.membership.rejoin() => Ok(Some((hosting, lease?))),
            _ = self.eligibility.lost() => Ok(None),
        }
    }

    async fn host_while_member(&self, lease: MemberLease, stop: &CancellationToken) {
        let tasks = ShardTasks {
            member_lease: Arc::new(lease),
            stop: stop.child_token(),
            tracker: TaskTracker::new(),
        };
        let withdrawal = tokio::select! {
            biased;
            () = stop.cancelled() => None,
            () = tasks.member_lease.wind_down() => None,
            why = self.eligibility.lost() => Some(why),
            () = self.follow_placement(&tasks) => None,
        };
        if let Some(why) = withdrawal {
            let group = &self.runner.settings.name;
            tracing::info!("this node gives up its shards of {group:?}: {why}");
        }
        // Every shard has now been told to move. Only a drain has the time to wait for that.
        if withdrawal != Some(Withdrawal::Draining) {
            tasks.stop.cancel();
        }
        tasks.tracker.close();
        // The others learn of the leave while the shards drain, and are then waiting for them.
        tokio::join!(tasks.member_lease.leave(), tasks.tracker.wait());
    }

    /// Keeps a task for each shard that is assigned to this node.
    async fn follow_placement(&self, tasks: &ShardTasks) {
        let settings = &self.runner.settings;
        let mut holders = self.holders.clone();
        let mut debouncer = JoinDebouncer::new(settings.settle);
        let mut assignment = Assignment::default();
        let mut started = BTreeMap::new();
        loop {
            let listing = Arc::clone(&holders.borrow_and_update());
            let mut nodes = self.compatible_members(&listing);
            debouncer.update(nodes.keys().cloned().collect(), Instant::now());
            assignment.retain_counted(&mut nodes, debouncer.members());
            let has_changed = nodes != *assignment.nodes();
            if has_changed {
                assignment = Assignment::new(nodes, settings.shards);
            }
            if has_changed || assignment.versions_differ() {
                let node = self.runner.namespace.node_id();
                let assigned = assignment.shards_of(node, &self.shard_holders(&listing));
                self.keep_only(assigned, &mut started, tasks);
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

    fn compatible_members(&self, holders: &[Holder]) -> Nodes {
        holders
            .iter()
            .filter(|holder| holder.name.as_str().starts_with(self.membership.prefix()))
            .filter(|holder| self.runner.namespace.metadata().conflict_with(holder).is_none())
            .filter_map(member_of)
            .map(|member| (member.id, member.app_version))
            .collect()
    }

    fn shard_holders<'a>(&self, holders: &'a [Holder]) -> ShardHolders<'a> {
        let prefix = self.runner.namespace.prefix();
        let shard_of = |holder: &Holder| holder.name.as_str().strip_prefix(prefix)?.parse().ok();
        holders.iter().filter_map(|holder| Some((shard_of(holder)?, &holder.owner))).collect()
    }

    /// Starts the shards in `assigned`, and moves the others. Dropping an entry of `started` does that.
    fn keep_only(
        &self,
        assigned: BTreeSet<Shard>,
        started: &mut BTreeMap<Shard, DropGuard>,
        tasks: &ShardTasks,
    ) {
        started.retain(|shard, _| assigned.contains(shard));
        for shard in assigned {
            started.entry(shard).or_insert_with(|| self.spawn_shard(shard, tasks));
        }
    }

    fn spawn_shard(&self, shard: Shard, tasks: &ShardTasks) -> DropGuard {
        let signals = StopSignals { stop: tasks.stop.clone(), moved: tasks.stop.child_token() };
        let move_on_drop = signals.moved.clone().drop_guard();
        let member_lease = Arc::clone(&tasks.member_lease);
        tasks.tracker.spawn(Arc::clone(&self.runner).keep_running(shard, signals, member_lease));
        move_on_drop
    }
}
