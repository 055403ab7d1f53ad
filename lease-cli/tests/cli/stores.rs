//! `lease run` and `lease check` on each server. These need what `scripts/test` installs.

use std::net::SocketAddr;
use std::sync::Arc;

use lease_testkit::servers::{
    Etcd, Kubernetes, Port, Postgres, Redis, Tenant, Topology, ZooKeeper,
};
use nix::sys::signal::Signal;

use crate::descendants::{
    eviction_stops_the_holder_before_the_rival_starts, rival_finds_no_survivor,
};
use crate::harness::{Harness, LEASE, until};

const ROLE: &str = include_str!("../../../lease-kubernetes/deploy/rbac.yaml");

fn harness(store: &str) -> Harness {
    let mut harness = Harness::new();
    store.clone_into(&mut harness.store);
    harness
}

fn assert_works(store: &str) {
    let harness = harness(store);
    assert!(harness.finish(&mut harness.lease("check")).expect(0).out.starts_with("ok: "));
    rival_finds_no_survivor(&harness, "", |holder| holder.signal(Signal::SIGKILL));
}

#[tokio::test]
async fn eviction_on_etcd() {
    let etcd = Etcd::start().await;
    let url = format!("etcd://{}", etcd.addresses()[0]);
    eviction_stops_the_holder_before_the_rival_starts(&harness(&url));
}

#[tokio::test]
async fn eviction_on_zookeeper() {
    let zookeeper = ZooKeeper::start(1).await;
    let url = format!("zookeeper://{}", zookeeper.addresses()[0]);
    eviction_stops_the_holder_before_the_rival_starts(&harness(&url));
}

#[tokio::test]
async fn eviction_on_redis() {
    let redis = Redis::builder(Topology::Standalone).start().await;
    let url = format!("redis://{}?restart-wait=off", redis.addresses()[0]);
    eviction_stops_the_holder_before_the_rival_starts(&harness(&url));
}

#[tokio::test]
async fn run_that_starts_on_a_full_store_does_not_wait() {
    let redis = Redis::builder(Topology::Standalone).start().await;
    let harness = harness(&format!("redis://{}?restart-wait=off", redis.addresses()[0]));
    harness.finish(&mut harness.job("", "true")).expect(0);
    redis.cli(0, &["config", "set", "maxmemory", "1"]).await;
    for flags in ["", "--shared", "-q --once-per 1d"] {
        harness.finish(&mut harness.job(flags, "true")).expect(69).saying("out of space");
    }
}

/// Each new process must watch the record for its whole TTL, which is more than the wait.
#[tokio::test]
async fn short_wait_outlasts_a_dead_holder() {
    let redis = Redis::builder(Topology::Standalone).start().await;
    let harness = harness(&format!("redis://{}?restart-wait=off", redis.addresses()[0]));
    harness.holder("--ttl 4s").signal(Signal::SIGKILL);
    until("the holder looks dead", || harness.status()["looks_abandoned"] == true);
    assert_eq!(harness.finish(&mut harness.job("-w 1s -E 0", "echo ran")).expect(0).out, "ran\n");
}

#[tokio::test]
async fn eviction_on_kubernetes() {
    let tenant = Tenant::new(Kubernetes::shared().await, ROLE).await;
    let url =
        format!("kubernetes://?kubeconfig={}", tenant.kubeconfig(tenant.cluster.addresses()[0]));
    eviction_stops_the_holder_before_the_rival_starts(&harness(&url));
}

#[track_caller]
fn assert_verdict(store: &str, verdict: &str) {
    let harness = harness(store);
    let code = if verdict == "unreachable" { 69 } else { 78 };
    harness.finish(&mut harness.lease("check")).expect(code).saying(&format!("lease: {verdict}: "));
}

