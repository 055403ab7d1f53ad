use std::fmt;
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use lease_core::backend::{Backend, Block, LeaseFactory, Secret};
use lease_core::{Error, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tonic::transport::Uri;

use crate::connection::Connection;
use crate::record::Keys;
use crate::store::EtcdStore;

/// etcd silently raises a shorter TTL to this.
const LEAST_TIMEOUT: Duration = Duration::from_secs(2);
const DEFAULT_PORT: u16 = 2379;
const KEYS: [&str; 8] =
    ["prefix", "endpoints", "user", "password", "tls", "tls-ca", "tls-cert", "tls-key"];

/// The `etcd` lease class.
#[derive(Clone, Default)]
pub struct EtcdFactory {
    client: Option<Client>,
}

impl EtcdFactory {
    /// Connects as each block says.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses a client that the application already has, so that a block's only key is `prefix`.
    ///
    /// Failover, reconnection and credentials are then up to that client.
    pub fn with_client(client: Client) -> Self {
        Self { client: Some(client) }
    }
}

impl LeaseFactory for EtcdFactory {
    fn open(&self, block: &Block) -> Result<Backend> {
        let timeouts = block.timeouts()?;
        if timeouts.heartbeat_timeout().finite().is_some_and(|timeout| timeout < LEAST_TIMEOUT) {
            return Err(block.error("`heartbeat-timeout` must be at least 2s on etcd"));
        }
        let keys = Keys::new(block.text("prefix")?.as_deref().unwrap_or("leasehold"));
        let connection = match &self.client {
            Some(client) => Connection::borrowed(client.clone()),
            None => {
                Connection::new(Settings::read(block)?, keys.probe(), timeouts.operation_timeout())
            }
        };
        Ok(Backend::store(EtcdStore::new(connection, keys, timeouts)))
    }

    fn keys(&self) -> &[&str] {
        if self.client.is_some() { &KEYS[..1] } else { &KEYS }
    }

    fn locate(&self, location: &str) -> Result<Vec<(&'static str, String)>> {
        let hosts = location.trim_end_matches('/');
        if hosts.contains('/') {
            return Err(Error::Config("an etcd URL has no path; write ?prefix=NAME".into()));
        }
        Ok(vec![("endpoints", hosts.to_owned())])
    }
}

impl fmt::Debug for EtcdFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdFactory").finish_non_exhaustive()
    }
}

/// How to reach a cluster.
pub(crate) struct Settings {
    /// Each is `host:port`.
    pub(crate) endpoints: Vec<String>,
    credentials: Option<(String, Secret)>,
    tls: Option<Tls>,
}

struct Tls {
    authority: Option<Secret>,
    /// The certificate and its key.
    identity: Option<(Secret, Secret)>,
}

impl Settings {
    fn read(block: &Block) -> Result<Self> {
        let written = block.list("endpoints")?.filter(|endpoints| !endpoints.is_empty());
        let written = written.ok_or_else(|| {
            block.error("`endpoints` is not set; as a URL, write etcd://HOST:2379")
        })?;
        let credentials =
            both(block, ("user", block.text("user")?), ("password", block.secret("password")?))?;
        let authority = block.secret("tls-ca")?;
        let identity = both(
            block,
            ("tls-cert", block.secret("tls-cert")?),
            ("tls-key", block.secret("tls-key")?),
        )?;

        // Every setting that speaks for or against TLS must agree, so none is sent in the clear by
        // accident.
        let mut votes = Vec::from_iter(block.parse::<bool>("tls")?);
        votes.extend((authority.is_some() || identity.is_some()).then_some(true));
        let mut endpoints = Vec::new();
        for (index, text) in written.iter().enumerate() {
            // The text is not quoted: a mistyped one may hold a password.
            let (is_https, address) = parse_endpoint(text).ok_or_else(|| {
                let number = index + 1;
                block.error(format_args!(
                    "item {number} of `endpoints` is not HOST:PORT or http(s)://HOST:PORT"
                ))
            })?;
            votes.extend(is_https);
            endpoints.push(address);
        }
        if votes.contains(&true) && votes.contains(&false) {
            return Err(
                block.error("`endpoints` and the `tls` keys disagree on whether to use TLS")
            );
        }
        let tls = votes.contains(&true).then_some(Tls { authority, identity });
        Ok(Self { endpoints, credentials, tls })
    }

    /// The options for one new connection. Secrets are read now, so rotated files take effect.
    pub(crate) fn options(&self) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new()
            // Without it, a member that has lost its quorum leaves a watch open and silent.
            .with_require_leader(true)
            // etcd closes a connection that pings more often than every 5 s, or while idle.
            .with_keep_alive(Duration::from_secs(10), Duration::from_secs(10))
            .with_keep_alive_while_idle(false)
            .with_auto_token_refresh(true);
        if let Some((user, password)) = &self.credentials {
            options = options.with_user(user, password.reveal()?);
        }
        if let Some(Tls { authority, identity }) = &self.tls {
            let mut tls = match authority {
                Some(pem) => TlsOptions::new()
                    .ca_certificate(Certificate::from_pem(certificate("tls-ca", pem)?)),
                None => TlsOptions::new().with_native_roots(),
            };
            if let Some((cert, key)) = identity {
                tls =
                    tls.identity(Identity::from_pem(certificate("tls-cert", cert)?, key.reveal()?));
            }
            options = options.with_tls(tls);
        }
        Ok(options)
    }
}

fn certificate(key: &str, secret: &Secret) -> Result<String> {
    let pem = secret.reveal()?;
    match CertificateDer::from_pem_slice(pem.as_bytes()) {
        Ok(_) => Ok(pem),
        Err(_) => Err(Error::Config(
            format!("`{key}` holds no PEM certificate; to name a file, use `{key}-file`").into(),
        )),
    }
}

fn both<A, B>(block: &Block, a: (&str, Option<A>), b: (&str, Option<B>)) -> Result<Option<(A, B)>> {
    if a.1.is_some() != b.1.is_some() {
        return Err(block.error(format_args!("`{}` and `{}` must be set together", a.0, b.0)));
    }
    Ok(a.1.zip(b.1))
}

/// Whether the endpoint asks for TLS, if it says, and its `host:port`.
fn parse_endpoint(text: &str) -> Option<(Option<bool>, String)> {
    let uri: Uri = text.parse().ok()?;
    let is_https = match uri.scheme_str() {
        None => None,
        Some("http") => Some(false),
        Some("https") => Some(true),
        Some(_) => return None,
    };
    let authority =
        uri.authority().filter(|it| !it.as_str().contains('@') && !it.host().is_empty())?;
    let port =
        if authority.as_str() == authority.host() { DEFAULT_PORT } else { authority.port_u16()? };
    let is_bare = matches!(uri.path(), "" | "/") && uri.query().is_none();
    is_bare.then(|| (is_https, format!("{}:{port}", authority.host())))
}
