use std::fmt;
use std::time::Duration;

use etcd_client::Client;
use lease_core::backend::{Backend, Block, LeaseFactory};
use lease_core::{Error, Result};

use crate::connection::Connection;
use crate::dial::{Cluster, Dialer};
use crate::record::Keys;
use crate::store::EtcdStore;

/// etcd silently raises a shorter TTL to this.
const MIN_TTL: Duration = Duration::from_secs(2);
const DEFAULT_PORT: u16 = 2379;
const KEYS: [&str; 8] =
    ["prefix", "endpoints", "user", "password", "tls", "tls-ca", "tls-cert", "tls-key"];

/// Opens the stores of the `etcd` lease class.
///
/// ```
/// use lease_core::{Config, LeaseProvider};
/// use lease_etcd::EtcdFactory;
///
/// let config = Config::from_url("jobs", "etcd://etcd-1:2379?prefix=shop");
/// let provider = LeaseProvider::new(config).register("etcd", EtcdFactory::new());
/// let leases = provider.leases("jobs")?;
/// let lease = leases.lease("nightly-report")?;
/// # Ok::<(), lease_core::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct EtcdFactory {
    client: Option<Client>,
}

impl EtcdFactory {
    /// Returns a factory that connects as each block says.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns a factory that uses the application's client, so that a block's only key is `prefix`.
    ///
    /// Failover, reconnection and credentials are then up to that client.
    pub fn with_client(client: Client) -> Self {
        Self { client: Some(client) }
    }
}

impl LeaseFactory for EtcdFactory {
    fn open(&self, block: &Block) -> Result<Backend> {
        let timeouts = block.timeouts()?;
        if timeouts.heartbeat_timeout().finite().is_some_and(|ttl| ttl < MIN_TTL) {
            return Err(block.error("`heartbeat-timeout` must be at least 2s on etcd"));
        }
        let keys = Keys::new(block.text("prefix")?.as_deref().unwrap_or("leasehold"));
        let dialer = match &self.client {
            Some(client) => Dialer::Borrowed(Box::new(client.clone())),
            None => {
                let (endpoints, tls) =
                    block.endpoints(DEFAULT_PORT, &[("http", false), ("https", true)])?;
                Dialer::Own(Box::new(Cluster {
                    endpoints,
                    tls,
                    credentials: block.credentials()?,
                    timeout: timeouts.operation_timeout(),
                    probe: keys.probe(),
                }))
            }
        };
        let connection = Connection::new(dialer, timeouts.operation_timeout());
        Ok(Backend::store(EtcdStore::new(connection, keys, timeouts)))
    }

    fn keys(&self) -> &[&str] {
        if self.client.is_some() { &KEYS[..1] } else { &KEYS }
    }

    fn locate(&self, _: &str, location: &str) -> Result<Vec<(&'static str, String)>> {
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
