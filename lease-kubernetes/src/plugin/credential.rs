//! What a credential plugin gives.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use kube::config::AuthInfo;
use secrecy::{ExposeSecret, SecretString};

/// A token, a client certificate, or both.
pub(crate) struct Credential {
    token: Option<SecretString>,
    certificate: Option<Certificate>,
    pub(super) expiry: Option<SystemTime>,
    is_refused: AtomicBool,
}

/// A client certificate and its key, as PEM.
pub(super) struct Certificate {
    pub(super) chain: String,
    pub(super) key: SecretString,
}

impl Credential {
    pub(super) fn new(
        token: Option<SecretString>,
        certificate: Option<Certificate>,
        expiry: Option<SystemTime>,
    ) -> Self {
        // If it seems expired from the start, this host's clock may be ahead. The server decides.
        let expiry = expiry.filter(|expiry| *expiry > SystemTime::now());
        Self { token, certificate, expiry, is_refused: AtomicBool::new(false) }
    }

    /// Puts it into a kubeconfig's user.
    pub(crate) fn apply_to(&self, login: &mut AuthInfo) {
        login.token.clone_from(&self.token);
        if let Some(Certificate { chain, key }) = &self.certificate {
            login.client_certificate_data = Some(BASE64.encode(chain));
            login.client_key_data = Some(BASE64.encode(key.expose_secret()).into());
        }
    }

    /// Notes that the server has answered it with 401, so that the plugin is run again.
    pub(crate) fn mark_refused(&self) {
        self.is_refused.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_usable(&self) -> bool {
        let has_expired = self.expiry.is_some_and(|expiry| expiry <= SystemTime::now());
        !has_expired && !self.is_refused.load(Ordering::Relaxed)
    }
}
