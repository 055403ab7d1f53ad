//! Three nodes with actors, on etcd and PostgreSQL, each with links that a test can break.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lease_integration::{NodeConfig, SHARDS};
use lease_testkit::servers::{Port, Postgres};
use lease_testkit::{Link, eventually};
use leasehold::cluster::Overview;
use leasehold::{FencingToken, LeaseProvider};

use crate::caller::{ACTORS, Caller};
use crate::store::{Store, provider};
use crate::test_cluster::{ALL, TestCluster};

pub(crate) const TTL: Duration = Duration::from_secs(4);

pub(crate) struct Deployment {
    pub(crate) cluster: TestCluster,
    pub(crate) caller: Caller,
    pub(crate) store: Store,
    /// A client of the lease store that is no node.
    pub(crate) operator: LeaseProvider,
    /// For each node, its way to PostgreSQL.
    pub(crate) to_postgres: [Link; 3],
    /// For each node, the others' way to it.
    pub(crate) from_peers: [Link; 3],
    postgres: Arc<Postgres>,
    database: String,
    _kept: (Link, [Port; 3]),
}

impl Deployment {
    /// Configures the nodes, and starts none.
    pub(crate) async fn prepare() -> Self {
        let postgres = Postgres::shared().await;
        let database = postgres.database().await;
        let store = Store::etcd().await;
        let ttl = format!("{}s", TTL.as_secs());
        let mut cluster = TestCluster::prepare(&store, &ttl, None).await;
        let to_postgres = ALL.map(|_| Link::new());
        let from_peers = ALL.map(|_| Link::new());
        let ports = ALL.map(|_| Port::reserve());
        for node in ALL {
            let config = &mut cluster.nodes[node].config;
            let state = to_postgres[node].proxy(postgres.host.address(0)).await;
            config.state = Some(Postgres::url(state, &database));
            config.set("cluster", "listen", ports[node].address());
            config.set("cluster", "advertise", from_peers[node].proxy(ports[node].address()).await);
            config.set("cluster", "secret", "first");
        }
        let link = Link::new();
        Self {
            caller: Caller(Arc::clone(&cluster.log)),
            operator: provider(&store.keys(&link, &ttl).await),
            cluster,
            store,
            to_postgres,
            from_peers,
            postgres,
            database,
            _kept: (link, ports),
        }
    }

    /// Starts all nodes, with `change` made to each, and waits until all have shards.
    pub(crate) async fn start(change: impl Fn(&mut NodeConfig)) -> Self {
        let mut deployment = Self::prepare().await;
        for node in ALL {
            change(&mut deployment.cluster.nodes[node].config);
            deployment.cluster.revive(node);
        }
        deployment.settle_on(&ALL).await;
        deployment
    }

    /// Runs a statement in the state store.
    pub(crate) async fn sql(&self, statement: &str) {
        self.postgres.sql(&self.database, statement).await.unwrap();
    }

    pub(crate) async fn overview(&self) -> Overview {
        Overview::read(&self.operator.inspect("store").unwrap(), "test").await.unwrap()
    }

    /// Returns the node of each shard of the type `list` that a present node holds.
    pub(crate) async fn hosts(&self) -> BTreeMap<u32, usize> {
        let holders =
            self.overview().await.actor_types.remove("list").unwrap_or_default().by_holder;
        let mut hosts = BTreeMap::new();
        for (node, id) in &self.cluster.log.lock().ids {
            let shards = holders.iter().filter(|(holder, _)| holder.as_str() == id);
            hosts.extend(shards.flat_map(|(_, shards)| shards).map(|shard| (*shard, *node)));
        }
        hosts
    }

    /// Returns the tokens of the shards' leases, which change with every move.
    pub(crate) async fn tokens(&self) -> Vec<FencingToken> {
        let holders = self.operator.inspect("store").unwrap().list("test/actor-shards/list/").await;
        let shards =
            holders.unwrap().into_iter().filter(|it| !it.name.as_str().contains("members"));
        shards.map(|holder| holder.token).collect()
    }

    /// Waits until `nodes` are ready and have all shards, each some, and every actor answers.
    pub(crate) async fn settle_on(&self, nodes: &[usize]) {
        self.settle(nodes, nodes).await;
    }

    /// Waits as [`settle_on`](Self::settle_on) does, but only the nodes in `hosting` must have shards.
    /// It returns the node of each shard.
    pub(crate) async fn settle(&self, nodes: &[usize], hosting: &[usize]) -> BTreeMap<u32, usize> {
        let mut hosts = BTreeMap::new();
        eventually(&format!("the shards are on {nodes:?}"), async || {
            hosts = self.hosts().await;
            hosts.len() == SHARDS as usize
                && hosts.values().all(|host| nodes.contains(host))
                && hosting.iter().all(|node| hosts.values().any(|host| host == node))
        })
        .await;
        for node in nodes {
            eventually("it is ready", async || self.health(*node).await.0 == 204).await;
        }
        self.caller.all_answer_through(nodes).await;
        hosts
    }

    pub(crate) async fn health(&self, node: usize) -> (u16, String) {
        self.caller.send(node, "GET /v1.0/healthz", "").await
    }

    /// Makes a writing call to every actor, and requires that each succeeds at its first try.
    pub(crate) async fn write_through(&self, node: usize) {
        let write =
            async |actor| self.caller.post(node, &format!("{actor}/method/add"), "\"x\"").await;
        for answer in join_all((0..ACTORS).map(write)).await {
            assert_eq!(answer.0, 200, "{answer:?}");
        }
    }

    /// Returns the id of an actor that lives on `node`.
    pub(crate) async fn actor_on(&self, node: usize) -> usize {
        let id = self.cluster.log.lock().ids[&node].clone();
        for actor in 0..ACTORS * 4 {
            if self
                .caller
                .send(node, &format!("GET /v1.0/actors/list/{actor}"), "")
                .await
                .1
                .contains(&id)
            {
                return actor;
            }
        }
        panic!("node {node} has no actor");
    }

    /// Waits until the method `slow` of `actor` has begun.
    pub(crate) async fn slow_turn_begins(&self, actor: usize) {
        let has_begun =
            async || self.cluster.log.lock().runs.contains_key(&format!("slow {actor}"));
        eventually("the turn begins", has_begun).await;
    }
}
