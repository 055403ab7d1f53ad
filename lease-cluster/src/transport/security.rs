//! Who may call.
//!
//! The secret itself is never sent. A caller shows its HMAC of the callee's id, which is of no use
//! with any other node, or after that one has restarted. Only TLS keeps it from an eavesdropper.

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use hyper::header::HeaderValue;
use lease_core::backend::Tls;
use lease_core::{Error, OwnerName, Result, tls};
use sha2::{Digest, Sha256};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::settings::TransportSettings;

pub(super) struct Security {
    key: Hmac<Sha256>,
    pub(super) tls: Option<MutualTls>,
}

pub(super) struct MutualTls {
    pub(super) acceptor: TlsAcceptor,
    pub(super) connector: TlsConnector,
}

/// The headers that open a connection to one node.
pub(super) struct Credentials {
    pub(super) node: HeaderValue,
    pub(super) authorization: HeaderValue,
}

impl Security {
    pub(super) fn new(settings: &TransportSettings) -> Result<Self> {
        let secret = settings.secret.as_ref().map(|secret| secret.reveal()).transpose()?;
        if secret.as_ref().is_some_and(|secret| secret.trim().is_empty()) {
            return Err(Error::Config("`secret` is empty".into()));
        }
        let key = Hmac::new_from_slice(secret.unwrap_or_default().as_bytes())
            .expect("any length will do");
        Ok(Self { key, tls: settings.tls.as_ref().map(mutual_tls).transpose()? })
    }

    pub(super) fn credentials_for(&self, node: &OwnerName) -> Credentials {
        let header = |text: String| HeaderValue::try_from(text).expect("hex digits are valid");
        let proof = self.key.clone().chain_update(node.as_str()).finalize().into_bytes();
        Credentials {
            node: header(hex::encode(&Sha256::digest(node.as_str())[..8])),
            authorization: header(format!("Bearer {}", hex::encode(proof))),
        }
    }
}

fn mutual_tls(keys: &Tls) -> Result<MutualTls> {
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
    Ok(MutualTls { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
}
