//! Mutual TLS with no certificates, for nodes that share a secret.
//!
//! The secret gives one Ed25519 key pair, which all nodes use. Each side of a TLS 1.3 handshake shows
//! the bare public key (RFC 7250), and accepts only that same key from the other.
//!
//! The secret also gives the server name that a caller asks for. That tells a node with two secrets
//! which key to use. A caller with neither is shown no key, and so has nothing to test guesses on.

use std::num::NonZeroU32;
use std::sync::Arc;

use lease_core::{Error, Result, tls};
use ring::{hmac, pbkdf2};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig,
    SignatureScheme,
};

/// An eavesdropper can test guesses of the secret. This makes each guess slow.
const PBKDF2_ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).expect("it is not zero");

/// What comes before the 32 bytes of an Ed25519 private key in PKCS #8 (RFC 8410, section 7).
const PKCS8_HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// The key pair and the server name of one secret.
#[derive(Clone, Debug)]
pub(super) struct DerivedKey {
    pub(super) server_name: String,
    /// Its one "certificate" is the public key.
    pair: Arc<CertifiedKey>,
}

impl DerivedKey {
    /// Derives the key of a cluster. It takes some tens of milliseconds.
    pub(super) fn new(cluster: &str, secret: &str) -> Result<Self> {
        let salt = format!("leasehold cluster {cluster}");
        let mut stretched = [0; 32];
        let algorithm = pbkdf2::PBKDF2_HMAC_SHA256;
        pbkdf2::derive(
            algorithm,
            PBKDF2_ROUNDS,
            salt.as_bytes(),
            secret.as_bytes(),
            &mut stretched,
        );
        let stretched = hmac::Key::new(hmac::HMAC_SHA256, &stretched);
        let name = hmac::sign(&stretched, b"server name");
        let seed = hmac::sign(&stretched, b"private key");

        let encoded = PrivatePkcs8KeyDer::from([PKCS8_HEADER, seed.as_ref()].concat());
        let private = tls::provider().key_provider.load_private_key(encoded.into());
        let private = private.map_err(unusable_provider)?;
        let public =
            private.public_key().ok_or_else(|| unusable_provider("it shows no public key"))?;
        let public = CertificateDer::from(public.to_vec());
        Ok(Self {
            server_name: format!("{}.leasehold", hex::encode(&name.as_ref()[..16])),
            pair: Arc::new(CertifiedKey::new(vec![public], private)),
        })
    }

    pub(super) fn client_config(&self) -> Result<ClientConfig> {
        let own_key = AlwaysResolvesClientRawPublicKeys::new(Arc::clone(&self.pair));
        let mut config = ClientConfig::builder_with_provider(tls::provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(unusable_provider)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(KnownKeys(vec![self.clone()])))
            .with_client_cert_resolver(Arc::new(own_key));
        // All nodes have one server name, so a ticket would be offered to the wrong one.
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

/// Makes the configuration of a server that takes callers with any of `keys`.
pub(super) fn server_config(keys: Vec<DerivedKey>) -> Result<ServerConfig> {
    let keys = Arc::new(KnownKeys(keys));
    let mut config = ServerConfig::builder_with_provider(tls::provider())
        .with_protocol_versions(&[&TLS13])
        .map_err(unusable_provider)?
        .with_client_cert_verifier(keys.clone())
        .with_cert_resolver(keys);
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// Says whether a handshake failed because the server does not know the name that was asked for.
pub(super) fn is_unknown_secret(error: &std::io::Error) -> bool {
    let denied = rustls::Error::AlertReceived(rustls::AlertDescription::AccessDenied);
    error.get_ref().and_then(|cause| cause.downcast_ref()) == Some(&denied)
}

fn unusable_provider(why: impl std::fmt::Display) -> Error {
    Error::Config(format!("rustls's provider cannot make keys from `secret`: {why}").into())
}

/// The keys that the other side may have.
#[derive(Debug)]
struct KnownKeys(Vec<DerivedKey>);

type Verified<T> = Result<T, rustls::Error>;

impl KnownKeys {
    fn check(&self, shown: &CertificateDer<'_>) -> Verified<()> {
        if self.0.iter().any(|key| key.pair.cert.contains(shown)) {
            return Ok(());
        }
        Err(CertificateError::UnknownIssuer.into())
    }
}

/// Writes the methods that the verifiers of a server and of a client have in common.
macro_rules! verify_signatures_by_raw_key {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Verified<HandshakeSignatureValid> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Verified<HandshakeSignatureValid> {
            let algorithms = tls::provider().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(
                message,
                &key.as_ref().into(),
                signature,
                &algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for KnownKeys {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures_by_raw_key!();
}

impl ClientCertVerifier for KnownKeys {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Verified<ClientCertVerified> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures_by_raw_key!();
}

impl ResolvesServerCert for KnownKeys {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let key = self.0.iter().find(|key| hello.server_name() == Some(&key.server_name))?;
        Some(Arc::clone(&key.pair))
    }

    fn only_raw_public_keys(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    /// Says whether the server, and whether the client, finished the handshake.
    async fn shake_hands(server: &DerivedKey, client: ClientConfig) -> (bool, bool) {
        let (near, far) = tokio::io::duplex(1 << 16);
        let acceptor = TlsAcceptor::from(Arc::new(server_config(vec![server.clone()]).unwrap()));
        let name = tls::server_name(&server.server_name).unwrap();
        let connect = TlsConnector::from(Arc::new(client)).connect(name, near);
        let (accepted, connected) = tokio::join!(acceptor.accept(far), connect);
        (accepted.is_ok(), connected.is_ok())
    }

    #[test]
    fn derivation_is_the_same_in_every_release() {
        let key = DerivedKey::new("shop", "hunter2").unwrap();
        assert_eq!(key.server_name, "aa5f6a5e3d02ab1cd166a15e39dd738f.leasehold");
        assert_eq!(
            hex::encode(&key.pair.cert[0][12..]),
            "d4f4cb64d5c9fd2f18759ac70b7f6bf57e8ba5b5cf89dd219e2d6e3c008bb944"
        );
    }

    /// The server name travels in the clear, and the public key is no secret either.
    #[tokio::test]
    async fn each_side_must_have_the_private_key() {
        let right = DerivedKey::new("shop", "right").unwrap();
        let wrong = DerivedKey::new("shop", "wrong").unwrap();
        assert_eq!(shake_hands(&right, right.client_config().unwrap()).await, (true, true));

        let copied_public_key = CertifiedKey::new(right.pair.cert.clone(), wrong.pair.key.clone());
        for pair in [wrong.pair, Arc::new(copied_public_key)] {
            let mut client = right.client_config().unwrap();
            client.client_auth_cert_resolver =
                Arc::new(AlwaysResolvesClientRawPublicKeys::new(pair.clone()));
            assert!(!shake_hands(&right, client).await.0);

            let server = DerivedKey { pair, ..right.clone() };
            assert!(!shake_hands(&server, right.client_config().unwrap()).await.1);
        }
    }
}
