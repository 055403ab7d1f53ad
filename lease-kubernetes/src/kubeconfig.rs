//! Finding the cluster and the credentials, as kubectl does.
//!
//! kube's own loader is stricter about `KUBECONFIG`, `NO_PROXY` and empty keys, and reads a pipe twice.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::Uri;
use kube::Config;
use kube::config::{AuthInfo, Cluster, ExecAuthCluster, Kubeconfig, KubeconfigError};
use lease_core::backend::FileCache;
use lease_core::{Error, Result, tls};
use secrecy::{ExposeSecret, SecretString};

use crate::error::unusable;
use crate::proxy;

/// Reads kubeconfigs and the files that they name, and keeps the last good content of each.
#[derive(Clone, Default)]
pub(crate) struct Loader {
    kubeconfigs: FileCache<Kubeconfig>,
    texts: FileCache<String>,
}

/// The client's settings, and the context that they come from. A pod's have none.
pub(crate) struct Loaded {
    pub(crate) config: Config,
    pub(crate) context: Option<String>,
}

/// Why a file gave nothing.
#[derive(Debug, thiserror::Error)]
enum Unread {
    #[error("does not exist")]
    Missing,
    #[error("is empty")]
    Empty,
    // The parser would quote the file, tokens and all.
    #[error("is not valid; `kubectl config view` says why")]
    Invalid,
    #[error("cannot be read: {0}")]
    Failed(std::io::Error),
}

impl From<std::io::Error> for Unread {
    fn from(error: std::io::Error) -> Self {
        if error.kind() == ErrorKind::NotFound { Self::Missing } else { Self::Failed(error) }
    }
}

impl Loader {
    /// Loads `file`, or else what `KUBECONFIG` lists, `~/.kube/config`, or the pod's service account.
    /// It blocks.
    pub(crate) fn load(&self, file: Option<&Path>, context: Option<&str>) -> Result<Loaded> {
        let mut paths = file.map_or_else(listed_in_variable, |file| vec![file.to_owned()]);
        // One that was named and cannot be read may be another cluster's, so nothing stands in for it.
        if paths.is_empty() {
            paths.extend(std::env::home_dir().map(|home| home.join(".kube/config")));
            let is_absent = paths.iter().all(|path| matches!(path.try_exists(), Ok(false)));
            if is_absent
                && context.is_none()
                && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
            {
                return self.load_in_pod();
            }
        }
        self.select(&self.merge(&paths)?, context)
    }

    fn load_in_pod(&self) -> Result<Loaded> {
        let mut config = Config::incluster().map_err(|error| {
            Error::Config(format!("cannot read the pod's service account: {error}").into())
        })?;
        self.load_token(&mut config.auth_info)?;
        Ok(Loaded { config, context: None })
    }

    /// Merges the files that have content. The first to set something wins.
    fn merge(&self, paths: &[PathBuf]) -> Result<Kubeconfig> {
        let mut found = Vec::new();
        let mut skipped = Vec::new();
        for path in paths {
            let explain = |why: Unread| format!("the kubeconfig {path:?} {why}");
            match self.kubeconfigs.load(path, read_kubeconfig) {
                Ok(kubeconfig) => found.push(kubeconfig),
                Err(why @ (Unread::Missing | Unread::Empty)) => skipped.push(explain(why)),
                Err(why) => return Err(Error::Config(explain(why).into())),
            }
        }
        if paths.is_empty() {
            return Err(Error::Config("there is no kubeconfig; set KUBECONFIG or HOME".into()));
        }
        if found.is_empty() {
            return Err(Error::Config(skipped.join(", and ").into()));
        }
        found.into_iter().try_fold(Kubeconfig::default(), Kubeconfig::merge).map_err(unusable)
    }

    fn select(&self, kubeconfig: &Kubeconfig, context: Option<&str>) -> Result<Loaded> {
        let name = context.or(kubeconfig.current_context.as_deref());
        let name = name.ok_or_else(|| unusable("it has no current context; set `context`"))?;
        let context = kubeconfig.contexts.iter().find(|named| named.name == name);
        let context = context.and_then(|named| named.context.as_ref());
        let context =
            context.ok_or_else(|| unusable(format_args!("it has no context {name:?}")))?;

        let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster);
        let cluster = cluster.and_then(|named| named.cluster.clone());
        let cluster = cluster
            .ok_or_else(|| unusable(format_args!("it has no cluster {:?}", context.cluster)))?;
        // Without a user, requests are anonymous.
        let user = kubeconfig.auth_infos.iter().find(|it| Some(&it.name) == context.user.as_ref());
        let login = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();

