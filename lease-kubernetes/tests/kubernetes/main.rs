//! The conformance suite against a real kube-apiserver, as a service account that has only the
//! shipped Role; and what is particular to Kubernetes.

#![allow(clippy::unwrap_used)]

mod admission;
mod client_go;
mod credentials;
mod objects;
mod queues;
mod sessions;
mod sweeping;

use std::sync::Arc;
use std::time::Duration;

use lease_core::async_trait;
use lease_kubernetes::KubernetesFactory;
use lease_testkit::servers::{Kubernetes, Tenant};
use lease_testkit::{Access, Fixture, Link, Scene, conformance};

const ROLE: &str = include_str!("../../deploy/rbac.yaml");

#[derive(Clone)]
struct OnKubernetes(Arc<Tenant>);

impl OnKubernetes {
    async fn new(cluster: Arc<Kubernetes>, role: &str) -> Self {
        Self(Arc::new(Tenant::new(cluster, role).await))
    }

    async fn shared() -> Self {
        Self::new(Kubernetes::shared().await, ROLE).await
    }

    fn scene(&self) -> Scene {
        Scene::new(Arc::new(self.clone()))
    }

    /// Returns a field of a Lease, by its JSON path.
    async fn field(&self, lease: &str, path: &str) -> String {
        self.0
            .kubectl(&[
                "get",
                "lease",
                lease,
                "--ignore-not-found",
                &format!("-o=jsonpath={{{path}}}"),
            ])
            .await
    }
}

#[async_trait]
impl Fixture for OnKubernetes {
    async fn access(&self, link: &Link) -> Access {
        let server = link.proxy(self.0.cluster.addresses()[0]).await;
        Access::new(KubernetesFactory::new()).with("kubeconfig", self.0.kubeconfig(server))
    }

    /// Returns a TTL above the least, where only one heartbeat a second counts and leaves little
    /// slack.
    fn timeout(&self) -> Duration {
        Duration::from_secs(5)
    }

    async fn restart(&self) {
        self.0.cluster.restart().await;
    }

    async fn wipe(&self) {
        self.0.cluster.wipe().await;
        self.0.establish().await;
    }

    async fn delete_record(&self, name: &str) {
        self.0.kubectl(&["delete", "lease", name, "--wait=false"]).await;
    }

    async fn damage_record(&self, name: &str) {
        self.0.kubectl(&["annotate", "--overwrite", "lease", name, "leasehold/grant={"]).await;
    }

    async fn damage_last_tick(&self, _all_jobs: &str) {
        let ticks = "--selector=leasehold/label=tick";
        self.0.kubectl(&["annotate", "--overwrite", "lease", ticks, "leasehold/grant={"]).await;
    }
}

conformance!(
    suite,
    OnKubernetes::shared().await,
    alone: OnKubernetes::new(Arc::new(Kubernetes::start(1, &[]).await), ROLE).await,
    has: [Queue, SideRecords],
);
