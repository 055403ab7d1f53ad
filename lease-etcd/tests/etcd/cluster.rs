//! Several endpoints.

use std::time::Duration;

use lease_core::LossCause;
use lease_testkit::servers::{Etcd, Port};
use lease_testkit::{Link, assert_separate_stores_are_refused, soon};

use crate::scene;

#[tokio::test]
async fn dead_and_silent_endpoints_fail_no_call() {
    let (etcd, scene) = scene(Etcd::start().await);
    let dead = Port::reserve();
    let silent = Link::new();
    silent.black_hole();
    let live = etcd.addresses()[0];
    let endpoints = format!("{},{},{live}", dead.address(), silent.proxy(live).await);
    let a = scene.lasting_node_with("a", &[("endpoints", &endpoints)]).await;
    for _ in 0..30 {
        a.acquire().await;
        assert!(a.lease.release().await.unwrap());
    }
}

#[tokio::test]
async fn acquire_fails_over_when_its_member_has_died() {
    let (etcd, scene) = scene(Etcd::start().await);
    let first = Link::new();
    let live = etcd.addresses()[0];
    let second = Link::new();
    second.cut();
    let endpoints = format!("{},{}", first.proxy(live).await, second.proxy(live).await);
    let a = scene.lasting_node_with("a", &[("endpoints", &endpoints)]).await;
    assert_eq!(a.lease.holder().await.unwrap(), None);
    first.cut();
    second.mend();
    a.acquire().await;
}

/// Each node starts on another member, so one of them is on the leader.
async fn losing_the_leader_loses_no_lease(fault: fn(&Etcd, usize)) {
    let (etcd, scene) = scene(Etcd::builder().members(3).start().await);
    let ttl = Duration::from_secs(15);
    let mut addresses: Vec<_> = etcd.addresses().iter().map(ToString::to_string).collect();
    let mut leases = Vec::new();
    for index in 0..3 {
        let keys = [("heartbeat-timeout", "15s"), ("endpoints", &addresses.join(","))];
        let lease = scene.node_with("a", &keys).await.get(&format!("job-{index}"), "a");
        leases.push(soon("a free lease is held", lease.hold()).await.unwrap());
        addresses.rotate_left(1);
    }
    fault(&etcd, etcd.leader().await.unwrap());
    scene.throughout(ttl, "all are held", async || leases.iter().all(|it| it.check_lease())).await;
    for lease in leases {
        assert!(lease.release().await.unwrap());
    }
}

#[tokio::test]
async fn killed_leader_costs_no_lease() {
    losing_the_leader_loses_no_lease(|etcd, leader| etcd.host.kill(leader)).await;
}

#[tokio::test]
async fn stopped_leader_costs_no_lease() {
    losing_the_leader_loses_no_lease(|etcd, leader| etcd.host.signal(leader, "STOP")).await;
}

#[tokio::test]
async fn lost_quorum_ends_the_grant_and_a_waiter_follows_its_return() {
    let (etcd, scene) = scene(Etcd::builder().members(3).start().await);
    let a = scene.node("a").await;
    let b = scene.node("b").await;
    let guard = soon("a free lease is held", a.lease.hold()).await.unwrap();
    // A wait outlasts an outage only once the store has answered.
    assert!(!b.lease.acquire().await.unwrap());
    let waiter = tokio::spawn(async move { (b.lease.hold().await, b) });
    let leader = etcd.leader().await.unwrap();
    for follower in (0..3).filter(|index| *index != leader) {
        etcd.host.kill(follower);
    }

    assert_eq!(soon("the grant ends", guard.lost()).await, LossCause::Expired);
    assert!(!waiter.is_finished());
    etcd.revive().await;
    soon("the waiter gets the lease", waiter).await.unwrap().0.unwrap().release().await.unwrap();
}

/// On waking, it revokes the etcd leases that it has not seen renewed, whoever has renewed them since.
#[tokio::test]
async fn leader_that_wakes_from_a_long_stall_frees_no_lease() {
    let (etcd, scene) = scene(Etcd::builder().members(3).start().await);
    let a = scene.node_with("a", &[("heartbeat-timeout", "15s")]).await;
    // Enough of them that a heartbeat scans, and that they need two etcd leases.
    let leases: Vec<_> = (0..600).map(|index| a.get(&format!("job-{index}"), "a")).collect();
    for lease in &leases {
        assert!(lease.acquire().await.unwrap());
    }
    let before = a.inspector().list("").await.unwrap();
    let first_session = etcd.ctl(&["lease", "list"]).await.lines().last().unwrap().to_owned();
    let leader = etcd.leader().await.unwrap();
    let all_are_held = async || leases.iter().all(|lease| lease.check_lease());

    etcd.host.signal(leader, "STOP");
    scene.throughout(Duration::from_secs(17), "all are held", all_are_held).await;
    etcd.host.signal(leader, "CONT");
    etcd.revive().await;
    // Whether the old leader does so is a race, so the test does it too. It may be gone already.
    let endpoint = etcd.addresses()[leader].to_string();
    let _ = etcd
        .host
        .run(&["etcdctl", "--endpoints", &endpoint, "lease", "revoke", &first_session])
        .await;

    assert_eq!(a.inspector().list("").await.unwrap(), before, "grants and tokens are the same");
    scene.throughout(Duration::from_secs(3), "all are held", all_are_held).await;
    assert!(leases[0].release().await.unwrap());
}

/// As two default installs do, they advertise the same peer URL, and so have the same cluster id.
#[tokio::test]
async fn separate_clusters_with_one_id_are_refused() {
    let default_install = || {
        let builder = Etcd::builder().flag("--initial-advertise-peer-urls=http://localhost:2380");
        builder.flag("--initial-cluster=m0=http://localhost:2380").start()
    };
    let (etcd, scene) = scene(default_install().await);
    let other = default_install().await;
    let cluster_id = async |etcd: &Etcd| {
        let status = etcd.ctl(&["endpoint", "status", "--write-out=fields"]).await;
        status.lines().find(|line| line.contains("ClusterID")).unwrap().to_owned()
    };
    assert_eq!(cluster_id(&etcd).await, cluster_id(&other).await);
    assert_separate_stores_are_refused(&scene, etcd.addresses()[0], other.addresses()[0]).await;
}

#[tokio::test]
async fn member_that_was_down_at_first_is_proven_after_a_compaction() {
    let (etcd, scene) = scene(Etcd::start().await);
    let live = etcd.addresses()[0];
    let first = Link::new();
    let second = Link::new();
    second.cut();
    let endpoints = format!("{},{}", first.proxy(live).await, second.proxy(live).await);
    let a = scene.lasting_node_with("a", &[("endpoints", &endpoints)]).await;
    assert_eq!(a.lease.holder().await.unwrap(), None);
    for _ in 0..3 {
        etcd.ctl(&["put", "leasehold/probe", "another client's"]).await;
    }
    etcd.ctl(&["compact", "4"]).await;
    first.cut();
    second.mend();
    a.acquire().await;
}

#[tokio::test]
async fn separate_clusters_are_refused_after_a_compaction() {
    let (etcd, scene) = scene(Etcd::start().await);
    let other = Etcd::start().await;
    // As an earlier, refused client leaves them.
    etcd.ctl(&["put", "leasehold/probe", "x"]).await;
    for _ in 0..20 {
        other.ctl(&["put", "leasehold/probe", "x"]).await;
    }
    other.ctl(&["compact", "20"]).await;
    assert_separate_stores_are_refused(&scene, etcd.addresses()[0], other.addresses()[0]).await;
}
