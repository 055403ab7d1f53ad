//! Redis as hosted services offer it: behind one name, with limits on scripts and on memory.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use lease_core::{LeaseGuard, LossCause, async_trait};
use lease_redis::RedisFactory;
use lease_testkit::servers::{Port, Redis, Topology};
use lease_testkit::{Access, Fixture, Link, Node, Scene, eventually, soon};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::OnRedis;

const TTL: Duration = Duration::from_secs(8);
const PRIMARY: usize = 0;
const REPLICA: usize = 1;

/// A primary and its replica, behind a proxy.
struct Service {
    redis: OnRedis,
    scene: Scene,
    /// Where the proxy sends new connections. The old ones stay up.
    target: Arc<Mutex<SocketAddr>>,
}

async fn forward(listener: TcpListener, target: Arc<Mutex<SocketAddr>>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let target = *target.lock();
        tokio::spawn(async move {
            let mut server = TcpStream::connect(target).await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

/// The proxy, as a standalone server.
struct Name(SocketAddr);

#[async_trait]
impl Fixture for Name {
    async fn access(&self, _: &Link) -> Access {
        Access::new(RedisFactory).with("endpoints", self.0)
    }
}

impl Service {
    async fn start() -> Self {
        let redis = OnRedis::alone(Redis::builder(Topology::Sentinel)).await;
        for sentinel in 2..5 {
            redis.server.host.kill(sentinel);
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let name = listener.local_addr().unwrap();
        let target = Arc::new(Mutex::new(redis.server.addresses()[PRIMARY]));
        tokio::spawn(forward(listener, Arc::clone(&target)));
        Self { scene: Scene::new(Arc::new(Name(name))), redis, target }
    }

    async fn node(&self, owner: &str) -> Node {
        self.scene.node_with(owner, &[("heartbeat-timeout", "8s"), ("restart-wait", "8s")]).await
    }

    async fn fail_over(&self) {
        self.redis.server.cli(REPLICA, &["replicaof", "no", "one"]).await;
        *self.target.lock() = self.redis.server.addresses()[REPLICA];
    }

    async fn assert_only_holder(&self, guard: &LeaseGuard) {
        let rival = self.node("rival").await;
        let holds = async || !rival.lease.acquire().await.unwrap_or(false) && guard.check_lease();
        self.scene.throughout(TTL * 3 / 2, "only the holder holds", holds).await;
    }
}

#[tokio::test]
async fn holder_follows_the_name_to_the_promoted_replica() {
    let service = Service::start().await;
    let a = service.node("a").await;
    let guard = soon("a free lease is held", a.lease.hold()).await.unwrap();
    service.fail_over().await;
    service.assert_only_holder(&guard).await;
}

#[tokio::test]
async fn deposed_primary_grants_nothing_on_an_old_connection() {
    let service = Service::start().await;
    let keys =
        [("heartbeat-timeout", "100s"), ("heartbeat-interval", "45s"), ("restart-wait", "off")];
    let a = service.scene.node_with("a", &keys).await;
    let b = service.scene.node_with("b", &keys).await;
    assert!(a.get("another", "a").acquire().await.unwrap());
    service.fail_over().await;
    eventually("the primary misses its replica", async || {
        service
            .redis
            .server
            .cli(PRIMARY, &["info", "replication"])
            .await
            .contains("connected_slaves:0")
    })
    .await;
    b.acquire().await;
    assert!(a.is_refused().await, "the deposed primary granted the lease too");
}

#[tokio::test]
async fn replica_that_is_down_costs_no_lease() {
    let service = Service::start().await;
    let a = service.node("a").await;
    let guard = soon("a free lease is held", a.lease.hold()).await.unwrap();
    service.redis.server.host.kill(REPLICA);
    service.assert_only_holder(&guard).await;
    assert!(a.get("another", "a").acquire().await.unwrap());
}

#[tokio::test]
async fn lone_server_that_takes_no_new_connection_costs_no_lease() {
    let redis = OnRedis::alone(Redis::builder(Topology::Standalone)).await;
    let scene = redis.scene();
    let a = scene.node_with_ttl("a", scene.ttl * 2).await;
    let guard = a.lease.hold().await.unwrap();
    let _other_client = TcpStream::connect(redis.server.addresses()[0]).await.unwrap();
    redis.server.cli(0, &["config", "set", "maxclients", "1"]).await;
    scene.throughout(scene.ttl * 3, "the lease is held", async || guard.check_lease()).await;
    assert!(guard.release().await.unwrap());
}

#[tokio::test]
async fn holder_that_cannot_reach_the_promoted_replica_stops() {
    let service = Service::start().await;
    let a = service.node("a").await;
    let guard = soon("a free lease is held", a.lease.hold()).await.unwrap();
    let unreachable = Port::reserve();
    *service.target.lock() = unreachable.address();
    assert_eq!(soon("the grant ends", guard.lost()).await, LossCause::Expired);
}

#[tokio::test]
async fn no_script_calls_info() {
    let redis = OnRedis::alone(Redis::builder(Topology::Standalone)).await;
    let mut monitor = TcpStream::connect(redis.server.addresses()[0]).await.unwrap();
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    let mut lines = BufReader::new(monitor).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "+OK");

    redis.scene().node("a").await.inspector().check_health().await.unwrap();
    redis.server.cli(0, &["echo", "end of the test"]).await;
    let mut in_scripts = Vec::new();
    while let Some(line) =
        lines.next_line().await.unwrap().filter(|it| !it.contains("end of the test"))
    {
        in_scripts.extend(line.split_once(" lua] ").map(|(_, command)| command.to_uppercase()));
    }
    assert!(in_scripts.iter().any(|command| command.starts_with("\"HSET\"")));
    assert_eq!(in_scripts.iter().find(|command| command.starts_with("\"INFO\"")), None);
}

#[tokio::test]
async fn full_server_renews_and_releases() {
    let redis = OnRedis::alone(Redis::builder(Topology::Standalone)).await;
    let scene = redis.scene();
    let a = scene.node_with_ttl("a", scene.ttl * 2).await;
    let guard = a.lease.hold().await.unwrap();
    redis.server.cli(0, &["config", "set", "maxmemory", "1"]).await;
    scene.throughout(scene.ttl * 3, "the lease is held", async || guard.check_lease()).await;

    let refusal = a.get("another", "a").acquire().await.unwrap_err();
    assert!(refusal.is_transient() && refusal.to_string().contains("is full"), "{refusal}");
    assert!(guard.release().await.unwrap());
    assert_eq!(a.inspector().list("").await.unwrap(), []);
}
