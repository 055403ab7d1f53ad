use std::fmt;
use std::time::Duration;

use etcd_client::Client;
use lease_core::backend::{Backend, Block, LeaseFactory};
use lease_core::{Error, Result};

use crate::connection::{Cluster, Connection, Dialer};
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
        let dialer = match &self.client {
            Some(client) => Dialer::Borrowed(Box::new(client.clone())),
            None => {
                let (endpoints, tls) =
                    block.endpoints(DEFAULT_PORT, &[("http", false), ("https", true)])?;
                let (credentials, timeout) = (block.credentials()?, timeouts.operation_timeout());
                Dialer::Own(Box::new(Cluster {
                    endpoints,
                    tls,
                    credentials,
                    timeout,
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
