//! Finding the cluster and the credentials. Each new connection reads them again.

use std::io::{ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use k8s_openapi::api::coordination::v1::Lease;
use kube::config::{AuthInfo, ExecInteractiveMode, KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config};
use lease_core::backend::Dial;
use lease_core::{Error, Result, async_trait};
use secrecy::ExposeSecret;

pub(crate) enum Credentials {
    Found { kubeconfig: Option<PathBuf>, context: Option<String> },
    Borrowed(Client),
}

pub(crate) struct Cluster {
    credentials: Credentials,
    namespace: Option<String>,
    /// The name of the context, server and namespace first used. `kubectl config use-context` must
    /// not move a running process's leases to another store.
    first: OnceLock<Target>,
}

struct Target {
    context: Option<String>,
    server: String,
    namespace: String,
}

impl Cluster {
    pub(crate) fn new(credentials: Credentials, namespace: Option<String>) -> Self {
        Self { credentials, namespace, first: OnceLock::new() }
    }

    pub(crate) fn describe(&self) -> String {
        match self.first.get() {
            Some(Target { server, namespace, .. }) => {
                format!("Kubernetes at {server} (namespace {namespace})")
            }
            None => "Kubernetes".to_owned(),
        }
    }

    async fn configure(
        &self,
        file: Option<&Path>,
        context: Option<&String>,
    ) -> Result<(Config, Option<String>)> {
        let read = file.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let is_absent = match &read {
            Err(KubeconfigError::ReadConfig(error, _)) => error.kind() == ErrorKind::NotFound,
            other => matches!(other, Err(KubeconfigError::FindPath)),
        };
        // One that was named and cannot be read may be another cluster's.
        if is_absent
            && std::env::var_os("KUBECONFIG").is_none_or(|named| named.is_empty())
            && file.is_none()
            && context.is_none()
            && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
        {
            let failed = |error| {
                Error::Config(format!("cannot read the pod's service account: {error}").into())
            };
            return Ok((Config::incluster().map_err(failed)?, None));
        }
        let kubeconfig = read.map_err(unusable)?;
        let pinned = self.first.get().and_then(|first| first.context.as_ref());
        let context = pinned.or(context).or(kubeconfig.current_context.as_ref()).cloned();
        let options =
            KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
        Ok((Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(unusable)?, context))
    }
}

/// kubectl trims a token. The library does not, and panics on some that it cannot send. A clean file
/// is left to it, since it then follows the file's rotation.
fn trim_token(login: &mut AuthInfo) -> Result<()> {
    let inline = login.token.as_ref().map(|token| token.expose_secret().to_owned());
    let written = inline.or_else(|| std::fs::read_to_string(login.token_file.as_ref()?).ok());
    let Some(written) = written else { return Ok(()) };
    let token = written.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::Config("the kubeconfig's token is not one line of ASCII".into()));
    } else if token != written {
        login.token = Some(token.into());
    }
    Ok(())
}

fn unusable(error: KubeconfigError) -> Error {
    Error::Config(match error {
        // The parser would quote the file, tokens and all.
        KubeconfigError::Parse(_) => {
            "the kubeconfig is not valid; `kubectl config view` says why".into()
        }
        other => format!("the kubeconfig cannot be used: {other}").into(),
    })
}

#[async_trait]
impl Dial for Cluster {
    type Client = Api<Lease>;

    async fn dial(&self, _: usize) -> Result<Api<Lease>> {
        let (mut config, context) = match &self.credentials {
            Credentials::Found { kubeconfig, context } => {
                self.configure(kubeconfig.as_deref(), context.as_ref()).await?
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
        trim_token(&mut config.auth_info)?;
        // Input that is not a terminal is the program's own. kubectl gives a plugin none either.
        if let Some(exec) = &mut config.auth_info.exec
            && !std::io::stdin().is_terminal()
        {
            exec.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        // The library would repeat a write for up to 15 times, unknown to the engine.
        config.default_retry = false;
        // With two providers linked and none chosen, rustls panics. The application's choice stands.
        #[allow(deprecated, reason = "ring is what the etcd and Kubernetes clients already link")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A credential plugin is run here, and waited for.
        let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await;
        let client = client.map_err(|error| Error::transport(&self.describe(), error))?;
        Ok(Api::namespaced(client.map_err(crate::error::setup)?, &first.namespace))
    }
}