#[tokio::test]
async fn etcd() {
    let etcd = Etcd::start().await;
    let other = Etcd::start().await;
    let dead = Port::reserve();
    let address = etcd.addresses()[0];
    assert_verdict(&format!("etcd://{}", dead.address()), "unreachable");
    assert_verdict(&format!("etcd://{address},{}", other.addresses()[0]), "unsafe to use");
    for command in
        ["user add root:x", "user grant-role root root", "user add guest:x", "auth enable"]
    {
        etcd.ctl(&command.split(' ').collect::<Vec<_>>()).await;
    }
    assert_verdict(&format!("etcd://root:y@{address}"), "not authenticated");
    assert_verdict(&format!("etcd://guest:x@{address}"), "not permitted");
}

#[tokio::test]
async fn zookeeper() {
    let zookeeper = ZooKeeper::start(1).await;
    let other = ZooKeeper::start(1).await;
    let dead = Port::reserve();
    let address = zookeeper.addresses()[0];
    assert_works(&format!("zookeeper://app:x@{address}/shop"));
    assert_verdict(&format!("zookeeper://{}", dead.address()), "unreachable");
    assert_verdict(&format!("zookeeper://app:y@{address}/shop"), "not authenticated");
    assert_verdict(&format!("zookeeper://guest:x@{address}/shop"), "not permitted");
    assert_verdict(
        &format!("zookeeper://{address},{}/open", other.addresses()[0]),
        "unsafe to use",
    );
    // A folder that was made without a user protects nothing.
    let open = harness(&format!("zookeeper://{address}/open"));
    open.finish(&mut open.lease("check")).expect(0);
    assert_verdict(&format!("zookeeper://app:x@{address}/open"), "unsafe to use");
}

#[tokio::test]
async fn redis() {
    let users = "user app on >x ~* &* +@all\nuser guest on >x ~* +@all -@scripting";
    let redis = Redis::builder(Topology::Standalone).line(users).start().await;
    let dead = Port::reserve();
    let url = |login: &str| format!("redis://{login}@{}?restart-wait=off", redis.addresses()[0]);
    assert_works(&url("app:x"));
    assert_verdict(&format!("redis://{}", dead.address()), "unreachable");
    assert_verdict(&url("app:y"), "not authenticated");
    assert_verdict(&url("guest:x"), "not permitted");

    redis.restart().await;
    let waiting =
        harness(&format!("redis://{}?restart-wait=10s&heartbeat-timeout=5s", redis.addresses()[0]));
    waiting.finish(&mut waiting.lease("check")).expect(69).saying("not ready");
    waiting.finish(&mut waiting.job("-n", "true")).expect(0).saying("restart-wait");

    redis.cli(0, &["config", "set", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lfu"]).await;
    assert_verdict(&url("app:x"), "unsafe to use");
}

#[tokio::test]
async fn postgres() {
    let postgres = Postgres::start().await;
    let dead = Port::reserve();
    let url = Postgres::url(postgres.host.address(0), "postgres");
    assert_works(&url);
    eviction_stops_the_holder_before_the_rival_starts(&harness(&format!("{url}?schema=other")));
    assert_verdict(&Postgres::url(dead.address(), "postgres"), "unreachable");
    assert_verdict(&url.replace(Postgres::PASSWORD, "x"), "not authenticated");
    postgres.sql("postgres", "CREATE ROLE guest LOGIN PASSWORD 'hunter2'").await.unwrap();
    assert_verdict(&url.replace("test:", "guest:"), "not permitted");

    postgres.add_standby().await;
    let replica = harness(&Postgres::url(postgres.host.address(1), "postgres"));
    replica.finish(&mut replica.lease("check")).expect(78).saying("read-only");
    let is_followed =
        async || postgres.sql("postgres", "TABLE pg_stat_replication").await != Ok(String::new());
    lease_testkit::eventually("the standby connects", is_followed).await;
    assert_verdict(&url, "unsafe to use");
}

#[tokio::test]
async fn kubernetes() {
    let flags = [
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ];
    let cluster = Arc::new(Kubernetes::start(1, &flags).await);
    let tenant = Tenant::new(Arc::clone(&cluster), ROLE).await;
    let dead = Port::reserve();
    let url = |namespace: &str, server| {
        format!("kubernetes://{namespace}?kubeconfig={}", tenant.kubeconfig(server))
    };
    let own = url("", cluster.addresses()[0]);
    let server = cluster.addresses()[0];
    assert_works(&own);
    assert_verdict(&url("", dead.address()), "unreachable");
    assert_verdict(&url("kube-system", server), "not permitted");

    // Found as kubectl finds it, and then as in a pod, whose files go in a mount namespace.
    let bare = harness("kubernetes:");
    bare.finish(bare.lease("check").env("KUBECONFIG", tenant.kubeconfig(server))).expect(0);
    let pod = r#"mount -t tmpfs none /var/run && dir=/var/run/secrets/kubernetes.io/serviceaccount && mkdir -p $dir &&
        cp "$1" $dir/token && cp "$2" $dir/ca.crt && printf %s "$3" > $dir/namespace && exec "$4" check"#;
    let mut in_pod = bare.program("unshare");
    in_pod.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        pod,
        "sh",
        &tenant.token_file(),
        &cluster.host.path("ca.pem"),
        &tenant.namespace,
        LEASE,
    ]);
    in_pod
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", server.port().to_string());
    assert!(bare.finish(&mut in_pod).expect(0).out.contains(&tenant.namespace));

    tenant
        .create(
            r#"{apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicy, metadata: {name: short}, spec: {
                reinvocationPolicy: Never,
                matchConstraints: {resourceRules: [{apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [leases]}]},
                mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{spec: Object.spec{leaseDurationSeconds: 1}}"}}]}}"#,
        )
        .await;
    tenant.create("{apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicyBinding, metadata: {name: short}, spec: {policyName: short}}").await;
    let mutated = harness(&own);
    until("the policy is in force", || {
        mutated.finish(&mut mutated.lease("check")).err.contains("lease: unsafe to use: ")
    });

    std::fs::write(tenant.token_file(), "wrong").unwrap();
    assert_verdict(&own, "not authenticated");
}

