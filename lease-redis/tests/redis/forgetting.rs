//! Restarts, failovers and flushes of servers that persist nothing.

use std::time::Duration;

use lease_core::{Config, Error, FencingToken, LeaseGuard, LeaseHandle, LeaseProvider, LossCause};
use lease_redis::RedisFactory;
use lease_testkit::servers::{Redis, Topology};
use lease_testkit::{Link, Node, Scene, eventually, soon};
use tokio::time::{Instant, timeout};

use crate::OnRedis;

/// The default's proportions, at a tenth of its scale.
const TTL: Duration = Duration::from_secs(12);
const SHORT_TIMING: [(&str, &str); 3] =
    [("heartbeat-timeout", "12s"), ("restart-wait", "12s"), ("heartbeat-interval", "300ms")];

struct Setup {
    redis: OnRedis,
    scene: Scene,
}

impl Setup {
    async fn new(topology: Topology) -> Self {
        let redis =
            OnRedis::alone(Redis::builder(topology).failure_detection(Duration::from_secs(2)))
                .await;
        Self { scene: redis.scene(), redis }
    }

    async fn node(&self, owner: &str) -> Node {
        self.scene.node_with(owner, &SHORT_TIMING).await
    }

    async fn holder(&self) -> (Node, LeaseGuard) {
        let a = self.node("a").await;
        let guard = soon("a free lease is held", a.lease.hold()).await.unwrap();
        (a, guard)
    }

    async fn primary(&self) -> usize {
        self.redis.server.primary(&self.redis.key()).await.unwrap()
    }

    /// Asserts that a rival, which keeps trying until well after the wait, gets the lease only once
    /// it is released.
    async fn assert_holder_keeps_it(&self, guard: LeaseGuard) {
        let b = self.node("b").await;
        let token = guard.token().unwrap();
        let holds = async || !b.lease.acquire().await.unwrap_or(false) && guard.check_lease();
        self.scene.throughout(TTL * 3 / 2, "only the holder holds", holds).await;
        assert!(guard.release().await.unwrap());
        assert_follows(&b.lease, token).await;
    }
}

async fn assert_follows(lease: &LeaseHandle, earlier: FencingToken) {
    let guard = soon("the rival gets the lease", lease.hold()).await.unwrap();
    assert!(guard.token().unwrap() > earlier, "the token went backwards");
}

#[tokio::test]
async fn default_settings_survive_a_restart_and_say_why_nothing_is_granted() {
    let redis = Redis::builder(Topology::Standalone).start().await;
    let lease = |name, owner| {
        let config = Config::from_url("jobs", format!("redis://{}", redis.addresses()[0]));
        LeaseProvider::new(config)
            .register("redis", RedisFactory)
            .get_lease(name, "jobs", owner)
            .unwrap()
    };
    let error = lease("job", "a").acquire().await.unwrap_err();
    assert!(
        matches!(error, Error::NotYet { ready_in, .. } if ready_in > Duration::from_secs(60)),
        "{error}"
    );
    assert!(error.is_transient() && error.to_string().contains("restart-wait"), "{error}");

    // As if the server had long been up.
    redis.cli(0, &["hset", "{leasehold}:state", "wait_from_unix_ms", "0"]).await;
    let guard = lease("job", "a").hold().await.unwrap();
    redis.restart().await;
    assert!(!lease("job", "b").acquire().await.unwrap_or(false), "a second holder");
    eventually("the holder writes its grant back", async || {
        lease("job", "b").acquire().await.is_ok_and(|won| !won)
    })
    .await;
    assert_eq!(lease("job", "b").holder().await.unwrap().unwrap().token, guard.token().unwrap());
    assert!(
        guard.check_lease()
            && matches!(lease("other", "b").acquire().await, Err(Error::NotYet { .. }))
    );
}

#[tokio::test]
async fn live_holder_keeps_its_lease_through_a_restart() {
    let setup = Setup::new(Topology::Standalone).await;
    let (_a, guard) = setup.holder().await;
    setup.redis.server.restart().await;
    setup.assert_holder_keeps_it(guard).await;
}

#[tokio::test]
async fn live_holders_keep_their_permits_through_a_restart() {
    let setup = Setup::new(Topology::Standalone).await;
    let nodes = [setup.node("a").await, setup.node("b").await, setup.node("c").await];
    let [a, b, rival] = nodes.each_ref().map(|it| it.leases("host").semaphore("job", 2).unwrap());
    let first = soon("a free permit is held", a.hold()).await.unwrap();
    let second = b.hold().await.unwrap();
    setup.redis.server.restart().await;
    let only_two = async || {
        !rival.acquire().await.unwrap_or(false) && first.check_lease() && second.check_lease()
    };
    setup.scene.throughout(TTL * 5 / 4, "only the holders hold", only_two).await;
    assert!(first.release().await.unwrap());
    assert_follows(&rival, second.token().unwrap()).await;
}

