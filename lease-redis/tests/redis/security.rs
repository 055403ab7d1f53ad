//! TLS, users, and servers that are not safe to use.

use lease_core::Error;
use lease_testkit::servers::{Certificates, Redis, Topology};
use lease_testkit::{Node, soon};

use crate::OnRedis;

async fn refusal(node: &Node) -> Error {
    soon("a permanent error ends the wait", node.lease.hold()).await.unwrap_err()
}

/// Returns the rule that the manual gives, which denies `CONFIG`.
fn documented_rule() -> String {
    let manual = include_str!("../../../docs/redis.md");
    let rule = manual.split_once("ACL SETUSER ").unwrap().1.split_once("```").unwrap().0;
    format!("user {}", rule.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[tokio::test]
async fn documented_user_is_enough_over_mutual_tls_in_every_topology() {
    let certificates = Certificates::new();
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"]
        .map(|name| certificates.file(name).display().to_string());
    let keys = [
        ("tls-ca-file", &*ca),
        ("tls-cert-file", &cert),
        ("tls-key-file", &key),
        ("user", "app"),
        ("password", "PASSWORD"),
    ];
    for topology in [Topology::Standalone, Topology::Sentinel, Topology::Cluster] {
        let builder = Redis::builder(topology).mutual_tls(&certificates).line(&documented_rule());
        let scene = OnRedis::alone(builder).await.scene();
        let a = scene.lasting_node_with("a", &keys).await;
        a.inspector().check_health().await.unwrap();
        let leases = a.leases("a");
        // The holders of a large one are counted, and those of a small one listed.
        for limit in [2, 100] {
            leases.semaphore("permits", limit).unwrap().run(async |_| ()).await.unwrap();
        }
        let tick = leases.cron("job", "1s").unwrap().hold().await.unwrap();
        assert!(tick.release().await.unwrap());

        let stranger = Certificates::new();
        let theirs = stranger.file("ca.pem").display().to_string();
        let distrusting = [&keys[..], &[("tls-ca-file", &*theirs)]].concat();
        let error = refusal(&scene.lasting_node_with("a", &distrusting).await).await;
        assert!(matches!(error, Error::Unauthenticated(_)), "{error}");
    }
}

#[tokio::test]
async fn bad_credentials_are_told_apart_and_not_shown() {
    let redis = OnRedis::alone(Redis::builder(Topology::Standalone).line(&documented_rule())).await;
    let scene = redis.scene();
    redis.server.cli(0, &["acl", "setuser", "no-time", "on", ">x", "~*", "+@all", "-time"]).await;
    redis.server.cli(0, &["config", "set", "requirepass", "right"]).await;
    scene
        .lasting_node_with("a", &[("password", "right")])
        .await
        .inspector()
        .check_health()
        .await
        .unwrap();

    for keys in [&[][..], &[("password", "hunter2")], &[("user", "app"), ("password", "hunter2")]] {
        let error = refusal(&scene.lasting_node_with("a", keys).await).await;
        assert!(
            matches!(error, Error::Unauthenticated(_)) && !format!("{error:?}").contains("hunter2"),
            "{error}"
        );
    }
    for keys in [
        &[("user", "app"), ("password", "PASSWORD"), ("prefix", "other")][..],
        &[("user", "no-time"), ("password", "x")],
    ] {
        let error = refusal(&scene.lasting_node_with("a", keys).await).await;
        assert!(matches!(error, Error::NotPermitted(_)), "{error}");
    }
}

#[tokio::test]
async fn server_that_may_evict_any_key_is_refused_and_a_volatile_one_spares_leases() {
    let redis = OnRedis::alone(
        Redis::builder(Topology::Standalone).line("maxmemory 3mb\nmaxmemory-policy allkeys-lru"),
    )
    .await;
    let a = redis.scene().lasting_node("a").await;
    let server = &redis.server;
    assert!(
        matches!(refusal(&a).await, Error::Unsafe(why) if why.to_string().contains("allkeys-lru"))
    );

    server.cli(0, &["config", "set", "maxmemory-policy", "volatile-lru"]).await;
    let guard = a.lease.hold().await.unwrap();
    let fill = "redis.call('SET', redis.call('INCR', 'n'), string.rep('x', 100000), 'EX', 600)";
    server.cli(0, &["-r", "100", "eval", fill, "0"]).await;
    assert!(!server.cli(0, &["info", "stats"]).await.contains("evicted_keys:0"));
    soon("a heartbeat is confirmed", guard.renewed()).await;
    assert!(guard.release().await.unwrap());
}

#[tokio::test]
async fn infinite_timeout_needs_a_server_that_persists() {
    let scene = OnRedis::alone(Redis::builder(Topology::Standalone)).await.scene();
    let error =
        refusal(&scene.lasting_node_with("a", &[("heartbeat-timeout", "infinite")]).await).await;
    assert!(
        matches!(error, Error::Unsafe(_)) && error.to_string().contains("appendonly"),
        "{error}"
    );
}

#[tokio::test]
async fn minority_of_sentinels_is_refused_as_unsafe() {
    let redis = OnRedis::shared(Topology::Sentinel).await;
    let one = redis.server.addresses()[2];
    let error =
        refusal(&redis.scene().lasting_node_with("a", &[("endpoints", &one.to_string())]).await)
            .await;
    assert!(matches!(error, Error::Unsafe(_)) && error.to_string().contains("1 of 3"), "{error}");
    // The same one under two names is still one.
    let twice = format!("{one},localhost:{}", one.port());
    assert!(
        redis
            .scene()
            .lasting_node_with("a", &[("endpoints", &twice)])
            .await
            .lease
            .acquire()
            .await
            .is_err()
    );
}
