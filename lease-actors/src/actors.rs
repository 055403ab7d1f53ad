use std::sync::Arc;
use std::time::Duration;

use lease_cluster::Cluster;
use lease_core::{Error, Result};
use lease_sharding::{Sharding, ShardingSettings};
use tokio::sync::SetOnce;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::host::Group;
use crate::state::StateStore;
use crate::{ActorClient, HostedType, terms};

/// This node's part in hosting a set of actor types. Dropping it hands its actors over.
#[derive(Debug)]
#[must_use = "dropping it stops hosting the actors"]
pub struct Actors {
    client: ActorClient,
    end: Arc<SetOnce<Result<()>>>,
    stop: CancellationToken,
    _stop: DropGuard,
}

impl Actors {
    /// Hosts `types` in the shard group `group`. The node must [listen](Cluster::listen).
    ///
    /// It fails if a live node has another state store, another set of types or number of shards in
    /// this group, or one of these types in another group.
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
            if let Some(mistake) = mistake(hosted, &names) {
                return Err(Error::Config(
                    format!("the actor type {:?}: {mistake}", hosted.name).into(),
                ));
            }
        }
        let identity = crate::state::in_time(state.identity()).await?;
        let roll = terms::roll(cluster, &group, &names, identity)?;
        let seat = roll.enrol().await?;

        let own = Arc::new(SetOnce::new());
        let client = ActorClient::hosting(cluster, group.calls, names, Arc::clone(&own));
        let host = Arc::new(Group::new(cluster, &group, types, state, client.clone()));
        let run = move |shard, job, calls| Arc::clone(&host).run(shard, job, calls);
        let (sharding, router) = Sharding::start_with_calls(cluster, group, run).await?;
        own.set(router).expect("it is set only here");

        let end = Arc::new(SetOnce::new());
        let report = Arc::clone(&end);
        let stop = cluster.spawn(async move |stop| {
            let mut seat = Some(seat);
            let result = tokio::select! {
                () = stop.cancelled() => Ok(()),
                result = sharding.ended() => result,
                result = roll.stay_seated(&mut seat) => result,
            };
            sharding.stop().await;
            if let Some(seat) = seat {
                seat.leave().await;
            }
            let _ = report.set(result);
        });
        Ok(Self { client, end, _stop: stop.clone().drop_guard(), stop })
    }

    /// A client for these types, and for any other in the cluster.
    pub fn client(&self) -> &ActorClient {
        &self.client
    }

    /// Resolves when this node hosts no more. That is an error if it was cut off, and on its return
    /// is refused as [`start`](Self::start) would be.
    pub async fn ended(&self) -> Result<()> {
        self.end.wait().await.clone()
    }

    /// Lets running turns finish, deactivates this node's actors, and hands them over.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.end.wait().await;
    }
}

fn mistake<'a>(hosted: &'a HostedType, names: &[&str]) -> Option<&'a str> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.:".contains(c);
    if !(1..=64).contains(&hosted.name.len()) || !hosted.name.chars().all(is_plain) {
        Some("its name must be 1 to 64 bytes of letters, digits and -_.:")
    } else if names.iter().filter(|name| **name == hosted.name).count() > 1 {
        Some("it is given twice")
    } else if hosted.settings.scan_interval < Duration::from_millis(1) {
        Some("`scan-interval` must be at least 1ms")
    } else {
        hosted.mistake.as_deref()
    }
}
