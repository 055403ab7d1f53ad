//! The conformance suite against a real ZooKeeper, and what is particular to ZooKeeper.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::Duration;

use lease_core::{Error, LossCause, async_trait};
use lease_testkit::servers::{Port, ZooKeeper, unique_name};
use lease_testkit::{
    Access, Fixture, Link, Scene, assert_data_loss_is_waited_out, assert_newer_format_is_held,
    assert_separate_stores_are_refused, conformance, eventually, soon,
};
use lease_zookeeper::ZooKeeperFactory;
use tokio::time::{sleep, timeout};

#[derive(Clone)]
struct OnZooKeeper {
    server: Arc<ZooKeeper>,
    root: String,
}

impl OnZooKeeper {
    async fn shared() -> Self {
        Self { server: ZooKeeper::shared().await, root: format!("/{}/nested", unique_name()) }
    }

    async fn alone(members: usize) -> Self {
        Self { server: Arc::new(ZooKeeper::start(members).await), root: "/leasehold".to_owned() }
    }

    fn scene(&self) -> Scene {
        Scene::new(Arc::new(self.clone()))
    }

    fn path(&self, name: &str) -> String {
        format!("{}/leases/{name}", self.root)
    }

    async fn gauge(&self, name: &str) -> u64 {
        let report = self.server.ask(0, "mntr").await;
        report.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }
}

#[async_trait]
impl Fixture for OnZooKeeper {
    async fn access(&self, link: &Link) -> Access {
        let mut endpoints = Vec::new();
        for address in self.server.addresses() {
            endpoints.push(link.proxy(address).await.to_string());
        }
        Access::new(ZooKeeperFactory)
            .with("endpoints", endpoints.join(","))
            .with("root", &self.root)
    }

    async fn restart(&self) {
        self.server.restart().await;
    }

    async fn wipe(&self) {
        self.server.wipe().await;
    }

    async fn delete_record(&self, name: &str) {
        self.server.cli(&["delete", &self.path(name)]).await.unwrap();
    }

    async fn damage_record(&self, name: &str) {
        self.server.cli(&["set", &self.path(name), "{\"format\":1"]).await.unwrap();
    }
}

conformance!(suite, OnZooKeeper::shared().await, alone: OnZooKeeper::alone(1).await);

const LOGIN: [(&str, &str); 2] = [("user", "app"), ("password", "s3:cret")];
const RARE_POLLS: [(&str, &str); 2] =
    [("heartbeat-timeout", "600s"), ("heartbeat-interval", "290s")];

/// The holder's session is gone, since the server forgets a silent one after 20 s.
#[tokio::test]
async fn leases_watches_and_credentials_outlive_a_restart_and_a_session() {
    let zookeeper = OnZooKeeper::alone(1).await;
    let scene = zookeeper.scene();
    let a = scene
        .node_with(
            "a",
            &[LOGIN, [("heartbeat-timeout", "120s"), ("heartbeat-interval", "1s")]].concat(),
        )
        .await;
    let b = scene.node_with("b", &[LOGIN, RARE_POLLS].concat()).await;
    let losses = a.acquire().await;
    let waiter = tokio::spawn(async move { (b.lease.hold().await, b) });
    let is_watching = async || zookeeper.gauge("zk_watch_count").await == 1;
    eventually("the waiter watches", is_watching).await;

    a.link.black_hole();
    zookeeper.server.restart().await;
    eventually("the waiter watches again", is_watching).await;
    sleep(Duration::from_secs(15)).await;
    eventually("only the waiter has a session", async || {
        zookeeper.gauge("zk_global_sessions").await == 1
    })
    .await;
    assert!(a.lease.check_lease() && !waiter.is_finished());

    a.link.mend();
    eventually("the holder releases", async || a.lease.release().await.is_ok()).await;
    assert_eq!(losses.so_far(), []);
    assert!(soon("the watch wakes the waiter", waiter).await.unwrap().0.unwrap().check_lease());
}

