//! Who may call.
//!
//! The secret itself is never sent. A caller shows its HMAC of the callee's id, which is of no use
//! with any other node, or after that one has restarted. Only TLS keeps it from an eavesdropper.

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use hyper::header::HeaderValue;
use lease_core::backend::Tls;
use lease_core::{Error, OwnerName, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use sha2::{Digest, Sha256};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::settings::TransportSettings;

pub(super) struct Security {
    key: Hmac<Sha256>,
    pub(super) tls: Option<(TlsAcceptor, TlsConnector)>,
}

/// The headers that open a connection to one node.
pub(super) struct Pass {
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
        let unusable =
            |error| Error::Config(format!("the `tls-` keys cannot be used: {error}").into());
        Ok(Self { key, tls: settings.tls.as_ref().map(mutual_tls).transpose().map_err(unusable)? })
    }

    pub(super) fn pass(&self, node: &OwnerName) -> Pass {
        let header = |text: String| HeaderValue::try_from(text).expect("hex digits are valid");
        let proof = self.key.clone().chain_update(node.as_str()).finalize().into_bytes();
        Pass {
            node: header(hex::encode(&Sha256::digest(node.as_str())[..8])),
            authorization: header(format!("Bearer {}", hex::encode(proof))),
        }
    }
}

fn mutual_tls(tls: &Tls) -> Result<(TlsAcceptor, TlsConnector), Box<dyn std::error::Error>> {
    let (authority, (chain, key)) =
        tls.authority()?.zip(tls.identity()?).ok_or("all three must be set")?;
    let certificates = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let (authority, chain): (Result<Vec<_>, _>, Result<Vec<_>, _>) =
        (certificates(&authority), certificates(&chain));
    let mut roots = RootCertStore::empty();
    authority?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    // The parser's own message can quote a line.
    let key =
        PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| "`tls-key` is not a key")?;
    let (roots, chain) = (Arc::new(roots), chain?);

    #[allow(deprecated, reason = "ring is what the stores' clients already link")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let clients =
        WebPkiClientVerifier::builder_with_provider(Arc::clone(&roots), Arc::clone(&provider));
    let server = ServerConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients.build()?)
        .with_single_cert(chain.clone(), key.clone_key())?;
    let client = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)?;
    Ok((Arc::new(server).into(), Arc::new(client).into()))
}
