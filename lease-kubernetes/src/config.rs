use std::fmt;
use std::time::Duration;

use lease_core::Result;
use lease_core::backend::{Backend, Block, CompareAndSwap, LeaseFactory};

use crate::connection::{Cluster, Credentials};
use crate::kubeconfig::Loader;
use crate::names::is_label;
use crate::store::KubernetesStore;

/// Only one heartbeat a second counts (see the store's `is_visible`), and some must be able to fail.
const LEAST_TIMEOUT: Duration = Duration::from_secs(3);
const KEYS: [&str; 3] = ["namespace", "kubeconfig", "context"];

/// The `kubernetes` lease class.
#[derive(Clone, Default)]
pub struct KubernetesFactory {
    client: Option<kube::Client>,
    loader: Loader,
}

impl KubernetesFactory {
    /// Finds credentials as `kubectl` does, or in the pod.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses a client that the application already has, so that a block's only key is `namespace`.
    pub fn with_client(client: kube::Client) -> Self {
        Self { client: Some(client), ..Self::default() }
    }
}

impl LeaseFactory for KubernetesFactory {
    fn open(&self, block: &Block) -> Result<Backend> {
        if block
            .timeouts()?
            .heartbeat_timeout()
            .finite()
            .is_some_and(|timeout| timeout < LEAST_TIMEOUT)
        {
            return Err(block.error("`heartbeat-timeout` must be at least 3s on Kubernetes"));
        }
        let namespace = block.text("namespace")?;
        if namespace
            .as_deref()
            .is_some_and(|namespace| namespace.len() > 63 || !is_label(namespace))
        {
            return Err(
                block.error("`namespace` must be up to 63 lowercase letters, digits and hyphens")
            );
        }
        let credentials = match &self.client {
            Some(client) => Credentials::Borrowed(client.clone()),
            None => Credentials::Found {
                loader: self.loader.clone(),
                kubeconfig: block.path("kubeconfig")?,
                context: block.text("context")?,
            },
        };
        Ok(Backend::store(CompareAndSwap::new(KubernetesStore::new(Cluster::new(
            credentials,
            namespace,
            block.timeouts()?,
        )))))
    }

    fn keys(&self) -> &[&str] {
        if self.client.is_some() { &KEYS[..1] } else { &KEYS }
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