#[tokio::test]
async fn reader_keeps_its_share_when_another_leaves_before_it_has_written_back() {
    let setup = Setup::new(Topology::Standalone).await;
    let [a, b] = [setup.node("a").await, setup.node("b").await];
    let leaving =
        soon("a free lease is held", a.leases("a").shared("job").unwrap().hold()).await.unwrap();
    let staying = b.leases("b").shared("job").unwrap().hold().await.unwrap();
    b.link.cut();
    setup.redis.server.cli(0, &["flushall"]).await;
    let holders = async || a.inspector().holders("job").await.unwrap_or_default();
    eventually("one writes back", async || !holders().await.is_empty()).await;
    leaving.release().await.unwrap();
    b.link.mend();
    let is_back = async || holders().await.iter().any(|it| it.owner == staying.settings().owner);
    eventually("the other writes back", is_back).await;
    assert!(staying.check_lease());
}

#[tokio::test]
async fn tick_that_the_server_has_forgotten_does_not_start_again() {
    let setup = Setup::new(Topology::Standalone).await;
    let nodes = [setup.node("a").await, setup.node("b").await];
    let [first, second] =
        nodes.each_ref().map(|it| it.leases("host").cron("job", "@yearly").unwrap());
    let early = nodes[0].leases("host").cron("job", "@yearly").unwrap();
    assert!(!early.is_due().await.unwrap(), "a tick from before the server's start is due");
    // As if the server had long been up.
    setup.redis.server.cli(0, &["hset", "{leasehold}:state", "wait_from_unix_ms", "0"]).await;
    first.hold_present().await.unwrap().unwrap().release().await.unwrap();

    setup.redis.server.restart().await;
    assert!(soon("it is found started", second.hold_present()).await.unwrap().is_none());
}

#[tokio::test]
async fn holder_that_cannot_write_back_is_outlasted() {
    for is_flush in [false, true] {
        let setup = Setup::new(Topology::Standalone).await;
        let (a, guard) = setup.holder().await;
        a.link.cut();
        if is_flush {
            setup.redis.server.cli(0, &["flushall"]).await;
        } else {
            setup.redis.server.restart().await;
        }
        // A one-shot caller sits the wait out too.
        let b = setup.node("b").await;
        let next = soon("the wait ends", b.lease.hold_unless_taken()).await.unwrap().unwrap();
        assert!(!guard.check_lease() && next.token().unwrap() > guard.token().unwrap());
    }
}

#[tokio::test]
async fn higher_token_wins_the_write_back_and_an_eviction_sticks() {
    let setup = Setup::new(Topology::Standalone).await;
    let (old, old_guard) = setup.holder().await;
    old.link.cut();
    let new =
        setup.scene.node_with("a", &[&SHORT_TIMING[..], &[("reclaim", "true")]].concat()).await;
    let new_guard = soon("the lease is reclaimed", new.lease.hold()).await.unwrap();
    new.link.cut();
    setup.redis.server.restart().await;

    old.link.mend();
    let operator = setup.node("operator").await;
    let shows = async |guard: &LeaseGuard| {
        operator.lease.holder().await.unwrap().map(|it| it.token) == guard.token().ok()
    };
    eventually("the superseded one writes back", async || shows(&old_guard).await).await;
    new.link.mend();
    assert_eq!(soon("it is told", old_guard.lost()).await, LossCause::Superseded);
    assert!(shows(&new_guard).await && new_guard.check_lease());

    assert!(
        operator.inspector().evict(&operator.lease.holder().await.unwrap().unwrap()).await.unwrap()
    );
    assert_eq!(soon("it is told", new_guard.lost()).await, LossCause::Removed);
}

#[tokio::test]
async fn old_server_with_a_new_prefix_or_a_first_replica_needs_no_wait() {
    let setup = Setup::new(Topology::Standalone).await;
    let (a, _guard) = setup.holder().await;
    // The server tells its age in whole seconds.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let fresh =
        setup.scene.node_with("a", &[&SHORT_TIMING[..], &[("prefix", "fresh")]].concat()).await;
    fresh.acquire().await;

    let server = &setup.redis.server;
    let stream = async || {
        server
            .cli(0, &["info", "replication"])
            .await
            .lines()
            .find(|it| it.starts_with("master_replid:"))
            .unwrap()
            .to_owned()
    };
    let before = stream().await;
    // This attaches as a replica does.
    server.cli(0, &["--rdb", "copy.rdb"]).await;
    assert_ne!(stream().await, before);
    assert!(a.get("another", "a").acquire().await.unwrap());
}

#[tokio::test]
async fn clients_that_disagree_on_the_wait_are_refused_while_it_matters() {
    let scene = OnRedis::shared(Topology::Standalone).await.scene();
    let a = scene.lasting_node("a").await;
    let b = scene.node_with("b", &[("restart-wait", "3s")]).await;
    a.acquire().await;
    let error = soon("it is refused", b.lease.hold()).await.unwrap_err();
    assert!(
        matches!(error, Error::Config(_)) && error.to_string().contains("restart-wait = off"),
        "{error}"
    );
    a.provider.shutdown().await.unwrap();
    let guard = soon("it is granted", b.lease.hold()).await.unwrap();
    drop(guard);
}

