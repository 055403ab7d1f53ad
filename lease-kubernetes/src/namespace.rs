//! Whether the namespace exists. A read in a missing one only says that there is no such Lease.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use kube::api::PostParams;
use lease_core::backend::RecordStore;
use lease_core::{Error, Result};

use crate::store::KubernetesStore;

impl KubernetesStore {
    pub(crate) async fn verify_namespace(&self) -> Result<()> {
        let verify = || self.connection.call(|api| async move { Ok(is_missing(&api).await) });
        let check = async || match verify().await? {
            true => Err(Error::Config(format!("{} does not exist", self.describe()).into())),
            false => Ok(()),
        };
        self.has_namespace.get_or_try_init(check).await.copied()
    }
}

/// Whoever may take leases may try a create without effect. Others may be allowed to read the
/// namespace. With neither right there is no telling.
async fn is_missing(leases: &Api<Lease>) -> bool {
    let mut trial = Lease::default();
    trial.metadata.name = Some("leasehold-check".to_owned());
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    match leases.create(&dry_run, &trial).await {
        Err(kube::Error::Api(status)) if status.is_forbidden() => {
            let namespaces = Api::<Namespace>::all(leases.clone().into_client());
            matches!(namespaces.get_opt(leases.namespace().unwrap_or_default()).await, Ok(None))
        }
        Err(kube::Error::Api(status)) => status.is_not_found(),
        _ => false,
    }
}
