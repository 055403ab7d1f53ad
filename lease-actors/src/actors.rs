//! The handle of a set of actor types on one node.

use std::sync::Arc;
use std::time::Duration;

use lease_cluster::Cluster;
use lease_cluster::internal::{MemberLease, Membership, node_of};
use lease_core::{Error, Result};
use lease_sharding::{Sharding, ShardingSettings};
use tokio::sync::SetOnce;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::actor_type::HostedType;
use crate::client::ActorClient;
use crate::host::{Group, run_shard};
use crate::shared_config::{ActorsConfig, Layout};
use crate::state::{StateStore, with_timeout};

/// This node's part in hosting a set of actor types. Dropping it hands its actors over.
///
/// The [crate's page](crate) has an example.
#[derive(Debug)]
#[must_use = "dropping it stops hosting the actors"]
pub struct Actors {
    client: ActorClient,
    /// Set when this node hosts no more.
    result: Arc<SetOnce<Result<()>>>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Actors {
    /// Hosts `types` in the shard group `group`, with their state in `state`.
    ///
    /// # Errors
    ///
    /// - [`Error::Config`] if a type is not valid, or the node does not [listen](Cluster::listen).
    /// - [`Error::Config`] if a live node has another state store, another set of types or number of
    ///   shards in this group, or one of these types in another group.
    /// - The state store's error, if it cannot be used.
    pub async fn start(
        cluster: &Cluster,
        group: ShardingSettings,
        state: Arc<dyn StateStore>,
        types: impl IntoIterator<Item = HostedType>,
    ) -> Result<Self> {
        let mut types = Vec::from_iter(types);
        types.sort_by_key(|hosted| hosted.name);
        let names: Vec<_> = types.iter().map(|hosted| hosted.name).collect();
        for hosted in &types {
            check_type(hosted, &names)?;
        }
        let config = ActorsConfig {
            state_store: with_timeout(state.identity()).await?,
            group: Layout::of(&group),
            types: names.iter().map(|name| (*name).to_owned()).collect(),
        };
        let membership = config.membership(cluster)?;
        let member_lease = membership.join().await?;

        // The actors need the client, and the client needs the router of their group.
        let own_router = Arc::new(SetOnce::new());
        let client = ActorClient::hosting(cluster, group.calls, names, Arc::clone(&own_router));
        let shared = Arc::new(Group::new(cluster, &group, types, state, client.clone()));
        let job = move |shard, job, calls| run_shard(Arc::clone(&shared), shard, job, calls);
        let (sharding, router) = Sharding::start_with_calls(cluster, group, job).await?;
        own_router.set(router).expect("it is set only here");

        let result = Arc::new(SetOnce::new());
        let report = Arc::clone(&result);
        let stop = node_of(cluster).spawn(async move |stop| {
            let _ = report.set(host_until(stop, &sharding, membership, member_lease).await);
        });
        Ok(Self { client, result, _stop_on_drop: stop.clone().drop_guard(), stop })
    }

    /// Returns a client for these types, and for any other in the cluster.
    pub fn client(&self) -> &ActorClient {
        &self.client
    }

    /// Resolves when this node hosts no more.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the node was cut off, and on its return is refused as
    /// [`start`](Self::start) would be.
    pub async fn ended(&self) -> Result<()> {
        self.result.wait().await.clone()
    }

    /// Lets running turns finish, deactivates this node's actors, and hands them over.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.result.wait().await;
    }
}

/// Keeps the member lease until `stop` or a refusal, and releases it once the shards have stopped.
async fn host_until(
    stop: CancellationToken,
    sharding: &Sharding,
    membership: Membership<ActorsConfig>,
    member_lease: MemberLease,
) -> Result<()> {
    let mut member_lease = Some(member_lease);
    let result = tokio::select! {
        () = stop.cancelled() => Ok(()),
        result = sharding.ended() => result,
        result = membership.stay_joined(&mut member_lease) => result,
    };
    sharding.stop().await;
    if let Some(lease) = member_lease {
        lease.leave().await;
    }
    result
}

fn check_type(hosted: &HostedType, all_names: &[&str]) -> Result<()> {
    let name = hosted.name;
    let is_plain = |c: char| c.is_alphanumeric() || "-_.:".contains(c);
    let problem = if !(1..=64).contains(&name.len()) || !name.chars().all(is_plain) {
        "its name must be 1 to 64 bytes of letters, digits and -_.:"
    } else if all_names.iter().filter(|other| **other == name).count() > 1 {
        "it is given twice"
    } else if hosted.settings.scan_interval < Duration::from_millis(1) {
        "`scan-interval` must be at least 1ms"
    } else if let Some(problem) = &hosted.definition_error {
        problem
    } else {
        return Ok(());
    };
    Err(Error::Config(format!("the actor type {name:?}: {problem}").into()))
}
