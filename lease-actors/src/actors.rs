//! The handle of a set of actor types on one node.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use lease_cluster::internal::{MemberLease, Membership, cluster_of_one, node_of};
use lease_cluster::{Cluster, HealthCheck};
use lease_core::{Error, FencingToken, Result};
use lease_sharding::{Shard, Sharding, ShardingSettings};
use tokio::sync::SetOnce;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::actor_type::HostedType;
use crate::client::ActorClient;
use crate::clock::Clock;
use crate::host::{Group, Services, run_shard};
use crate::shared_config::{ActorsConfig, Layout, TYPES_PER_LEASE};
use crate::state::{Fence, MemoryState, StateStore, with_timeout};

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

/// A member lease that publishes some of this node's types.
struct Registration {
    membership: Membership<ActorsConfig>,
    lease: Option<MemberLease>,
}

impl Actors {
    /// Hosts `types`, with their state in `state`. Each type gets shards of its own, as `settings`
    /// describe them, and those are placed on the nodes that have the type.
    ///
    /// From now on the node's [health](Cluster::health) depends on the state store.
    ///
    /// # Errors
    ///
    /// - [`Error::Config`] if a type is not valid, or the node does not [listen](Cluster::listen).
    /// - [`Error::Config`] if a live node has another state store, or one of these types with another
    ///   `shards` or `use-lease`.
    /// - The state store's error, if it cannot be used.
    pub async fn start(
        cluster: &Cluster,
        settings: ShardingSettings,
        state: Arc<dyn StateStore>,
        types: impl IntoIterator<Item = HostedType>,
    ) -> Result<Self> {
        let types = Vec::from_iter(types);
        let client = ActorClient::hosting(cluster, settings.calls, &names_of(&types));
        Self::start_for(client, settings, state, types).await
    }

    /// Hosts `types` for a client that has been made for them, and may be in use already.
    pub(crate) async fn start_for(
        client: ActorClient,
        settings: ShardingSettings,
        state: Arc<dyn StateStore>,
        types: Vec<HostedType>,
    ) -> Result<Self> {
        let check = check_state_store(&client.directory.cluster, &state);
        Self::launch(client, settings, state, types, Clock::Wall, Some(check)).await
    }

    /// Hosts `types` for a test: in this process alone, with no port and no file.
    ///
    /// The state is in memory. Timers, reminders and idleness follow Tokio's clock, so a test that
    /// pauses it can skip through days.
    ///
    /// ```
    /// use lease_actors::{ActorType, Actors, Method};
    ///
    /// const DOUBLE: Method<u32, u32> = Method::new("calculator", "double");
    ///
    /// #[tokio::main(flavor = "current_thread")]
    /// async fn main() -> lease_core::Result<()> {
    ///     let calculator = ActorType::new("calculator", |_id| ())
    ///         .method(DOUBLE, async |_, _, number| Ok(number * 2));
    ///     let actors = Actors::in_memory([calculator.into()]).await?;
    ///     assert_eq!(actors.client().call(DOUBLE, "a", &21).await, Ok(42));
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if a type is not valid.
    pub async fn in_memory(types: impl IntoIterator<Item = HostedType>) -> Result<Self> {
        let types = Vec::from_iter(types);
        let cluster = cluster_of_one("in-memory").await?;
        let mut settings = ShardingSettings::new("in-memory");
        settings.shards = 1;
        settings.settle = Duration::ZERO;
        let state = Arc::new(MemoryState::new());
        let client = ActorClient::hosting(&cluster, settings.calls, &names_of(&types));
        Self::launch(client, settings, state, types, Clock::tokio(), None).await
    }

