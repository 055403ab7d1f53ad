//! An admission policy that changes Leases as they are written.

use std::sync::Arc;

use lease_core::Error;
use lease_testkit::servers::Kubernetes;
use lease_testkit::{eventually, soon};

use crate::{OnKubernetes, ROLE};

const FLAGS: [&str; 2] = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
];

const SHORTEN_UPDATES: &str = r#"
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: short}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [leases]}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration: {expression: "Object{spec: Object.spec{leaseDurationSeconds: 1}}"}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: short}
spec: {policyName: short}
"#;

#[tokio::test]
async fn changed_heartbeat_ends_the_grant_and_frees_nothing() {
    let kubernetes = OnKubernetes::new(Arc::new(Kubernetes::start(1, &FLAGS).await), ROLE).await;
    let scene = kubernetes.scene();
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let guard = soon("a free lease is held", a.lease.hold()).await.unwrap();
    kubernetes.0.create(SHORTEN_UPDATES).await;
    soon("the holder stops", guard.lost()).await;

    // Its work may still be stopping, so neither the holder nor the short duration may free it.
    assert_eq!(kubernetes.field("job", ".spec.holderIdentity").await, "a");
    scene.throughout(scene.ttl / 2, "the lease stays taken", async || b.is_refused().await).await;

    // A claim that is changed is undone.
    let other = b.get("other", "b");
    eventually("a changed claim is refused", async || {
        let result = other.acquire().await;
        other.release().await.unwrap();
        matches!(result, Err(Error::Unsafe(_)))
    })
    .await;
    assert_eq!(kubernetes.field("other", ".spec.holderIdentity").await, "");
}
