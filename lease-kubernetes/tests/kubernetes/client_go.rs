//! One Lease, shared with a real kube-scheduler.

use std::time::Duration;

use lease_testkit::{Node, eventually, soon};
use tokio::time::{Instant, timeout};

use crate::OnKubernetes;

const TTL: Duration = Duration::from_secs(8);

struct Scheduler {
    kubernetes: OnKubernetes,
    server: usize,
}

impl Scheduler {
    async fn start(kubernetes: &OnKubernetes) -> Self {
        let tenant = &kubernetes.0;
        let command = format!(
            "kube-scheduler --kubeconfig={} --secure-port=0 --leader-elect-resource-name=job \
             --leader-elect-resource-namespace={} --leader-elect-lease-duration=8s \
             --leader-elect-renew-deadline=6s --leader-elect-retry-period=500ms",
            tenant.cluster.admin_kubeconfig(),
            tenant.namespace
        );
        let scheduler = Self {
            kubernetes: kubernetes.clone(),
            server: tenant.cluster.host.start(command.split_whitespace()),
        };
        eventually("the scheduler contends", async || {
            scheduler.has_logged("to acquire leader lease")
        })
        .await;
        scheduler
    }

    fn has_logged(&self, text: &str) -> bool {
        self.kubernetes.0.cluster.host.log(self.server).to_lowercase().contains(text)
    }

    fn leads(&self) -> bool {
        self.has_logged("successfully acquired lease")
    }
}

/// Starts a cluster of its own, since a scheduler that ends would look like a server that failed.
async fn start_cluster() -> (OnKubernetes, Node) {
    let cluster = std::sync::Arc::new(lease_testkit::servers::Kubernetes::start(1, &[]).await);
    let kubernetes = OnKubernetes::new(cluster, crate::ROLE).await;
    let node = kubernetes
        .scene()
        .node_with("ours", &[("heartbeat-timeout", "8s"), ("heartbeat-interval", "200ms")])
        .await;
    (kubernetes, node)
}

#[tokio::test]
async fn each_waits_for_the_live_other_and_follows_its_release() {
    let (kubernetes, ours) = start_cluster().await;
    let guard = soon("a free lease is held", ours.lease.hold()).await.unwrap();
    let first_token = guard.token().unwrap();
    let scheduler = Scheduler::start(&kubernetes).await;
    kubernetes
        .scene()
        .throughout(TTL * 3 / 2, "we hold", async || guard.check_lease() && !scheduler.leads())
        .await;

    assert!(guard.release().await.unwrap());
    eventually("the scheduler leads", async || scheduler.leads()).await;
    let holder = ours.lease.holder().await.unwrap().unwrap();
    assert_eq!((holder.timeout.finite(), holder.owner.as_str() == "ours"), (Some(TTL), false));
    let mut wait = Box::pin(ours.lease.hold());
    assert!(timeout(TTL * 3 / 2, &mut wait).await.is_err(), "we took it from the live scheduler");

    kubernetes.0.cluster.host.signal(scheduler.server, "TERM");
    let guard =
        timeout(TTL * 3 / 4, wait).await.expect("we follow its release, not its expiry").unwrap();
    assert!(guard.token().unwrap() > first_token);
    assert_eq!(kubernetes.field("job", ".spec.leaseTransitions").await, "2");
}

#[tokio::test]
async fn each_takes_over_after_the_others_crash() {
    let (kubernetes, ours) = start_cluster().await;
    ours.acquire().await;
    let scheduler = Scheduler::start(&kubernetes).await;
    ours.link.cut();
    // Our annotation stays on the object, and must not be taken for a grant.
    eventually("the scheduler leads", async || {
        let leads = scheduler.leads();
        assert!(!(leads && ours.lease.check_lease()), "both hold");
        leads
    })
    .await;
    ours.link.mend();
    eventually("we are refused", async || {
        ours.lease.acquire().await.is_ok_and(|acquired| !acquired)
    })
    .await;

    let last_seen = Instant::now();
    kubernetes.0.cluster.host.kill(scheduler.server);
    let _guard = soon("we take over", ours.lease.hold()).await.unwrap();
    assert!(last_seen.elapsed() >= TTL * 3 / 4, "we took over before its renew deadline");
}

#[tokio::test]
async fn only_a_heartbeat_in_a_new_second_moves_the_deadline() {
    let keys = [("heartbeat-timeout", "100s"), ("heartbeat-interval", "50ms")];
    let ours = OnKubernetes::shared().await.scene().node_with("ours", &keys).await;
    let guard = soon("a free lease is held", ours.lease.hold()).await.unwrap();
    let start = Instant::now();
    let mut deadlines = std::collections::BTreeSet::new();
    while deadlines.len() < 4 {
        soon("a heartbeat is confirmed", guard.renewed()).await;
        deadlines.insert(guard.deadline().unwrap());
    }
    assert!(
        start.elapsed() > Duration::from_secs(1),
        "three heartbeats within a second all counted"
    );
}

#[tokio::test]
async fn evicted_scheduler_stops_leading_before_we_hold() {
    let (kubernetes, ours) = start_cluster().await;
    let scheduler = Scheduler::start(&kubernetes).await;
    eventually("the scheduler leads", async || scheduler.leads()).await;
    let holder = ours.lease.holder().await.unwrap().unwrap();
    assert!(ours.inspector().evict(&holder).await.unwrap());
    let _guard = soon("we take over", ours.lease.hold()).await.unwrap();
    assert!(scheduler.has_logged("failed to renew lease"), "the scheduler still leads");
}

/// The objects are as client-go leaves them after a crash and after a release.
#[tokio::test]
async fn lease_that_another_program_has_written_gets_frequent_heartbeats() {
    let kubernetes = OnKubernetes::shared().await;
    let rare = [("heartbeat-timeout", "600s"), ("heartbeat-interval", "290s")];
    let first = kubernetes.scene().node_with("first", &rare).await;
    let second = kubernetes.scene().node_with("second", &rare).await;
    for (name, identity) in [("crashed", "scheduler"), ("released", "")] {
        assert!(first.get(name, "first").hold().await.unwrap().release().await.unwrap());
        let time = "2020-01-01T00:00:00.123456Z";
        let patch = format!(
            r#"{{"spec":{{"holderIdentity":"{identity}","acquireTime":"{time}","renewTime":"{time}"}}}}"#
        );
        kubernetes.0.kubectl(&["patch", "lease", name, "--type=merge", "--patch", &patch]).await;
        // The second never sees what the other program wrote.
        for node in [&first, &second] {
            let guard = soon("it is held", node.get(name, "ours").hold()).await.unwrap();
            for _ in 0..2 {
                soon("a heartbeat comes long before the interval", guard.renewed()).await;
            }
            guard.release().await.unwrap();
        }
    }
    assert!(first.lease.hold().await.unwrap().release().await.unwrap());
    let guard = second.lease.hold().await.unwrap();
    assert!(timeout(Duration::from_secs(3), guard.renewed()).await.is_err(), "it is ours alone");
}