#[tokio::test]
async fn eviction_that_the_server_has_kept_is_not_undone_by_a_restart() {
    let redis = OnRedis::persistent(Topology::Standalone).await;
    let setup = Setup { scene: redis.scene(), redis };
    let (a, guard) = setup.holder().await;
    let operator = setup.node("operator").await;
    a.link.cut();
    assert!(
        operator.inspector().evict(&operator.lease.holder().await.unwrap().unwrap()).await.unwrap()
    );
    setup.redis.server.restart().await;
    a.link.mend();
    assert_eq!(soon("it is told", guard.lost()).await, LossCause::Removed);
}

/// It cannot be told from a slot that has come from a node that died.
#[tokio::test]
async fn new_prefix_in_a_cluster_waits() {
    let scene = OnRedis::shared(Topology::Cluster).await.scene();
    tokio::time::sleep(Duration::from_secs(5)).await;
    let a = scene.node_with("a", &[("restart-wait", "3s")]).await;
    assert!(matches!(a.lease.acquire().await, Err(Error::NotYet { .. })));
}

/// The replica is stopped, so that it misses the claim; and what the primary sent it is cut off.
async fn failover_to_a_replica_that_missed_the_claim(topology: Topology) {
    let setup = Setup::new(topology).await;
    let (a, first) = setup.holder().await;
    first.release().await.unwrap();
    let server = &setup.redis.server;
    let primary = setup.primary().await;
    server.cli(primary, &["acl", "setuser", "default", "-psync", "-sync"]).await;
    server.cli(primary, &["client", "kill", "type", "replica"]).await;

    let guard = a.lease.hold().await.unwrap();
    server.host.kill(primary);
    setup.assert_holder_keeps_it(guard).await;
}

#[tokio::test]
async fn sentinel_failover_that_loses_the_claim_costs_nothing() {
    failover_to_a_replica_that_missed_the_claim(Topology::Sentinel).await;
}

#[tokio::test]
async fn cluster_failover_that_loses_the_claim_costs_nothing() {
    failover_to_a_replica_that_missed_the_claim(Topology::Cluster).await;
}

/// The holder reaches the primary and one witness, and they answer it as before.
async fn holder_cut_off_with_the_primary_stops(topology: Topology) {
    let setup = Setup::new(topology).await;
    let server = &setup.redis.server;
    let primary = setup.primary().await;
    let majority = Link::new();
    let mut reached = server.addresses();
    let companion = if topology == Topology::Sentinel { 2 } else { (primary + 1) % 6 };
    for (index, address) in reached.iter_mut().enumerate() {
        if index != primary && index != companion {
            *address = majority.proxy(*address).await;
        }
    }
    let own = server.keys(&reached);
    let keys: Vec<_> =
        own.iter().map(|(key, value)| (*key, value.as_str())).chain(SHORT_TIMING).collect();
    let a = setup.scene.node_with("a", &keys).await;
    let guard = soon("a free lease is held", a.lease.hold()).await.unwrap();

    majority.black_hole();
    let cut = Instant::now();
    assert_eq!(
        timeout(TTL * 2, guard.lost()).await.expect("a minority kept the lease alive"),
        LossCause::Expired
    );
    assert!(cut.elapsed() > TTL / 2);
    assert!(a.get("another", "a").acquire().await.is_err(), "a minority granted a lease");
}

#[tokio::test]
async fn sentinel_minority_keeps_no_lease() {
    holder_cut_off_with_the_primary_stops(Topology::Sentinel).await;
}

#[tokio::test]
async fn cluster_minority_keeps_no_lease() {
    holder_cut_off_with_the_primary_stops(Topology::Cluster).await;
}

#[tokio::test]
async fn demoted_primary_is_left_for_its_successor() {
    let setup = Setup::new(Topology::Sentinel).await;
    let (_a, guard) = setup.holder().await;
    setup.redis.server.cli(2, &["sentinel", "failover", Redis::MASTER]).await;
    setup.assert_holder_keeps_it(guard).await;
}

#[tokio::test]
async fn restart_whose_wait_is_long_over_blocks_nobody() {
    let redis = OnRedis::alone(Redis::builder(Topology::Standalone)).await;
    let scene = redis.scene();
    let a = scene.node_with("a", &[("restart-wait", "3s")]).await;
    let b = scene.node_with("b", &[("restart-wait", "3s")]).await;
    let guard = soon("a free lease is held", a.lease.hold()).await.unwrap();
    assert!(b.is_refused().await);
    guard.release().await.unwrap();

    redis.server.restart().await;
    soon("the wait ends", a.lease.hold()).await.unwrap().release().await.unwrap();
    b.acquire().await;
}
