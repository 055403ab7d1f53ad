//! The gRPC channel to one member. It is made here because the library takes no rustls configuration.

use std::time::Duration;

use etcd_client::Channel;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::HttpConnector;
use lease_core::backend::{Address, Tls};
use lease_core::{Error, Result};
use tonic::transport::{Endpoint, Uri};
use tower::ServiceExt;

/// etcd closes a connection that pings more often than every 5 s, or while idle.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// Makes a channel that connects at its first request.
pub(crate) fn open(member: &Address, tls: Option<&Tls>, timeout: Duration) -> Result<Channel> {
    let endpoint = Endpoint::from(uri("http", member)?)
        .connect_timeout(timeout)
        .http2_keep_alive_interval(KEEP_ALIVE)
        .keep_alive_timeout(KEEP_ALIVE)
        .keep_alive_while_idle(false);
    let Some(tls) = tls else { return Ok(Channel::Tonic(endpoint.connect_lazy())) };

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let https = HttpsConnectorBuilder::new()
        .with_tls_config(tls.client_config()?)
        .https_only()
        .enable_http2()
        .wrap_connector(tcp);
    // Given an `https` endpoint, tonic would want to add TLS of its own.
    let secure = uri("https", member)?;
    let endpoint = endpoint.origin(secure.clone());
    let connector = https.map_request(move |_: Uri| secure.clone());
    Ok(Channel::Tonic(endpoint.connect_with_connector_lazy(connector)))
}

fn uri(scheme: &str, member: &Address) -> Result<Uri> {
    let uri = format!("{scheme}://{member}").parse();
    uri.map_err(|error| Error::Config(format!("{member} is not an endpoint: {error}").into()))
}