        let mut config = self.configure(cluster, login)?;
        if let Some(namespace) = context.namespace.clone().filter(|name| !name.is_empty()) {
            config.default_namespace = namespace;
        }
        Ok(Loaded { config, context: Some(name.to_owned()) })
    }

    fn configure(&self, mut cluster: Cluster, mut login: AuthInfo) -> Result<Config> {
        unset_empty_keys(&mut cluster, &mut login);
        self.embed(&mut cluster.certificate_authority, &mut cluster.certificate_authority_data)?;
        self.embed(&mut login.client_certificate, &mut login.client_certificate_data)?;
        self.embed(&mut login.client_key, &mut login.client_key_data)?;
        self.load_token(&mut login)?;
        let decoded = ExecAuthCluster::try_from(&cluster).map_err(unusable)?;

        let mut config = Config::new(server_url(&cluster)?);
        let authority = decoded.certificate_authority_data.as_deref();
        config.root_cert = authority.map(certificates).transpose()?;
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
        config.disable_compression = cluster.disable_compression.unwrap_or(false);
        config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref())?;
        config.tls_server_name = cluster.tls_server_name;
        if let Some(exec) = login.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
            exec.cluster = Some(decoded);
        }
        config.auth_info = login;
        Ok(config)
    }

    /// Replaces the name of a file with its content in base64, unless that is there already.
    fn embed<T: From<String>>(
        &self,
        path: &mut Option<String>,
        data: &mut Option<T>,
    ) -> Result<()> {
        if let Some(path) = path.take().filter(|_| data.is_none()) {
            *data = Some(BASE64.encode(self.text(&path)?).into());
        }
        Ok(())
    }

    /// Trims the token, as kubectl does. kube does not, and panics on some that it cannot send.
    fn load_token(&self, login: &mut AuthInfo) -> Result<()> {
        let written = match (&login.token, &login.token_file) {
            (Some(token), _) => token.expose_secret().to_owned(),
            (None, Some(path)) => self.text(path)?,
            (None, None) => return Ok(()),
        };
        let token = written.trim_start_matches('\u{feff}').trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Config("the kubeconfig's token is not one line of ASCII".into()));
        }
        // A regular file with just the token is left to kube, which then follows its rotation.
        let is_clean = |path: &Path| path.is_file() && read_text(path).is_ok_and(|it| it == token);
        if login.token.is_some()
            || !login.token_file.as_deref().map(Path::new).is_some_and(is_clean)
        {
            login.token = Some(token.into());
        }
        Ok(())
    }

    fn text(&self, path: &str) -> Result<String> {
        let text = self.texts.load(Path::new(path), read_text);
        text.map_err(|why| unusable(format_args!("{path:?} {why}")))
    }
}

fn listed_in_variable() -> Vec<PathBuf> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}

fn read_kubeconfig(path: &Path) -> Result<Kubeconfig, Unread> {
    let mut kubeconfig = Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(error, _) => error.into(),
        _ => Unread::Invalid,
    })?;
    // kubectl writes `current-context: ""`, which must not win a merge.
    kubeconfig.current_context.take_if(|name| name.is_empty());
    let is_empty = kubeconfig.current_context.is_none()
        && kubeconfig.contexts.is_empty()
        && kubeconfig.clusters.is_empty()
        && kubeconfig.auth_infos.is_empty();
    if is_empty { Err(Unread::Empty) } else { Ok(kubeconfig) }
}

fn read_text(path: &Path) -> Result<String, Unread> {
    let text = std::fs::read_to_string(path)?;
    if text.trim().is_empty() { Err(Unread::Empty) } else { Ok(text) }
}

/// Removes empty values. Go cannot tell an empty string from a missing one, so templates write
/// both.
fn unset_empty_keys(cluster: &mut Cluster, login: &mut AuthInfo) {
    let paths = [
        &mut cluster.certificate_authority,
        &mut login.client_certificate,
        &mut login.client_key,
        &mut login.token_file,
    ];
    for path in paths {
        // kube has put the kubeconfig's folder before it.
        path.take_if(|path| path.is_empty() || path.ends_with(std::path::is_separator));
    }
    let texts = [
        &mut cluster.certificate_authority_data,
        &mut cluster.proxy_url,
        &mut cluster.tls_server_name,
        &mut login.client_certificate_data,
        &mut login.username,
        &mut login.impersonate,
    ];
    for text in texts {
        text.take_if(|text| text.is_empty());
    }
    for secret in [&mut login.token, &mut login.client_key_data] {
        secret.take_if(|secret: &mut SecretString| secret.expose_secret().is_empty());
    }
}

fn server_url(cluster: &Cluster) -> Result<Uri> {
    let server = cluster.server.as_deref().unwrap_or_default();
    let url =
        if server.contains("://") { server.parse() } else { format!("https://{server}").parse() };
    url.map_err(|_| unusable("its cluster's `server` is not a URL"))
}

fn certificates(bundle: &[u8]) -> Result<Vec<Vec<u8>>> {
    let certificates = tls::certificates("the kubeconfig's `certificate-authority`", bundle)?;
    Ok(certificates.iter().map(|certificate| certificate.to_vec()).collect())
}
