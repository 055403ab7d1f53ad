//! One etcd lease for all of a block's keys, and the traps in that.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use lease_core::{Config, Error, LeaseHandle, LeaseProvider, LossCause};
use lease_etcd::EtcdFactory;
use lease_testkit::servers::Etcd;
use lease_testkit::{Losses, eventually, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};

use crate::scene;

/// Returns the sum of the server's samples whose lines start with `name`.
async fn metric(etcd: &Etcd, name: &str) -> f64 {
    let mut server = tokio::net::TcpStream::connect(etcd.addresses()[0]).await.unwrap();
    server.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    let mut page = String::new();
    server.read_to_string(&mut page).await.unwrap();
    let samples = page.lines().filter(|line| line.starts_with(name));
    samples.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
}

#[tokio::test]
async fn one_keep_alive_and_one_read_renew_all_leases() {
    let (etcd, scene) = scene(Etcd::start().await);
    let keys = [
        ("heartbeat-timeout", "100s"),
        ("heartbeat-interval", "500ms"),
        ("lease-operation-timeout", "30s"),
    ];
    let a = scene.node_with("a", &keys).await;
    let losses = Losses::default();
    let acquire = async |index| {
        a.get(&format!("n{index}"), "a").acquire_with_callback(losses.callback()).await
    };
    assert!(
        stream::iter(0..500).map(acquire).buffer_unordered(32).all(async |it| it.unwrap()).await
    );
    assert!(etcd.ctl(&["lease", "list"]).await.starts_with("found 1 leases"));

    let start = Instant::now();
    let before = metric(&etcd, "grpc_server_started_total").await;
    sleep(Duration::from_secs(2)).await;
    let requests = metric(&etcd, "grpc_server_started_total").await - before;
    let heartbeats = start.elapsed().as_secs_f64() / 0.5 + 2.0;
    assert!(requests > 0.0 && requests <= heartbeats * 2.0, "{requests} requests");
    assert_eq!(a.link.connections(), 1);

    // In so large a batch too, a deleted key shows, and so does one that a neighbour now has.
    etcd.ctl(&["del", "leasehold/leases/n7"]).await;
    etcd.ctl(&["del", "leasehold/leases/n8"]).await;
    assert!(a.get("n8", "neighbour").acquire().await.unwrap());
    eventually("both holders are told", async || losses.so_far().len() == 2).await;
    assert_eq!(
        (0..500)
            .filter(|index| !a.get(&format!("n{index}"), "a").check_lease())
            .collect::<Vec<_>>(),
        [7, 8]
    );
}

#[tokio::test]
async fn key_that_joins_an_older_session_has_that_sessions_deadline() {
    let (_etcd, scene) = scene(Etcd::start().await);
    let a =
        scene.node_with("a", &[("heartbeat-timeout", "100s"), ("heartbeat-interval", "40s")]).await;
    assert!(a.get("first", "a").acquire().await.unwrap());
    sleep(Duration::from_secs(2)).await;
    let guard = a.lease.hold().await.unwrap();
    assert!(guard.remaining().unwrap() <= Duration::from_secs(88));
}

#[tokio::test]
async fn idle_client_outlives_its_session() {
    let (etcd, scene) = scene(Etcd::start().await);
    let a = scene.node("a").await;
    a.acquire().await;
    a.lease.release().await.unwrap();
    eventually("the session expires", async || etcd.ctl(&["get", "--prefix", ""]).await.is_empty())
        .await;
    a.acquire().await;
    scene.throughout(scene.ttl, "it is held", async || a.lease.check_lease()).await;
}

#[tokio::test]
async fn revoked_session_is_a_loss_and_a_new_one_follows() {
    let (etcd, scene) = scene(Etcd::start().await);
    let a = scene.lasting_node("a").await;
    let losses = a.acquire().await;
    let sessions = etcd.ctl(&["lease", "list"]).await;
    etcd.ctl(&["lease", "revoke", sessions.lines().nth(1).unwrap()]).await;
    assert_eq!(losses.first().await, LossCause::Removed);
    a.acquire().await;
}

#[tokio::test]
async fn deleted_fence_is_written_again() {
    let (etcd, scene) = scene(Etcd::start().await);
    let a = scene.lasting_node("a").await;
    a.acquire().await;
    assert_eq!(etcd.ctl(&["del", "--prefix", "leasehold/sessions/"]).await.trim(), "1");
    assert!(a.get("another", "a").acquire().await.unwrap() && a.lease.check_lease());
}

