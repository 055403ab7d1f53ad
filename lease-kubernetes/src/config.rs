//! The keys of a `kubernetes` block.

use std::fmt;
use std::time::Duration;

use lease_core::Result;
use lease_core::backend::{Backend, Block, CompareAndSwap, LeaseFactory};

use crate::dial::{Cluster, Credentials};
use crate::kubeconfig::Loader;
use crate::names::is_label;
use crate::store::KubernetesStore;

/// Only one heartbeat a second counts (see the store's `is_visible`), and some must be able to fail.
const MIN_TTL: Duration = Duration::from_secs(3);
const KEYS: [&str; 4] = ["namespace", "shared-heartbeat", "kubeconfig", "context"];

/// Opens the stores of the `kubernetes` lease class.
#[derive(Clone, Default)]
pub struct KubernetesFactory {
    client: Option<kube::Client>,
    loader: Loader,
}

impl KubernetesFactory {
    /// Returns a factory that finds credentials as `kubectl` does, or in the pod.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns a factory that uses the application's client. A block then names no kubeconfig.
    pub fn with_client(client: kube::Client) -> Self {
        Self { client: Some(client), ..Self::default() }
    }
}

impl LeaseFactory for KubernetesFactory {
    fn open(&self, block: &Block) -> Result<Backend> {
        let timeouts = block.timeouts()?;
        if timeouts.heartbeat_timeout().finite().is_some_and(|ttl| ttl < MIN_TTL) {
            return Err(block.error("`heartbeat-timeout` must be at least 3s on Kubernetes"));
        }
        let namespace = block.text("namespace")?;
        let is_valid = |namespace: &str| namespace.len() <= 63 && is_label(namespace);
        if !namespace.as_deref().is_none_or(is_valid) {
            let problem = "`namespace` must be up to 63 lowercase letters, digits and hyphens";
            return Err(block.error(problem));
        }
        let credentials = match &self.client {
            Some(client) => Credentials::Borrowed(client.clone()),
            None => Credentials::Found {
                loader: self.loader.clone(),
                kubeconfig: block.path("kubeconfig")?,
                context: block.text("context")?,
            },
        };
        let cluster = Cluster::new(credentials, namespace, timeouts);
        Ok(Backend::store(CompareAndSwap::for_block(KubernetesStore::new(cluster), block)?))
    }

    fn keys(&self) -> &[&str] {
        if self.client.is_some() { &KEYS[..2] } else { &KEYS }
    }

    fn locate(&self, _: &str, location: &str) -> Result<Vec<(&'static str, String)>> {
        Ok(vec![("namespace", location.trim_end_matches('/').to_owned())])
    }
}

impl fmt::Debug for KubernetesFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KubernetesFactory").finish_non_exhaustive()
    }
}
