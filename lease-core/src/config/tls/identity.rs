//! This side's own certificate and key.

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;

use super::certificate::{Fields, public_key};
use super::{certificates, invalid, provider};
use crate::types::error::Result;

/// A certificate with its chain, and the key that belongs to it.
#[derive(Clone, Debug)]
pub struct Identity {
    certified_key: CertifiedKey,
    chain_setting: String,
}

impl Identity {
    /// Reads a chain in PEM, and a key in PEM or DER. The two settings name them in errors.
    ///
    /// The certificate may be of any version, since it is for the peer to judge.
    pub fn new(chain_setting: &str, chain: &[u8], key_setting: &str, key: &[u8]) -> Result<Self> {
        let chain = certificates(chain_setting, chain)?;
        let certified = public_key(&chain[0])
            .ok_or_else(|| invalid(format!("{chain_setting} has a damaged certificate")))?;

        // PKCS #8 has that word in its label, and OpenSSL's older form in a header.
        if str::from_utf8(key).is_ok_and(|text| text.contains("ENCRYPTED")) {
            return Err(invalid(format!(
                "{key_setting} is encrypted; remove its passphrase with `openssl pkey`"
            )));
        }
        // The parsers' own errors can quote part of the key.
        let key = PrivateKeyDer::from_pem_slice(key).or_else(|_| key.to_vec().try_into()).ok();
        let key = key.and_then(|key| provider().key_provider.load_private_key(key).ok());
        let key = key.ok_or_else(|| {
            invalid(format!(
                "{key_setting} has no usable private key; it takes RSA of 2048 to 4096 bits, \
                 ECDSA on P-256 or P-384, or Ed25519"
            ))
        })?;
        if key.public_key().is_some_and(|public| public != certified) {
            return Err(invalid(format!(
                "{key_setting} is not the key of the first certificate in {chain_setting}; \
                 use the key that it was issued for"
            )));
        }
        let certified_key = CertifiedKey::new(chain, key);
        Ok(Self { certified_key, chain_setting: chain_setting.to_owned() })
    }

    /// Refuses a certificate of version 1, for a `user` that would fail on it with no explanation.
    pub fn require_version_3(&self, user: &str) -> Result<()> {
        if Fields::parse(&self.certified_key.cert[0]).is_some_and(|it| it.is_version_1()) {
            return Err(invalid(format!(
                "{} is a certificate of version 1, which {user} cannot use; issue it again with \
                 an extension, such as a subjectAltName in the `-extfile` of `openssl x509 -req`",
                self.chain_setting
            )));
        }
        Ok(())
    }

    pub(super) fn into_certified_key(self) -> CertifiedKey {
        self.certified_key
    }
}
