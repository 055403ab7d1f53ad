//! Nothing of ours piles up, and other programs' Leases stay.

use lease_testkit::{assert_sweep_removes_the_unused, assert_unused_records_go_by_themselves};

use crate::OnKubernetes;

async fn objects(kubernetes: &OnKubernetes) -> Vec<String> {
    let names =
        kubernetes.0.kubectl(&["get", "leases", "-o=jsonpath={.items[*].metadata.name}"]).await;
    names.split_whitespace().map(String::from).collect()
}

#[tokio::test]
async fn sweep_removes_unused_objects() {
    let kubernetes = OnKubernetes::shared().await;
    assert_sweep_removes_the_unused(&kubernetes.scene(), async || objects(&kubernetes).await.len())
        .await;
}

#[tokio::test]
async fn unused_objects_go_by_themselves() {
    let kubernetes = OnKubernetes::shared().await;
    let scene = kubernetes.scene();
    let count = async || {
        tokio::time::sleep(scene.ttl / 10).await;
        objects(&kubernetes).await.len()
    };
    assert_unused_records_go_by_themselves(&scene, count).await;
}

#[tokio::test]
async fn object_that_another_program_made_stays_even_if_we_have_held_it() {
    let kubernetes = OnKubernetes::shared().await;
    for name in ["job", "untouched"] {
        let object = format!(
            "{{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {{name: {name}}}}}"
        );
        kubernetes.0.create(&object).await;
    }
    let a = kubernetes.scene().lasting_node("a").await;
    a.lease.run(async |_| ()).await.unwrap();
    a.get("ours", "a").run(async |_| ()).await.unwrap();
    assert_eq!(a.inspector().sweep_fully("").await.unwrap(), 1);
    assert_eq!(objects(&kubernetes).await, ["job", "untouched"]);
}