#[tokio::test]
async fn only_the_user_may_change_its_nodes() {
    let zookeeper = OnZooKeeper::shared().await;
    let scene = zookeeper.scene();
    let a = scene.node_with("a", &[LOGIN, RARE_POLLS].concat()).await;
    a.inspector().check_health().await.unwrap();
    a.acquire().await;
    for command in [&["set", &zookeeper.path("job"), "x"][..], &["delete", &zookeeper.path("job")]]
    {
        assert!(
            zookeeper.server.cli(command).await.unwrap_err().contains("Insufficient permission")
        );
    }

    for name in ["job", "unused"] {
        let refusal = async |keys| {
            soon("it gives up", scene.node_with("b", keys).await.get(name, "b").hold())
                .await
                .unwrap_err()
        };
        assert!(matches!(refusal(&[]).await, Error::Unauthenticated(_)));
        let wrong = refusal(&[("user", "app"), ("password", "hunter2")]).await;
        assert!(
            matches!(wrong, Error::Unauthenticated(_)) && !format!("{wrong:?}").contains("hunter2")
        );
        assert!(matches!(
            refusal(&[("user", "other"), ("password", "x")]).await,
            Error::NotPermitted(_)
        ));
    }
}

#[tokio::test]
async fn write_meant_for_a_deleted_node_frees_nothing_on_its_successor() {
    let zookeeper = OnZooKeeper::shared().await;
    let scene = zookeeper.scene();
    let (a, b, c) = (
        scene.node_with("a", &RARE_POLLS).await,
        scene.node_with("b", &RARE_POLLS).await,
        scene.lasting_node("c").await,
    );
    a.acquire().await;
    zookeeper.delete_record("job").await;
    b.acquire().await;
    // Both nodes are at version 0, so the server accepts this write.
    assert!(!a.lease.release().await.unwrap());
    assert!(b.lease.check_lease() && c.is_refused().await);
}

#[tokio::test]
async fn given_up_clients_leave_no_session_and_no_retry_loop() {
    let zookeeper = OnZooKeeper::alone(1).await;
    let a = zookeeper.scene().node("a").await;
    a.acquire().await;
    a.lease.release().await.unwrap();
    let lease_testkit::Node { link, provider, lease } = a;
    drop((provider, lease));
    eventually("the session is closed", async || zookeeper.gauge("zk_global_sessions").await == 0)
        .await;
    drop(link);

    let b = zookeeper.scene().node("b").await;
    assert_eq!(b.lease.holder().await.unwrap(), None);
    b.link.cut();
    sleep(Duration::from_secs(1)).await;
    b.link.mend();
    let before = b.link.connections();
    sleep(Duration::from_secs(2)).await;
    assert_eq!(b.link.connections(), before, "an idle client reconnected by itself");
}

#[tokio::test]
async fn dead_endpoint_is_passed_over_or_named_at_once() {
    let zookeeper = OnZooKeeper::shared().await;
    let (scene, dead) = (zookeeper.scene(), Port::reserve());
    let alone = [("endpoints", &*dead.address().to_string()), ("lease-operation-timeout", "10m")];
    let error = soon("it is refused", scene.node_with("a", &alone).await.lease.acquire())
        .await
        .unwrap_err();
    assert!(error.to_string().contains("refused"), "{error}");
    let both = format!("{},{}", dead.address(), zookeeper.server.addresses()[0]);
    scene.node_with("a", &[("endpoints", &both)]).await.acquire().await;
}

#[tokio::test]
async fn ensemble_keeps_leases_without_its_leader_and_grants_none_without_a_quorum() {
    let zookeeper = OnZooKeeper::alone(3).await;
    let scene = zookeeper.scene();
    let a = scene.node_with("a", &[("heartbeat-timeout", "15s")]).await;
    let guard = soon("a free lease is held", a.lease.hold()).await.unwrap();
    a.inspector().check_health().await.unwrap();
    let leader = zookeeper.server.leader().await.unwrap();
    zookeeper.server.host.kill(leader);
    assert!(timeout(Duration::from_secs(15), guard.lost()).await.is_err());

    zookeeper.server.host.kill((leader + 1) % 3);
    assert_eq!(soon("the grant ends", guard.lost()).await, LossCause::Expired);
    assert!(scene.node("b").await.lease.acquire().await.is_err());
}

