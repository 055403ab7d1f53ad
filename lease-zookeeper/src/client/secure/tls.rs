//! The `tls-` keys, for a library that sets up TLS by itself and hides why a handshake failed.

use std::sync::Arc;

use lease_core::backend::{Address, Tls};
use lease_core::tls::{self, Rules};
use lease_core::{Error, Result};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use zookeeper_client::TlsOptions;

pub(super) struct TlsSetup {
    /// For the library.
    pub(super) options: TlsOptions,
    /// Has the same certificates and rules as the library.
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl TlsSetup {
    /// Reads and checks the keys.
    pub(super) fn read(keys: &Tls, address: &Address) -> Result<Self> {
        tls::install_provider();
        let trust = keys.read_trust()?.with_rules(Rules::Web);
        let identity = keys.read_identity()?;
        if let Some(identity) = &identity {
            identity.require_version_3("the ZooKeeper client library")?;
        }

        let roots = trust.roots().iter().map(|root| pem::Pem::new("CERTIFICATE", root.to_vec()));
        let roots = pem::encode_many(&roots.collect::<Vec<_>>());
        // The library's errors can quote a line of a key.
        let mut options = TlsOptions::new()
            .with_pem_ca(&roots)
            .map_err(|_| Error::Config("no authority is trusted; set `tls-ca` to one".into()))?;
        if let Some((chain, key)) = keys.identity()? {
            options = options
                .with_pem_identity(&chain, &key)
                .map_err(|_| Error::Config("`tls-cert` or `tls-key` is not PEM".into()))?;
        }

        let config = tls::client_config(trust, identity, rustls::DEFAULT_VERSIONS)?;
        let name = tls::server_name(&address.host)?;
        Ok(Self { options, connector: Arc::new(config).into(), name })
    }

    /// Makes a handshake of its own, whose error says why the library could not connect.
    pub(super) async fn handshake(self, store: &str, address: &Address) -> Result<()> {
        let exchange = async {
            let tcp = TcpStream::connect((address.host.as_str(), address.port)).await?;
            let mut stream = self.connector.connect(self.name, tcp).await?;
            // In TLS 1.3, only a read shows that the server has refused the client's certificate.
            // It may have closed the connection by now, so a failed write must not hide that.
            let _ = stream.write_all(b"srvr").await;
            stream.read(&mut [0]).await
        };
        exchange.await.map_err(|error| Error::transport(store, error))?;
        Ok(())
    }
}
