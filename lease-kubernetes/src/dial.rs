//! Connecting to the cluster. Each new connection reads the kubeconfig again.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::config::AuthInfo;
use kube::{Api, Client};
use lease_core::backend::Dial;
use lease_core::{Error, Result, TimeoutSettings, async_trait};
use parking_lot::Mutex;

use crate::kubeconfig::{Loaded, Loader};
use crate::plugin::{Plugin, PluginCommand};
use crate::retry_after::RetryAfter;
use crate::transport::{Transport, Upstream};

pub(crate) enum Credentials {
    Found { loader: Loader, kubeconfig: Option<PathBuf>, context: Option<String> },
    Borrowed(Client),
}

pub(crate) struct Cluster {
    credentials: Credentials,
    namespace: Option<String>,
    operation_timeout: Duration,
    /// The name of the context, server and namespace first used. `kubectl config use-context` must
    /// not move a running process's leases to another store.
    first: OnceLock<Target>,
    /// The plugin that the last connection used, with its credential.
    plugin: Mutex<Option<Arc<Plugin>>>,
    retry_after: Arc<RetryAfter>,
}

struct Target {
    context: Option<String>,
    server: String,
    namespace: String,
}

impl Cluster {
    pub(crate) fn new(
        credentials: Credentials,
        namespace: Option<String>,
        timeouts: TimeoutSettings,
    ) -> Self {
        Self {
            credentials,
            namespace,
            operation_timeout: timeouts.operation_timeout(),
            first: OnceLock::new(),
            plugin: Mutex::default(),
            retry_after: Arc::new(RetryAfter::new(timeouts.heartbeat_timeout())),
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self.first.get() {
            Some(Target { server, namespace, .. }) => {
                format!("Kubernetes at {server} (namespace {namespace})")
            }
            None => "Kubernetes".to_owned(),
        }
    }

    async fn load(
        &self,
        loader: Loader,
        file: Option<PathBuf>,
        context: Option<String>,
    ) -> Result<Loaded> {
        let pinned = self.first.get().and_then(|first| first.context.clone());
        let context = pinned.or(context);
        // A pipe blocks until its command has written to it.
        let load = move || loader.load(file.as_deref(), context.as_deref());
        let loaded = tokio::task::spawn_blocking(load).await;
        loaded.map_err(|error| Error::transport(&self.describe(), error))?
    }

    /// Takes the credential plugin out of `login`, so that kube never runs it.
    fn take_plugin(&self, login: &mut AuthInfo) -> Option<Arc<Plugin>> {
        let exec = login.exec.take()?;
        // As for kubectl, any other credential comes first.
        let has_other = login.token.is_some()
            || login.token_file.is_some()
            || login.username.is_some()
            || login.client_certificate_data.is_some()
            || login.auth_provider.is_some();
        if has_other {
            return None;
        }
        let command = PluginCommand::new(exec);
        let mut plugin = self.plugin.lock();
        plugin.take_if(|plugin| *plugin.command() != command);
        Some(Arc::clone(plugin.get_or_insert_with(|| Arc::new(Plugin::new(command)))))
    }
}

#[async_trait]
impl Dial for Cluster {
    type Client = Api<Lease>;

    async fn dial(&self, _: usize) -> Result<Api<Lease>> {
        let Loaded { mut config, context } = match &self.credentials {
            Credentials::Found { loader, kubeconfig, context } => {
                self.load(loader.clone(), kubeconfig.clone(), context.clone()).await?
            }
            Credentials::Borrowed(client) => {
                let namespace = self.namespace.as_deref().unwrap_or(client.default_namespace());
                return Ok(Api::namespaced(client.clone(), namespace));
            }
        };
        let url = &config.cluster_url;
        let server =
            format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443));
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let first =
            self.first.get_or_init(|| Target { context, server: server.clone(), namespace });
        if first.server != server {
            return Err(Error::Config(
                format!("the kubeconfig now names {server}, not {}", first.server).into(),
            ));
        }
        let plugin = self.take_plugin(&mut config.auth_info);
        let upstream = Upstream::new(config, plugin).await?;
        let transport =
            Transport::new(upstream, Arc::clone(&self.retry_after), self.operation_timeout);
        Ok(Api::default_namespaced(transport.into_client(&first.namespace)))
    }
}
