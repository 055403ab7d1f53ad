//! Checks a server's certificate.
//!
//! rustls's own verifier is made for the web. It has no way to check the chain alone, and refuses the
//! certificates that PostgreSQL's manual makes: self-signed, of version 1, or named only by their
//! common name. Chains and signatures are still checked by its library, webpki.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, OtherError, SignatureScheme};
use webpki::{
    CertRevocationList, EndEntityCert, ExpirationPolicy, KeyUsage, RawPublicKeyEntity,
    RevocationOptionsBuilder,
};
use x509_cert::Certificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;

#[derive(Debug)]
pub(super) struct Verifier {
    /// With `None`, any certificate will do whose key the server has.
    pub(super) trust: Option<Trust>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(super) struct Trust {
    pub(super) roots: Vec<CertificateDer<'static>>,
    pub(super) revocations: Vec<CertRevocationList<'static>>,
    pub(super) checks_name: bool,
}

/// Why a certificate is refused, and what to do about it.
#[derive(Debug, thiserror::Error)]
pub(super) enum Rejection {
    #[error(
        "its certificate is not from a trusted authority; set `sslrootcert` to the certificate of \
         its authority, or to its own if that is self-signed"
    )]
    Untrusted,
    #[error(
        "its certificate is of version 1, whose chain cannot be checked; issue it again with a \
         subjectAltName, or add that very certificate to the file `sslrootcert`"
    )]
    Version1,
    #[error("its certificate is not for {0:?}; use a name that it has as the `host`")]
    OtherName(String),
    #[error("its certificate has expired, or is not valid yet")]
    OutOfDate,
    #[error("its certificate has been revoked")]
    Revoked,
    #[error("its certificate is not valid: {0}")]
    Other(webpki::Error),
}

impl From<webpki::Error> for Rejection {
    fn from(error: webpki::Error) -> Self {
        use webpki::Error::*;
        match error {
            UnknownIssuer | CaUsedAsEndEntity => Self::Untrusted,
            UnsupportedCertVersion => Self::Version1,
            CertExpired { .. } | CertNotValidYet { .. } => Self::OutOfDate,
            CertRevoked => Self::Revoked,
            other => Self::Other(other),
        }
    }
}

impl From<Rejection> for rustls::Error {
    fn from(rejection: Rejection) -> Self {
        CertificateError::Other(OtherError(Arc::new(rejection))).into()
    }
}

impl Trust {
    fn check_chain(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Rejection> {
        let anchors = self.roots.iter().filter_map(|it| webpki::anchor_from_trusted_cert(it).ok());
        let anchors: Vec<_> = anchors.collect();
        let lists: Vec<_> = self.revocations.iter().collect();
        // The builder fails only if there is no list.
        let revocation = RevocationOptionsBuilder::new(&lists).ok();
        let revocation =
            revocation.map(|it| it.with_expiration_policy(ExpirationPolicy::Enforce).build());
        EndEntityCert::try_from(certificate)?.verify_for_usage(
            algorithms.all,
            &anchors,
            intermediates,
            now,
            KeyUsage::server_auth(),
            revocation,
            None,
        )?;
        Ok(())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        // A certificate that is itself trusted needs no chain.
        if trust.roots.contains(certificate) {
            check_dates(&parse(certificate)?, now)?;
        } else {
            trust.check_chain(certificate, intermediates, now, &self.algorithms)?;
        }
        if trust.checks_name && !has_name(certificate, host)? {
            return Err(Rejection::OtherName(host.to_str().into_owned()).into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(Rejection::from)?;
        // In TLS 1.2 a scheme does not fix the curve, so it stands for several algorithms.
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|it| key.verify_signature(*it, message, signed.signature()).is_ok()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(certificate: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)
}

fn public_key(
    certificate: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    if let Ok(version_3) = EndEntityCert::try_from(certificate) {
        return Ok(version_3.subject_public_key_info());
    }
    let key = parse(certificate)?.tbs_certificate.subject_public_key_info.to_der();
    Ok(key.map_err(|_| CertificateError::BadEncoding)?.into())
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), Rejection> {
    let validity = certificate.tbs_certificate.validity;
    let first = validity.not_before.to_unix_duration().as_secs();
    let last = validity.not_after.to_unix_duration().as_secs();
    if (first..=last).contains(&now.as_secs()) { Ok(()) } else { Err(Rejection::OutOfDate) }
}

/// Looks for `host` among the alternative names, or in the common name if there are none.
fn has_name(
    certificate: &CertificateDer<'_>,
    host: &ServerName<'_>,
) -> Result<bool, CertificateError> {
    let version_3 = EndEntityCert::try_from(certificate);
    if version_3.is_ok_and(|it| it.verify_is_valid_for_subject_name(host).is_ok()) {
        return Ok(true);
    }
    let fields = parse(certificate)?.tbs_certificate;
    if fields.filter::<SubjectAltName>().next().is_some() {
        return Ok(false);
    }
    let mut attributes = fields.subject.0.iter().flat_map(|part| part.0.iter());
    let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
    let common_name = common_name.and_then(|name| str::from_utf8(name.value.value()).ok());
    Ok(common_name.is_some_and(|name| common_name_matches(name, host)))
}

/// Compares a common name with a host. A leading `*` stands for one label of a DNS name.
fn common_name_matches(name: &str, host: &ServerName<'_>) -> bool {
    match (name.strip_prefix("*."), host) {
        (Some(domain), ServerName::DnsName(host)) => {
            host.as_ref().split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
        }
        _ => name.eq_ignore_ascii_case(&host.to_str()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use lease_testkit::servers::Certificates;
    use rustls::pki_types::pem::PemObject;

    use super::*;

    #[test]
    fn expired_certificate_is_refused_even_if_it_is_itself_trusted() {
        let files = Certificates::new();
        let read = |name| CertificateDer::from_pem_file(files.file(name)).unwrap();
        #[allow(deprecated, reason = "it is the provider that connections use")]
        let algorithms = rustls::crypto::ring::default_provider().signature_verification_algorithms;
        let host = ServerName::try_from("localhost").unwrap();
        let far_future = UnixTime::since_unix_epoch(Duration::from_secs(100_000_000_000));
        for root in ["ca.pem", "server.pem"] {
            let trust = Trust { roots: vec![read(root)], revocations: vec![], checks_name: true };
            let verifier = Verifier { trust: Some(trust), algorithms };
            let verify =
                |now| verifier.verify_server_cert(&read("server.pem"), &[], &host, &[], now);
            verify(UnixTime::now()).unwrap();
            assert!(format!("{:?}", verify(far_future)).contains("OutOfDate"), "{root}");
        }
    }

    #[test]
    fn wildcard_stands_for_one_label_of_a_name() {
        let matches = |name, host| common_name_matches(name, &ServerName::try_from(host).unwrap());
        assert!(matches("*.Example.com", "db.example.com"));
        assert!(!matches("*.example.com", "example.com"));
        assert!(!matches("*.example.com", "a.db.example.com"));
        assert!(!matches("*.0.0.1", "127.0.0.1"));
    }
}
