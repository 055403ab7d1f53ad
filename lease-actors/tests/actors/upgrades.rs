//! Nodes that come with other types, and shards that move under running turns.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lease_actors::state::MemoryState;
use lease_actors::{ActorClient, ActorError, ActorType, Actors, HostedType, Method};
use lease_cluster::{CallSettings, Cluster};
use lease_core::MemoryStore;
use lease_testkit::{eventually, soon};
use tokio::time::sleep;

use crate::fixture::Step::{Add, Wait};
use crate::fixture::{Fixture, group, note};

fn whose(actor_type: &'static str) -> Method<(), String> {
    Method::new(actor_type, "whose")
}

/// Starts a node whose actors reply with `node`.
async fn node(
    store: &MemoryStore,
    state: &Arc<MemoryState>,
    node: &'static str,
    types: &[&'static str],
) -> Actors {
    let define = |name: &&'static str| -> HostedType {
        ActorType::new(name, |_| ())
            .method(whose(name), move |_, _, ()| async move { Ok(node.to_owned()) })
            .into()
    };
    let cluster = Cluster::listen(&store.leases(), "shop").await.unwrap();
    Actors::start(&cluster, group("all"), state.clone(), types.iter().map(define)).await.unwrap()
}

async fn hosts(client: &ActorClient, actor_type: &'static str) -> Vec<String> {
    let ask = async |id: u32| client.call(whose(actor_type), &id.to_string(), &()).await.unwrap();
    let mut hosts = join_all((0..40).map(ask)).await;
    hosts.sort();
    hosts.dedup();
    hosts
}

#[tokio::test]
async fn each_type_is_placed_on_the_nodes_that_have_it() {
    let store = MemoryStore::new();
    let state = Arc::default();
    let old = node(&store, &state, "old", &["kept", "removed"]).await;
    let new = node(&store, &state, "new", &["added", "kept"]).await;
    for client in [old.client(), new.client()] {
        assert_eq!(hosts(client, "removed").await, ["old"]);
        assert_eq!(hosts(client, "added").await, ["new"]);
        eventually("both host it", async || hosts(client, "kept").await == ["new", "old"]).await;
    }

    old.stop().await;
    let impatient = new.client().with_timeout(Duration::from_millis(200));
    let is_unknown = async || {
        matches!(impatient.call(whose("removed"), "a", &()).await, Err(ActorError::UnknownType(_)))
    };
    eventually("the removed type is unknown", is_unknown).await;
}

#[tokio::test]
async fn node_can_have_hundreds_of_types_with_the_longest_names() {
    let store = MemoryStore::new();
    let names: Vec<&'static str> =
        (0..200).map(|number| &*format!("{number:é>32}").leak()).collect();
    let _host = node(&store, &Arc::default(), "host", &names).await;
    let outsider = Cluster::listen(&store.leases(), "shop").await.unwrap();
    let client = ActorClient::new(&outsider, CallSettings::default());
    for name in [names[0], names[199]] {
        assert_eq!(hosts(&client, name).await, ["host"]);
    }
}

/// A call that asked the store would hang with it, and be `Unavailable`.
#[tokio::test(start_paused = true)]
async fn calls_to_unknown_types_share_one_listing() {
    let store = MemoryStore::new();
    let actors = node(&store, &Arc::default(), "host", &[]).await;
    for name in ["a", "b", "a"] {
        let unknown = actors.client().call(whose(name), "id", &()).await;
        assert_eq!(unknown, Err(ActorError::UnknownType(name.to_owned())));
        store.hang();
    }
}

#[tokio::test]
async fn move_waits_for_a_long_turn_and_the_shard_serves_meanwhile() {
    let fixture = Fixture::new();
    let start = || {
        fixture.node_with(|group, _| {
            group.shards = 1;
            group.drain_timeout = Duration::from_millis(100);
        })
    };
    let a = start().await.unwrap();
    let steps = [note("in"), Wait, Add(1)];
    let move_away = async {
        fixture.sees("in").await;
        let b = start().await.unwrap();
        let meanwhile = async {
            sleep(Duration::from_secs(1)).await;
            assert_eq!(soon("the shard serves", b.run("other", &[Add(1)])).await, Ok(1));
            fixture.proceed.send_replace(true);
        };
        tokio::join!(a.cluster.drain(), meanwhile);
        assert_eq!(b.run("a", &[]).await, Ok(1));
        let location = a.client().locate("script", "a").await.unwrap();
        assert_eq!(location.host.unwrap().id, *b.cluster.id());
    };
    assert_eq!(tokio::join!(a.run("a", &steps), move_away).0, Ok(1));
}