#[tokio::test]
async fn record_of_a_newer_format_is_held() {
    let zookeeper = OnZooKeeper::shared().await;
    let upgrade = ["set", &zookeeper.path("job"), r#"{"format":2,"free":"maybe"}"#];
    let upgrade = async || drop(zookeeper.server.cli(&upgrade).await.unwrap());
    assert_newer_format_is_held(&zookeeper.scene(), upgrade).await;
}

#[tokio::test]
async fn heartbeat_keeps_unknown_fields() {
    let zookeeper = OnZooKeeper::shared().await;
    let a = zookeeper.scene().lasting_node("a").await;
    let guard = a.lease.hold().await.unwrap();
    let grant = a.lease.holder().await.unwrap().unwrap().grant;
    let later =
        format!(r#"{{"format":1,"grant":"{grant}","owner":"a","timeout_ms":120000,"later":7}}"#);
    zookeeper.server.cli(&["set", &zookeeper.path("job"), &later]).await.unwrap();
    for _ in 0..3 {
        soon("a heartbeat is confirmed", guard.renewed()).await;
    }
    let stored = zookeeper.server.cli(&["get", &zookeeper.path("job")]).await.unwrap();
    assert!(stored.contains(r#""later":7"#) && stored.contains("heartbeat_unix_ms"), "{stored}");
}

#[tokio::test]
async fn wipe_is_waited_out() {
    let zookeeper = OnZooKeeper::alone(1).await;
    assert_data_loss_is_waited_out(&zookeeper.scene(), async || zookeeper.wipe().await).await;
}

#[tokio::test]
async fn separate_ensembles_are_refused() {
    let zookeeper = OnZooKeeper::shared().await;
    let other = ZooKeeper::start(1).await;
    let own = zookeeper.server.addresses()[0];
    assert_separate_stores_are_refused(&zookeeper.scene(), own, other.addresses()[0]).await;
}

#[tokio::test]
async fn member_that_was_down_at_first_is_used_when_it_alone_is_up() {
    let zookeeper = OnZooKeeper::shared().await;
    let live = zookeeper.server.addresses()[0];
    let first = Link::new();
    let second = Link::new();
    second.cut();
    let endpoints = format!("{},{}", first.proxy(live).await, second.proxy(live).await);
    let a = zookeeper.scene().node_with("a", &[("endpoints", &endpoints)]).await;
    assert_eq!(a.inspector().list("").await.unwrap(), []);
    first.cut();
    second.mend();
    a.acquire_eventually("it fails over").await;
}

/// Makes the lease `job` free, at version -1, by changing that number in the server's log.
async fn wear_out_node(zookeeper: &OnZooKeeper) {
    let a = zookeeper.scene().node_with("a", &RARE_POLLS).await;
    a.acquire().await;
    a.lease.release().await.unwrap();
    zookeeper.server.host.kill(0);

    // After a header of 16 bytes, each entry is a checksum, a length, that many bytes and one more.
    // In a write, the new version follows the data.
    let file = zookeeper.server.host.path("m0/version-2/log.1");
    let mut log = std::fs::read(&file).unwrap();
    let mut start = 16;
    loop {
        let (head, rest) = log[start..].split_at_mut(12);
        let length = u32::from_be_bytes(head[8..].try_into().unwrap()) as usize;
        assert!(length > 0, "the log has no release");
        let entry = &mut rest[..length];
        let find = |text: &[u8]| entry.windows(text.len()).position(|window| window == text);
        if let Some((_, data_end)) = find(br#""free":true"#).zip(find(br#""}"#)) {
            entry[data_end + 2..][..4].copy_from_slice(&(-1_i32).to_be_bytes());
            head[..8].copy_from_slice(&u64::from(adler2::adler32_slice(entry)).to_be_bytes());
            break;
        }
        start += 12 + length + 1;
    }
    std::fs::write(file, log).unwrap();
    zookeeper.server.revive().await;
    let stat = zookeeper.server.cli(&["stat", &zookeeper.path("job")]).await.unwrap();
    assert!(stat.contains("dataVersion = -1"), "{stat}");
}

#[tokio::test]
async fn version_that_matches_any_gives_one_holder() {
    let zookeeper = OnZooKeeper::alone(1).await;
    wear_out_node(&zookeeper).await;
    let scene = zookeeper.scene();
    let a = scene.node_with("a", &RARE_POLLS).await;
    let b = scene.node_with("b", &RARE_POLLS).await;
    let slow = Duration::from_millis(300);
    for node in [&a, &b] {
        // Both have read the free record before either writes.
        assert_eq!(node.lease.holder().await.unwrap(), None);
        node.link.delay(slow, slow);
    }
    let (first, second) = tokio::join!(a.lease.acquire(), b.lease.acquire());
    assert!(!(first.unwrap() && second.unwrap()), "both contenders won");
}

#[tokio::test]
async fn version_that_matches_any_is_passed_by_a_lone_contender() {
    let zookeeper = OnZooKeeper::alone(1).await;
    wear_out_node(&zookeeper).await;
    let a = zookeeper.scene().lasting_node("a").await;
    let guard = a.lease.try_hold().await.unwrap().unwrap();
    soon("a heartbeat is confirmed", guard.renewed()).await;
    assert!(guard.release().await.unwrap());
}
