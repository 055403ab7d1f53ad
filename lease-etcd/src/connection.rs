//! Connecting. The client library balances calls over its endpoints, dead ones included, so each
//! client is given just one.

use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, GetOptions, Identity, TlsOptions};
use futures_util::future::join_all;
use lease_core::backend::{Address, Dial, Failover, Secret, Tls};
use lease_core::{Error, Result, async_trait};

use crate::error::convert;

pub(crate) struct Connection(pub(crate) Failover<Dialer>);

pub(crate) enum Dialer {
    Own(Box<Cluster>),
    Borrowed(Box<Client>),
}

pub(crate) struct Cluster {
    pub(crate) endpoints: Vec<Address>,
    pub(crate) tls: Option<Tls>,
    pub(crate) credentials: Option<(String, Secret)>,
    pub(crate) timeout: Duration,
    /// A key that the user may read.
    pub(crate) probe: String,
}

impl Connection {
    pub(crate) fn new(dialer: Dialer) -> Self {
        Self(Failover::new(dialer))
    }

    pub(crate) fn describe(&self) -> String {
        match self.0.dialer() {
            Dialer::Own(cluster) => format!("etcd at {}", Address::join(&cluster.endpoints)),
            Dialer::Borrowed(_) => "etcd".to_owned(),
        }
    }

    pub(crate) async fn call<T, F>(&self, request: impl FnOnce(&Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let converted = |error| convert(&self.describe(), error);
        self.0.call(|client| async move { request(&client).await.map_err(converted) }).await
    }

    /// Endpoints of two clusters would each grant the same lease.
    pub(crate) async fn audit(&self) -> Result<()> {
        let Dialer::Own(cluster) = self.0.dialer() else { return Ok(()) };
        let ask = |endpoint| tokio::time::timeout(cluster.timeout / 2, cluster.connect(endpoint));
        let answers = join_all(cluster.endpoints.iter().map(ask)).await;
        let ids: Vec<_> = answers.into_iter().flatten().flatten().map(|(_, id)| id).collect();
        if ids.windows(2).any(|pair| pair[0] != pair[1]) {
            let problem =
                format!("the endpoints of {} belong to different clusters", self.describe());
            return Err(Error::Unsafe(problem.into()));
        }
        Ok(())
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
            Self::Own(cluster) => Ok(cluster.connect(&cluster.endpoints[endpoint]).await?.0),
            Self::Borrowed(client) => Ok(Client::clone(client)),
        }
    }
}

impl Cluster {
    /// A client and its cluster's id. The client connects lazily, so a quorum read shows whether
    /// this member can serve at all.
    async fn connect(&self, endpoint: &Address) -> Result<(Client, u64)> {
        let options = self.options()?;
        let connect = async {
            let mut client = Client::connect([endpoint.to_string()], Some(options)).await?;
            let read = client.get(&*self.probe, Some(GetOptions::new().with_count_only())).await?;
            Ok((client, read.header().map_or(0, |header| header.cluster_id())))
        };
        connect.await.map_err(|error| convert(&format!("etcd at {endpoint}"), error))
    }

    /// Secrets are read now, so that rotated files take effect.
    fn options(&self) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(self.timeout)
            // Without it, a member that has lost its quorum leaves a watch open and silent.
            .with_require_leader(true)
            // etcd closes a connection that pings more often than every 5 s, or while idle.
            .with_keep_alive(Duration::from_secs(10), Duration::from_secs(10))
            .with_keep_alive_while_idle(false)
            .with_auto_token_refresh(true);
        if let Some((user, password)) = &self.credentials {
            options = options.with_user(user, password.reveal()?);
        }
        if let Some(settings) = &self.tls {
            let mut tls = match settings.authority()? {
                Some(pem) => TlsOptions::new().ca_certificate(Certificate::from_pem(pem)),
                None => TlsOptions::new().with_native_roots(),
            };
            if let Some((certificate, key)) = settings.identity()? {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            options = options.with_tls(tls);
        }
        Ok(options)
    }
}
