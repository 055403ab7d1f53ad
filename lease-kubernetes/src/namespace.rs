//! Whether the namespace exists. A read in a missing one only says that there is no such Lease.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use kube::api::PostParams;
use kube::core::Status;
use lease_core::{Error, Result};

use crate::requests::Requests;

/// Fails if the namespace does not exist.
pub(crate) async fn verify(requests: &Requests) -> Result<()> {
    let convert = |error| requests.auth_grace.convert(&requests.describe(), "create", error);
    let check =
        requests.failover.call(|api| async move { is_missing(&api).await.map_err(convert) });
    match check.await? {
        true => Err(Error::Config(format!("{} does not exist", requests.describe()).into())),
        false => Ok(()),
    }
}

/// Says whether the namespace is missing. Whoever may take leases may try a create without effect.
/// Others may be allowed to read the namespace. With neither right there is no telling.
async fn is_missing(leases: &Api<Lease>) -> kube::Result<bool> {
    let mut trial = Lease::default();
    trial.metadata.name = Some("leasehold-check".to_owned());
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let refusal = match leases.create(&dry_run, &trial).await {
        Ok(_) => return Ok(false),
        Err(error) => answer(error)?,
    };
    if !refusal.is_forbidden() {
        return Ok(refusal.is_not_found());
    }
    let namespaces = Api::<Namespace>::all(leases.clone().into_client());
    match namespaces.get(leases.namespace().unwrap_or_default()).await {
        Ok(_) => Ok(false),
        Err(error) => Ok(answer(error)?.is_not_found()),
    }
}

/// Returns the status of a refusal. A server that is busy or out of reach has given no answer.
fn answer(error: kube::Error) -> kube::Result<Box<Status>> {
    match error {
        kube::Error::Api(status) if status.code < 500 && status.code != 429 => Ok(status),
        other => Err(other),
    }
}