#[tokio::test]
async fn prefixes_keep_leases_apart_and_shutdown_leaves_no_key() {
    let (etcd, scene) = scene(Etcd::start().await);
    let outer = scene.lasting_node_with("a", &[("prefix", "shop")]).await;
    let inner = scene.lasting_node_with("b", &[("prefix", "shop/leases")]).await;
    assert!(outer.get("leases/job", "a").acquire().await.unwrap());
    outer.acquire().await;
    inner.acquire().await;
    assert_eq!(outer.inspector().list("").await.unwrap().len(), 2);
    assert!(etcd.ctl(&["get", "shop/leases/job"]).await.contains(r#""owner":"a""#));

    outer.provider.shutdown().await.unwrap();
    inner.provider.shutdown().await.unwrap();
    assert_eq!(etcd.ctl(&["get", "--prefix", ""]).await, "");
}

#[tokio::test]
async fn waiters_share_one_watch_which_ends_after_them() {
    let (etcd, scene) = scene(Etcd::start().await);
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let mut waiters = tokio::task::JoinSet::new();
    for index in 0..50 {
        let name = format!("n{index}");
        assert!(a.get(&name, "a").acquire().await.unwrap());
        let lease = b.get(&name, "b");
        waiters.spawn(async move { lease.hold().await });
    }
    let watches = async || metric(&etcd, "etcd_debugging_mvcc_watcher_total").await;
    eventually("there is one watch", async || watches().await == 1.0).await;
    soon("the waits are dropped", waiters.shutdown()).await;
    eventually("the watch ends", async || watches().await == 0.0).await;
}

#[tokio::test]
async fn provider_can_use_the_applications_own_client() {
    let (etcd, scene) = scene(Etcd::start().await);
    let client =
        etcd_client::Client::connect([etcd.addresses()[0].to_string()], None).await.unwrap();
    let provider = LeaseProvider::new(Config::from_url("jobs", "etcd:"))
        .register("etcd", EtcdFactory::with_client(client));
    assert!(provider.get_lease("job", "jobs", "a").unwrap().acquire().await.unwrap());
    assert!(scene.node("b").await.is_refused().await);
}

/// The evictor is cut off after its first write, so the key stays on the holder's session.
#[tokio::test]
async fn eviction_shows_in_a_heartbeat_that_reads_no_values() {
    let (etcd, scene) = scene(Etcd::start().await);
    let a = scene.lasting_node("a").await;
    for index in 0..200 {
        assert!(a.get(&format!("n{index}"), "a").acquire().await.unwrap());
    }
    let losses = a.acquire().await;
    let operator = scene.node("operator").await;
    let holder = operator.lease.holder().await.unwrap().unwrap();
    operator.link.lose_replies();
    assert!(operator.inspector().evict(&holder).await.is_err());
    assert!(etcd.ctl(&["lease", "list"]).await.starts_with("found 1 leases"));
    assert_eq!(losses.first().await, LossCause::Removed);

    operator.link.mend();
    eventually("a second try completes it", async || {
        operator.inspector().evict(&holder).await.is_ok_and(|it| it)
    })
    .await;
    assert!(etcd.ctl(&["lease", "list"]).await.starts_with("found 2 leases"));
}

/// Returns the ids of the server's etcd leases, each with the number of lease keys on it.
async fn etcd_leases(etcd: &Etcd) -> Vec<(String, usize)> {
    let mut leases = Vec::new();
    for id in etcd.ctl(&["lease", "list"]).await.lines().skip(1) {
        let keys = etcd.ctl(&["lease", "timetolive", "--keys", id]).await;
        leases.push((id.to_owned(), keys.matches("leasehold/leases/").count()));
    }
    leases.sort_by_key(|(_, keys)| *keys);
    leases
}

#[tokio::test]
async fn no_etcd_lease_has_more_than_512_keys() {
    let (etcd, scene) = scene(Etcd::start().await);
    let keys = [("heartbeat-timeout", "10s"), ("lease-operation-timeout", "30s")];
    let a = scene.node_with("a", &keys).await;
    let leases: Vec<_> = (0..1100).map(|index| a.get(&format!("n{index}"), "a")).collect();
    for acquired in join_all(leases.iter().map(LeaseHandle::acquire)).await {
        assert!(acquired.unwrap());
    }
    let held = || leases.iter().filter(|lease| lease.check_lease()).count();
    scene.throughout(Duration::from_secs(11), "all are held", async || held() == 1100).await;
    let on_server = etcd_leases(&etcd).await;
    assert_eq!(Vec::from_iter(on_server.iter().map(|(_, keys)| *keys)), [76, 512, 512]);

    etcd.ctl(&["lease", "revoke", &on_server[0].0]).await;
    eventually("only its keys are lost", async || held() == 1024).await;
    a.provider.shutdown().await.unwrap();
    assert_eq!(etcd_leases(&etcd).await, []);
}

#[tokio::test]
async fn full_etcd_says_what_to_do_and_still_renews_and_releases() {
    let (etcd, scene) = scene(Etcd::builder().flag("--quota-backend-bytes=200000").start().await);
    let a = scene.node_with_ttl("a", scene.ttl * 2).await;
    a.acquire().await;
    let address = etcd.addresses()[0].to_string();
    let filler = "x".repeat(50_000);
    let put = ["etcdctl", "--endpoints", &address, "put", "filler", &filler];
    eventually("etcdctl is refused", async || etcd.host.run(&put).await.is_err()).await;
    eventually("the alarm is on", async || etcd.ctl(&["alarm", "list"]).await.contains("NOSPACE"))
        .await;

    let error = a.get("another", "a").acquire().await.unwrap_err();
    assert!(matches!(error, Error::Full(_)) && error.is_transient(), "{error:?}");
    assert!(error.to_string().contains("alarm disarm"), "{error}");
    scene.throughout(scene.ttl * 2, "it is held", async || a.lease.check_lease()).await;
    assert!(a.lease.release().await.unwrap());
}
