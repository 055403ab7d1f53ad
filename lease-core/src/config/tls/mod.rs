//! The TLS set-up that the networked backends share. It needs the Cargo feature `tls`.
//!
//! rustls's own checks are made for the web, and refuse certificates that the stores' own clients
//! take. [`Trust`] and [`Identity`] take those that are safe to take, and explain the rest.
//!
//! A backend calls [`Tls::client_config`] for each new connection, so that rotated files take
//! effect, and passes the connection's errors to [`Error::transport`].

mod certificate;
mod identity;
mod trust;
mod verifier;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig, SupportedProtocolVersion};

pub use self::identity::Identity;
pub use self::trust::{Rules, Trust, rejection};
use self::verifier::Verifier;
use super::network::Tls;
use crate::types::error::{Error, Result};

impl Tls {
    /// Reads the keys, and makes a client's configuration with the standard rules.
    pub fn client_config(&self) -> Result<ClientConfig> {
        client_config(self.read_trust()?, self.read_identity()?, rustls::DEFAULT_VERSIONS)
    }

    /// Reads `tls-ca`, or the system's authorities if that is not set.
    pub fn read_trust(&self) -> Result<Trust> {
        let roots = match self.authority()? {
            Some(pem) => certificates("`tls-ca`", pem.as_bytes())?,
            None => system_roots(),
        };
        Ok(Trust::new("`tls-ca`", roots))
    }

    /// Reads `tls-cert` and `tls-key`, if they are set.
    pub fn read_identity(&self) -> Result<Option<Identity>> {
        let Some((chain, key)) = self.identity()? else { return Ok(None) };
        Identity::new("`tls-cert`", chain.as_bytes(), "`tls-key`", key.as_bytes()).map(Some)
    }
}

/// Makes the configuration of a client that checks servers by `trust`.
pub fn client_config(
    trust: Trust,
    identity: Option<Identity>,
    versions: &[&'static SupportedProtocolVersion],
) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(versions)
        .map_err(unusable_provider)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(trust)));
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(resolver(identity)),
        None => builder.with_no_client_auth(),
    })
}

/// Makes the configuration of a server that demands a certificate, and checks it by `trust`.
pub fn server_config(trust: Trust, identity: Identity) -> Result<ServerConfig> {
    Ok(ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(unusable_provider)?
        .with_client_cert_verifier(Arc::new(Verifier::new(trust)))
        .with_cert_resolver(resolver(identity)))
}

/// Reads the certificates in PEM text, which must have at least one. `setting` names it in errors.
pub fn certificates(setting: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        // The parser's own error can quote a line, which may be part of a key.
        _ => Err(invalid(format!("{setting} has no certificate in PEM form"))),
    }
}

/// Reads the certificates of the system's authorities.
pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// Returns the name that the certificate of `host` must have.
pub fn server_name(host: &str) -> Result<ServerName<'static>> {
    ServerName::try_from(host.to_owned())
        .map_err(|_| invalid(format!("no certificate can have the name {host:?}")))
}

/// Makes `ring` the process's provider of cryptography, unless the application has chosen one.
///
/// Call it before a library sets up TLS by itself. With two providers linked, rustls would panic.
pub fn install_provider() {
    let _ = CryptoProvider::clone(&provider()).install_default();
}

/// Returns the application's provider of cryptography, or else `ring`.
pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring is what the stores' client libraries already link")]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    CryptoProvider::get_default().map_or_else(ring, Arc::clone)
}

fn resolver(identity: Identity) -> Arc<SingleCertAndKey> {
    Arc::new(identity.into_certified_key().into())
}

fn unusable_provider(error: rustls::Error) -> Error {
    invalid(format!("rustls's default provider cannot be used: {error}"))
}

fn invalid(problem: String) -> Error {
    Error::Config(problem.into())
}
