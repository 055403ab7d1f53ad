//! Connecting to one member. The client library balances calls over its endpoints, dead ones
//! included, so each client is given just one.

use std::time::Duration;

use etcd_client::{Client, ConnectOptions, GetOptions};
use lease_core::backend::{Address, Dial, Secret, Tls};
use lease_core::{Result, async_trait};

use crate::channel;
use crate::error::convert;

/// Makes clients from a block's settings, or hands out the application's own.
pub(crate) enum Dialer {
    Own(Box<Cluster>),
    Borrowed(Box<Client>),
}

/// How to reach a cluster.
pub(crate) struct Cluster {
    pub(crate) endpoints: Vec<Address>,
    pub(crate) tls: Option<Tls>,
    pub(crate) credentials: Option<(String, Secret)>,
    pub(crate) timeout: Duration,
    /// See [`Keys::probe`](crate::record::Keys::probe).
    pub(crate) probe: String,
}

impl Dialer {
    /// Names the whole cluster in messages.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Own(cluster) => format!("etcd at {}", Address::join(&cluster.endpoints)),
            Self::Borrowed(_) => "etcd".to_owned(),
        }
    }
}

#[async_trait]
impl Dial for Dialer {
    type Client = Client;

    fn endpoints(&self) -> usize {
        match self {
            Self::Own(cluster) => cluster.endpoints.len(),
            Self::Borrowed(_) => 1,
        }
    }

    async fn dial(&self, endpoint: usize) -> Result<Client> {
        match self {
            Self::Own(cluster) => cluster.connect(&cluster.endpoints[endpoint]).await,
            Self::Borrowed(client) => Ok(Client::clone(client)),
        }
    }
}

impl Cluster {
    /// Connects to one member. The client connects lazily, so a quorum read shows whether this
    /// member can serve at all.
    async fn connect(&self, endpoint: &Address) -> Result<Client> {
        let options = self.options()?;
        let channel = channel::open(endpoint, self.tls.as_ref(), self.timeout)?;
        let connect = async {
            let mut client = Client::from_channel(channel, Some(options)).await?;
            client.get(&*self.probe, Some(GetOptions::new().with_count_only())).await?;
            Ok(client)
        };
        connect.await.map_err(|error| convert(&format!("etcd at {endpoint}"), error))
    }

    /// Returns the client's options. Secrets are read now, so that rotated files take effect.
    fn options(&self) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new()
            // Without it, a member that has lost its quorum leaves a watch open and silent.
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if let Some((user, password)) = &self.credentials {
            options = options.with_user(user, password.reveal()?);
        }
        Ok(options)
    }
}
