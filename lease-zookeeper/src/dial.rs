//! Connecting to one member of the ensemble, with the client library that the settings need.

use lease_core::backend::{Address, Dial, Tls};
use lease_core::{Error, Result, async_trait};
use tokio::net::TcpStream;

use crate::client;
use crate::login::{Login, Scheme};
use crate::session::Session;

pub(crate) struct Ensemble {
    pub(crate) endpoints: Vec<Address>,
    pub(crate) tls: Option<Tls>,
    pub(crate) login: Option<Login>,
    /// The parent of all lease nodes.
    pub(crate) folder: String,
}

impl Ensemble {
    /// Names the whole ensemble in messages.
    pub(crate) fn name(&self) -> String {
        format!("ZooKeeper at {}", Address::join(&self.endpoints))
    }

    /// Says whether connections need TLS or SASL.
    pub(crate) fn is_secure(&self) -> bool {
        self.tls.is_some() || self.login.as_ref().is_some_and(|login| login.scheme == Scheme::Sasl)
    }
}

#[async_trait]
impl Dial for Ensemble {
    type Client = Session;

    fn endpoints(&self) -> usize {
        self.endpoints.len()
    }

    async fn dial(&self, endpoint: usize) -> Result<Session> {
        let address = &self.endpoints[endpoint];
        let store = format!("ZooKeeper at {address}");
        // Neither library reports a refusal, and zookeeper-async would block to resolve the name.
        let probe = TcpStream::connect((address.host.as_str(), address.port)).await;
        let peer = probe
            .and_then(|probe| probe.peer_addr())
            .map_err(|error| Error::transport(&store, error))?;
        let credentials = self.login.as_ref().map(Login::credentials).transpose()?;

        // Without the feature, the factory has refused such settings.
        #[cfg(feature = "tls")]
        if self.is_secure() {
            let tls = self.tls.clone();
            let connect = |events| {
                client::secure::connect(store.clone(), address.clone(), tls, credentials, events)
            };
            return Session::start(&store, connect).await;
        }
        let connect = |events| client::plain::connect(store.clone(), peer, credentials, events);
        Session::start(&store, connect).await
    }
}