    async fn launch(
        client: ActorClient,
        settings: ShardingSettings,
        state: Arc<dyn StateStore>,
        types: Vec<HostedType>,
        clock: Clock,
        health_check: Option<HealthCheck>,
    ) -> Result<Self> {
        let cluster = &client.directory.cluster;
        let names = names_of(&types);
        for hosted in &types {
            check_type(hosted, &names)?;
        }
        let state_store = with_timeout(state.identity()).await?;
        let registrations = register(cluster, &names, Layout::of(&settings), &state_store).await?;

        let services = Services::new(client.clone(), state, clock);
        let start = |hosted| start_shards(cluster, &settings, hosted, &services);
        let shardings = try_join_all(types.into_iter().map(start)).await?;

        let result = Arc::new(SetOnce::new());
        let report = Arc::clone(&result);
        let stop = node_of(cluster).spawn(async move |stop| {
            let ended = host_until(stop, shardings, registrations).await;
            drop(health_check);
            let _ = report.set(ended);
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

pub(crate) fn names_of(types: &[HostedType]) -> Vec<Arc<str>> {
    types.iter().map(|hosted| Arc::clone(&hosted.name)).collect()
}

/// Makes the node's health depend on the state store.
fn check_state_store(cluster: &Cluster, state: &Arc<dyn StateStore>) -> HealthCheck {
    let state = Arc::clone(state);
    let fence = Fence::new(cluster.name(), "", Shard::of("", 1), FencingToken::new(0));
    cluster.add_health_check("state store", move || {
        let state = Arc::clone(&state);
        let fence = fence.clone();
        // It is a write, since a store that only reads is of no use. No type has an empty name.
        async move { Ok(state.raise(&fence, "").await.map(drop)?) }
    })
}

/// Publishes this node's types, unless a live node disagrees on one of them.
async fn register(
    cluster: &Cluster,
    names: &[Arc<str>],
    layout: Layout,
    state_store: &str,
) -> Result<Vec<Registration>> {
    let mut registrations = Vec::new();
    for names in names.chunks(TYPES_PER_LEASE) {
        let config = ActorsConfig {
            state_store: state_store.to_owned(),
            layout: layout.clone(),
            types: names.iter().map(ToString::to_string).collect(),
        };
        let membership = config.membership(cluster)?;
        registrations.push(Registration { lease: Some(membership.join().await?), membership });
    }
    Ok(registrations)
}

async fn start_shards(
    cluster: &Cluster,
    settings: &ShardingSettings,
    hosted: HostedType,
    services: &Services,
) -> Result<Sharding> {
    let name = Arc::clone(&hosted.name);
    let settings = settings.for_actor_type(&name);
    let group = Arc::new(Group::new(cluster, &settings, hosted, services.clone()));
    let job = move |shard, job, calls| run_shard(Arc::clone(&group), shard, job, calls);
    let (sharding, router) = Sharding::start_with_calls(cluster, settings, job).await?;
    services.client.directory.set_own(&name, router);
    Ok(sharding)
}

/// Keeps the registrations until `stop` or a refusal, and ends them once the shards have stopped.
async fn host_until(
    stop: CancellationToken,
    shardings: Vec<Sharding>,
    mut registrations: Vec<Registration>,
) -> Result<()> {
    let result = {
        let mut hosting = FuturesUnordered::new();
        for sharding in &shardings {
            hosting.push(sharding.ended());
        }
        let mut registered = FuturesUnordered::new();
        for Registration { membership, lease } in &mut registrations {
            registered.push(membership.stay_joined(lease));
        }
        tokio::select! {
            () = stop.cancelled() => Ok(()),
            Some(result) = hosting.next() => result,
            Some(result) = registered.next() => result,
        }
    };
    join_all(shardings.iter().map(Sharding::stop)).await;
    for lease in registrations.into_iter().filter_map(|registration| registration.lease) {
        lease.leave().await;
    }
    result
}

fn check_type(hosted: &HostedType, all_names: &[Arc<str>]) -> Result<()> {
    let name = &hosted.name;
    let is_plain = |c: char| c.is_alphanumeric() || "-_.:".contains(c);
    let problem = if !(1..=64).contains(&name.len()) || !name.chars().all(is_plain) {
        "its name must be 1 to 64 bytes of letters, digits and -_.:"
    } else if all_names.iter().filter(|other| *other == name).count() > 1 {
        "it is given twice"
    } else if hosted.settings.scan_interval < Duration::from_millis(1) {
        "`scan-interval` must be at least 1ms"
    } else if hosted.settings.turn_timeout.is_zero() {
        "`turn-timeout` must be above zero"
    } else if let Some(problem) = &hosted.definition_error {
        problem
    } else {
        return Ok(());
    };
    Err(Error::Config(format!("the actor type {name:?}: {problem}").into()))
}