#[track_caller]
fn assert_dead_endpoint_is_reported(url: &str, live: SocketAddr, dead: SocketAddr) {
    let harness = harness(url);
    let ended =
        harness.finish(&mut harness.lease("check")).expect(69).saying("work through the rest");
    let has_line = |start: &str, address: SocketAddr| {
        ended.out.lines().any(|line| line.starts_with(start) && line.contains(&address.to_string()))
    };
    assert!(has_line("up:", live) && has_line("down:", dead), "{}", ended.out);
    assert!(!ended.out.contains("ok:"), "{}", ended.out);
}

#[tokio::test]
async fn check_reports_each_endpoint() {
    let port = Port::reserve();
    let dead = port.address();
    let etcd = Etcd::start().await;
    let live = etcd.addresses()[0];
    assert_dead_endpoint_is_reported(&format!("etcd://{live},{dead}"), live, dead);
    let endpoints = format!("--endpoints={live},{dead}");
    let oracle =
        etcd.host.run(&["etcdctl", &endpoints, "--command-timeout=1s", "endpoint", "health"]).await;
    assert!(oracle.is_err(), "etcdctl takes a dead endpoint for healthy");

    let zookeeper = ZooKeeper::start(1).await;
    let live = zookeeper.addresses()[0];
    assert_dead_endpoint_is_reported(&format!("zookeeper://{dead},{live}"), live, dead);

    let redis = Redis::builder(Topology::Sentinel).start().await;
    let [.., first, second, third] = redis.addresses()[..] else { unreachable!() };
    let url = format!("redis+sentinel://{first},{second},{third}/mymaster?restart-wait=off");
    let all_up = harness(&url);
    assert_eq!(all_up.finish(&mut all_up.lease("check")).expect(0).out.matches("up:").count(), 3);
    redis.host.kill(4);
    assert_dead_endpoint_is_reported(&url, first, third);
}
