//! Turns a client library's failure to reach its server into an [`Error`].

use crate::types::error::{Detail, Error};

impl Error {
    /// Reports a failure to talk to `store`, with its root cause in the message. It is
    /// [`Unauthenticated`](Self::Unauthenticated) if either side refused the other's certificate.
    pub fn transport(store: &str, error: impl std::error::Error + Send + Sync + 'static) -> Self {
        let chain =
            std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let root = chain.last().map(ToString::to_string).unwrap_or_default();
        let refusal = tls_refusal(&root);
        #[cfg(feature = "tls")]
        let refusal = crate::config::tls::rejection(&error).or(refusal);
        match refusal {
            Some(why) => Self::Unauthenticated(Detail::caused_by(
                format!("TLS with {store} failed: {why}"),
                error,
            )),
            None => Self::Unavailable(Detail::caused_by(
                format!("{store} is unavailable: {root}"),
                error,
            )),
        }
    }
}

/// Explains a TLS failure, if this is one. Client libraries wrap rustls's errors in ways that hide
/// the type, and keep the text.
fn tls_refusal(text: &str) -> Option<String> {
    const REFUSING_ALERTS: [&str; 7] = [
        "BadCertificate",
        "CertificateExpired",
        "CertificateRequired",
        "CertificateRevoked",
        "CertificateUnknown",
        "UnknownCA",
        "UnsupportedCertificate",
    ];
    let has_alert = |name: &str| text.contains(&format!("alert: {name}"));
    if REFUSING_ALERTS.into_iter().any(has_alert) {
        return Some(format!(
            "it refused this client's certificate, or the lack of one ({text}); use one that is \
             in date, and from an authority that it trusts"
        ));
    }
    text.contains("invalid peer certificate").then(|| text.to_owned())
}
