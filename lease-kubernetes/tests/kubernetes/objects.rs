//! What is in the API server, and how much is asked of it.

use std::time::Duration;

use futures_util::future::join_all;
use lease_core::{Error, HeartbeatTimeout};
use lease_testkit::{assert_data_loss_is_waited_out, assert_newer_format_is_held, soon};

use crate::OnKubernetes;

#[tokio::test]
async fn object_is_a_native_lease_and_keeps_other_peoples_metadata() {
    let kubernetes = OnKubernetes::shared().await;
    let a = kubernetes
        .scene()
        .node_with("a", &[("heartbeat-timeout", "100.2s"), ("heartbeat-interval", "200ms")])
        .await;
    let guard = a.lease.hold().await.unwrap();
    kubernetes.0.kubectl(&["label", "lease", "job", "team=shop"]).await;
    for _ in 0..2 {
        soon("a heartbeat is confirmed", guard.renewed()).await;
    }
    assert_eq!(
        kubernetes
            .field("job", ".spec['holderIdentity','leaseDurationSeconds','leaseTransitions']")
            .await,
        "a 101 0"
    );
    assert_eq!(a.lease.holder().await.unwrap().unwrap().token, guard.token().unwrap());
    assert!(guard.release().await.unwrap());
    assert_eq!(kubernetes.field("job", ".spec.holderIdentity").await, "");
    assert_eq!(kubernetes.field("job", ".metadata.labels.team").await, "shop");
}

#[tokio::test]
async fn held_object_without_a_duration_stays_held_until_evicted() {
    let kubernetes = OnKubernetes::shared().await;
    let spec = "{holderIdentity: pekko, renewTime: '2020-01-01T00:00:00.000000Z'}";
    kubernetes.0.create(&format!("{{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {{name: job}}, spec: {spec}}}")).await;
    let scene = kubernetes.scene();
    let a = scene.node("a").await;
    scene.throughout(scene.ttl * 5 / 4, "it is refused", async || a.is_refused().await).await;
    let holder = a.lease.holder().await.unwrap().unwrap();
    assert_eq!((holder.owner.as_str(), holder.timeout), ("pekko", HeartbeatTimeout::Infinite));
    assert!(a.inspector().force_evict(&holder).await.unwrap());
    a.acquire().await;
}

#[tokio::test]
async fn many_waiters_share_a_watch_and_a_few_sockets() {
    let kubernetes = OnKubernetes::shared().await;
    let scene = kubernetes.scene();
    let slow = [
        ("heartbeat-timeout", "600s"),
        ("heartbeat-interval", "290s"),
        ("lease-operation-timeout", "60s"),
    ];
    let a = scene.node_with("a", &slow).await;
    let b = scene.node_with("b", &slow).await;
    let names: Vec<_> = (0..300).map(|index| format!("Shard/{index}")).collect();
    let held =
        join_all(names.iter().map(async |name| a.get(name, "a").hold().await.unwrap())).await;
    assert_eq!(b.inspector().list("Shard/").await.unwrap().len(), 300);

    let mut waits =
        Box::pin(join_all(names.iter().map(async |name| b.get(name, "b").hold().await.unwrap())));
    assert!(tokio::time::timeout(Duration::from_secs(3), &mut waits).await.is_err());
    drop(held);
    // Their polls are minutes apart.
    let _held = tokio::time::timeout(Duration::from_secs(100), waits)
        .await
        .expect("the watch wakes every waiter");
    assert!(
        a.link.connections() <= 50 && b.link.connections() <= 50,
        "{} sockets",
        b.link.connections()
    );
}

#[tokio::test]
async fn sample_deployment_is_accepted() {
    let kubernetes = OnKubernetes::shared().await;
    let file = kubernetes
        .0
        .cluster
        .host
        .write("deployment.yaml", include_str!("../../deploy/deployment.yaml"));
    assert!(
        kubernetes
            .0
            .kubectl(&["create", "--validate=strict", "--filename", &file])
            .await
            .contains("created")
    );
}

#[tokio::test]
async fn field_tracking_is_switched_off_unless_someone_else_has_a_field() {
    let kubernetes = OnKubernetes::shared().await;
    kubernetes.0.create("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: theirs, labels: {a: b}}}").await;
    let a = kubernetes.scene().node("a").await;
    for (name, is_tracked) in [("ours", false), ("theirs", true)] {
        assert!(a.get(name, "a").hold().await.unwrap().release().await.unwrap());
        let object = kubernetes
            .0
            .kubectl(&["get", "lease", name, "--output=json", "--show-managed-fields"])
            .await;
        assert_eq!(object.contains("managedFields"), is_tracked, "{object}");
    }
}

#[tokio::test]
async fn record_of_a_newer_format_is_held() {
    let kubernetes = OnKubernetes::shared().await;
    let upgrade = ["annotate", "--overwrite", "lease", "job", r#"leasehold/grant={"format":2}"#];
    let upgrade = async || {
        kubernetes.0.kubectl(&upgrade).await;
    };
    assert_newer_format_is_held(&kubernetes.scene(), upgrade).await;
}

#[tokio::test]
async fn heartbeat_keeps_unknown_fields() {
    let kubernetes = OnKubernetes::shared().await;
    let a = kubernetes.scene().lasting_node("a").await;
    let guard = a.lease.hold().await.unwrap();
    let stored = async || kubernetes.field("job", ".metadata.annotations.leasehold/grant").await;
    let later = format!("leasehold/grant={}", stored().await.replace('}', r#","later":7}"#));
    kubernetes.0.kubectl(&["annotate", "--overwrite", "lease", "job", &later]).await;
    for _ in 0..3 {
        soon("a heartbeat is confirmed", guard.renewed()).await;
    }
    assert!(stored().await.contains(r#""later":7"#));
}

#[tokio::test]
async fn loss_of_the_objects_is_waited_out() {
    let kubernetes = OnKubernetes::shared().await;
    let delete = async || {
        kubernetes.0.kubectl(&["delete", "lease", "--all"]).await;
    };
    assert_data_loss_is_waited_out(&kubernetes.scene(), delete).await;
}

#[tokio::test]
async fn look_up_in_a_missing_namespace_is_an_error() {
    let kubernetes = OnKubernetes::shared().await;
    let admin = kubernetes.0.cluster.admin_kubeconfig();
    let keys = [("kubeconfig", &*admin), ("namespace", "mistyped")];
    let inspector = kubernetes.scene().node_with("a", &keys).await.inspector();
    for error in [inspector.holder("job").await.unwrap_err(), inspector.list("").await.unwrap_err()]
    {
        assert!(matches!(error, Error::Config(_)), "{error}");
        assert!(error.to_string().contains("does not exist"), "{error}");
    }
}

#[tokio::test]
async fn damaged_record_fails_no_listing() {
    lease_testkit::assert_damage_spares_listings(&OnKubernetes::shared().await.scene()).await;
}
