//! Who may call, and how calls are encrypted.
//!
//! A node with certificates or a secret speaks only mutual TLS. One with neither speaks only to
//! loopback. The secret itself is never sent: a caller shows its HMAC of the callee's id, which is of
//! no use with any other node.

use std::io;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use hyper::header::HeaderValue;
use lease_core::backend::{Address, Secret, Tls};
use lease_core::{Error, Result, tls};
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::either::Either;

use super::derived_keys::{self, DerivedKey};
use super::error::CallError;
use crate::metadata::Encryption;
use crate::settings::TransportSettings;

pub(super) const OTHER_SECRET: &str = "the two nodes differ in their `secret`";

pub(super) type Socket = Either<TlsStream<TcpStream>, TcpStream>;

pub(super) struct Security {
    /// The key of `secret`, and that of `previous-secret` if it is set.
    keys: Vec<Hmac<Sha256>>,
    pub(super) acceptor: Option<TlsAcceptor>,
    connector: Connector,
}

enum Connector {
    Plain,
    Certificates(TlsConnector),
    /// The server name and the connector of each secret.
    Secrets(Vec<(String, TlsConnector)>),
}

/// The headers that open a connection to one node.
pub(super) struct Credentials {
    pub(super) node: HeaderValue,
    /// One for each secret. The two sides must have one in common.
    pub(super) proofs: Vec<HeaderValue>,
}

impl Security {
    /// Reads the secrets and the certificates. It blocks while it derives keys.
    pub(super) fn new(settings: &TransportSettings, cluster: &str) -> Result<Self> {
        let secret = read_secret("secret", &settings.secret)?;
        let previous = read_secret("previous-secret", &settings.previous_secret)?;
        if previous.is_some() && secret.is_none() {
            return Err(Error::Config("`previous-secret` is set, and `secret` is not".into()));
        }
        let secrets: Vec<_> = secret.into_iter().chain(previous).collect();
        let (acceptor, connector) = match &settings.tls {
            Some(certificates) => from_certificates(certificates)?,
            None if secrets.is_empty() => (None, Connector::Plain),
            None => from_secrets(cluster, &secrets)?,
        };
        let key =
            |secret: &str| Hmac::new_from_slice(secret.as_bytes()).expect("any length will do");
        let mut keys: Vec<_> = secrets.iter().map(|secret| key(secret)).collect();
        if keys.is_empty() {
            keys.push(key(""));
        }
        Ok(Self { keys, acceptor, connector })
    }

    pub(super) fn encryption(&self) -> Option<Encryption> {
        match self.connector {
            Connector::Plain => None,
            Connector::Certificates(_) => Some(Encryption::Certificates),
            Connector::Secrets(_) => Some(Encryption::Secret),
        }
    }

    /// Checks that a node which encrypts as `theirs` says can be called.
    pub(super) fn check_peer(&self, theirs: Option<Encryption>) -> Result<(), CallError> {
        let describe = |encryption| match encryption {
            None => "no `secret` and no certificates",
            Some(Encryption::Secret) => "a `secret` and no certificates",
            Some(Encryption::Certificates) => "certificates",
            Some(Encryption::Unknown) => "keys of a kind that this release does not know",
        };
        if theirs == self.encryption() {
            return Ok(());
        }
        let ours = describe(self.encryption());
        let theirs = describe(theirs);
        Err(CallError::Refused(format!("this node has {ours}, and the other has {theirs}")))
    }

    pub(super) fn credentials_for(&self, node: &str) -> Credentials {
        let header = |text: String| HeaderValue::try_from(text).expect("hex digits are valid");
        let proof = |key: &Hmac<Sha256>| {
            let proof = key.clone().chain_update(node).finalize().into_bytes();
            header(format!("Bearer {}", hex::encode(proof)))
        };
        Credentials {
            node: header(hex::encode(&Sha256::digest(node)[..8])),
            proofs: self.keys.iter().map(proof).collect(),
        }
    }

    /// Connects to a node. The error is a [`CallError`] if the node has refused this one.
    pub(super) async fn connect(
        &self,
        address: &Address,
    ) -> Result<Socket, Box<dyn std::error::Error + Send + Sync>> {
        match &self.connector {
            Connector::Plain => {
                let socket = connect_tcp(address).await?;
                if !socket.peer_addr()?.ip().to_canonical().is_loopback() {
                    let why = format!("{address} is not loopback, so `secret` must be set");
                    return Err(CallError::Refused(why).into());
                }
                Ok(Either::Right(socket))
            }
            Connector::Certificates(connector) => {
                let name = tls::server_name(&address.host)?;
                Ok(Either::Left(connector.connect(name, connect_tcp(address).await?).await?))
            }
            Connector::Secrets(connectors) => {
                for (name, connector) in connectors {
                    let socket = connect_tcp(address).await?;
                    match connector.connect(tls::server_name(name)?, socket).await {
                        Err(error) if derived_keys::is_unknown_secret(&error) => {}
                        connected => return Ok(Either::Left(connected?)),
                    }
                }
                Err(CallError::Refused(OTHER_SECRET.to_owned()).into())
            }
        }
    }
}

async fn connect_tcp(address: &Address) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

fn read_secret(key: &str, secret: &Option<Secret>) -> Result<Option<String>> {
    let secret = secret.as_ref().map(Secret::reveal).transpose()?;
    if secret.as_ref().is_some_and(|secret| secret.trim().is_empty()) {
        return Err(Error::Config(format!("`{key}` is empty").into()));
    }
    Ok(secret)
}

fn from_certificates(keys: &Tls) -> Result<(Option<TlsAcceptor>, Connector)> {
    // With the system's authorities, anyone could get a certificate that may call.
    let (Some(_), Some(identity)) = (keys.authority()?, keys.read_identity()?) else {
        return Err(Error::Config(
            "of `tls-ca`, `tls-cert` and `tls-key`, all three must be set".into(),
        ));
    };
    identity.require_version_3("a cluster node")?;
    let trust = keys.read_trust()?;
    let server = tls::server_config(trust.clone(), identity.clone())?;
    let client = tls::client_config(trust, Some(identity), rustls::DEFAULT_VERSIONS)?;
    Ok((Some(Arc::new(server).into()), Connector::Certificates(Arc::new(client).into())))
}

fn from_secrets(cluster: &str, secrets: &[String]) -> Result<(Option<TlsAcceptor>, Connector)> {
    let mut keys = Vec::new();
    let mut connectors = Vec::new();
    for secret in secrets {
        let key = DerivedKey::new(cluster, secret)?;
        connectors.push((key.server_name.clone(), Arc::new(key.client_config()?).into()));
        keys.push(key);
    }
    let server = derived_keys::server_config(keys)?;
    Ok((Some(Arc::new(server).into()), Connector::Secrets(connectors)))
}
