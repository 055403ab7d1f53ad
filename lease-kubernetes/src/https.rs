//! Makes a kube client that uses the shared TLS set-up.
//!
//! kube's own refuses certificates that kubectl takes, and would repeat writes unknown to the engine.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::AuthInfo;
use kube::{Client, Config};
use lease_core::tls::{self, Identity, Rules, Trust};
use lease_core::{Error, Result};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use secrecy::ExposeSecret;
use tower::{BoxError, Service, ServiceBuilder};

use crate::error::{setup, unusable};

/// Makes a client for `config`, which reaches the server directly or through its proxy. It blocks.
pub(crate) fn client(config: &Config) -> Result<Client> {
    let tls = tls_config(config)?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // The first request follows the end of the TLS handshake, and would wait 40ms for that one's ACK.
    tcp.set_nodelay(true);
    let Some(proxy) = &config.proxy_url else { return client_over(tcp, tls, config) };
    if !matches!(proxy.scheme_str(), Some("http" | "https")) {
        // The URL is not quoted: it may hold a password.
        let problem = "the proxy in HTTPS_PROXY or the kubeconfig is not an HTTP proxy";
        return Err(Error::Config(problem.into()));
    }
    let mut tunnel = Tunnel::new(proxy.clone(), with_tls(tcp, tls.clone(), config)?);
    if let Some(login) = proxy_login(proxy) {
        tunnel = tunnel.with_auth(login);
    }
    client_over(tunnel, tls, config)
}

fn client_over<C>(connector: C, tls: ClientConfig, config: &Config) -> Result<Client>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin,
    C::Future: Send,
    C::Error: Into<BoxError>,
{
    let mut connector = TimeoutConnector::new(with_tls(connector, tls, config)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    let mut pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    pool.pool_timer(TokioTimer::new());
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(setup)?)
        .layer(config.extra_headers_layer().map_err(setup)?)
        .map_err(BoxError::from)
        .service(pool.build::<_, Body>(connector));
    Ok(Client::new(service, &config.default_namespace))
}

/// Adds TLS to a connector, for the URLs that start with `https`.
fn with_tls<C>(connector: C, tls: ClientConfig, config: &Config) -> Result<HttpsConnector<C>> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = tls::server_name(name)?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(builder.enable_http1().wrap_connector(connector))
}

fn tls_config(config: &Config) -> Result<ClientConfig> {
    tls::install_provider();
    // That is a pod's own account, whose authority is rotated in place. kube follows the file.
    if config.root_cert_file.is_some() {
        return config.rustls_client_config().map_err(setup);
    }
    let roots = match &config.root_cert {
        Some(roots) => roots.iter().map(|root| root.clone().into()).collect(),
        None => tls::system_roots(),
    };
    let rules = if config.accept_invalid_certs { Rules::AnyCertificate } else { Rules::Standard };
    let trust = Trust::new("the kubeconfig's `certificate-authority`", roots).with_rules(rules);
    tls::client_config(trust, identity(&config.auth_info)?, rustls::DEFAULT_VERSIONS)
}

/// Reads the client's certificate and key. Their files have been embedded by now.
fn identity(login: &AuthInfo) -> Result<Option<Identity>> {
    let (chain, key) = match (&login.client_certificate_data, &login.client_key_data) {
        (Some(chain), Some(key)) => (chain, key),
        (None, None) => return Ok(None),
        _ => return Err(unusable("`client-certificate` and `client-key` must be set together")),
    };
    let chain = decode("client-certificate-data", chain)?;
    let key = decode("client-key-data", key.expose_secret())?;
    Identity::new("`client-certificate`", &chain, "the kubeconfig's `client-key`", &key).map(Some)
}

fn decode(key: &str, text: &str) -> Result<Vec<u8>> {
    let text: String = text.split_whitespace().collect();
    BASE64.decode(text).map_err(|_| unusable(format_args!("`{key}` is not base64")))
}

/// Returns the header for the user and password in a proxy's URL.
fn proxy_login(proxy: &Uri) -> Option<HeaderValue> {
    let (login, _host) = proxy.authority()?.as_str().rsplit_once('@')?;
    let login: Vec<u8> = percent_decode_str(login).collect();
    HeaderValue::try_from(format!("Basic {}", BASE64.encode(login))).ok()
}
