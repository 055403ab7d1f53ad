//! Which certificates of a peer are accepted.
//!
//! webpki checks every chain. This adds two things to it. A certificate that the user trusts
//! directly needs no chain, because whoever has its key could issue one anyway. And in some cases
//! the common name stands in for missing alternative names.

use std::error::Error;
use std::io;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::{CertificateError, OtherError};
use webpki::{
    CertRevocationList, EndEntityCert, ExpirationPolicy, KeyUsage, RevocationOptionsBuilder,
};

use super::certificate::Fields;

/// How a peer's certificate is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    /// rustls's own rules. They explain a failure of a library that takes no other.
    Web,
    /// Also accepts a certificate that is itself trusted, even with only a common name.
    Standard,
    /// Also accepts a common name in an issued certificate, as psql's `verify-full` does.
    CommonName,
    /// Checks no name, as psql's `verify-ca` does.
    AnyName,
    /// Accepts any certificate whose key the peer has. That stops only an eavesdropper.
    AnyCertificate,
}

/// The trusted certificates, and the rules for using them.
#[derive(Clone, Debug)]
pub struct Trust {
    setting: &'static str,
    roots: Vec<CertificateDer<'static>>,
    revocations: Arc<[CertRevocationList<'static>]>,
    rules: Rules,
}

/// What a peer showed in a handshake, and what to check it with.
pub(super) struct Presented<'a> {
    pub(super) certificate: &'a CertificateDer<'a>,
    pub(super) intermediates: &'a [CertificateDer<'a>],
    pub(super) usage: KeyUsage,
    pub(super) now: UnixTime,
    pub(super) algorithms: &'a [&'a dyn SignatureVerificationAlgorithm],
}

/// Why a certificate is trusted.
#[derive(Clone, Copy)]
enum Basis {
    /// It is one of the trusted certificates.
    Direct,
    /// It has a chain to one of them, in which an authority may be limited to certain names.
    Chain { has_name_constraints: bool },
}

/// Why a certificate is refused, and what to do about it.
#[derive(Debug, thiserror::Error)]
pub(super) enum Rejection {
    #[error(
        "its certificate is not from a trusted authority; set {0} to the certificate of its \
         authority, or to its own if that is self-signed"
    )]
    Untrusted(&'static str),
    #[error(
        "its certificate is marked as an authority's, which this store's client library refuses \
         from a server; issue it again with basicConstraints=CA:FALSE"
    )]
    Authority,
    #[error(
        "its certificate is of version 1, whose chain cannot be checked; issue it again with a \
         subjectAltName"
    )]
    Version1,
    #[error("its certificate is not for {0:?}; connect by a name that it has")]
    OtherName(String),
    #[error("its certificate is not for {0:?}; issue it again with a subjectAltName for that host")]
    NoAlternativeName(String),
    #[error("its certificate has expired, or is not valid yet; renew it, or correct the clock")]
    OutOfDate,
    #[error("its certificate is for another use; issue it again with that extendedKeyUsage")]
    OtherUsage,
    #[error("its certificate has been revoked")]
    Revoked,
    #[error("its certificate is not valid: {0}")]
    Other(webpki::Error),
}

impl Trust {
    /// Trusts `roots` by the standard rules. `setting` is where the user can name others.
    pub fn new(setting: &'static str, roots: Vec<CertificateDer<'static>>) -> Self {
        Self { setting, roots, revocations: Arc::default(), rules: Rules::Standard }
    }

    /// Changes the rules.
    #[must_use]
    pub fn with_rules(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    /// Checks chains also against these lists, which must then cover every issuer.
    #[must_use]
    pub fn with_revocations(self, lists: Vec<CertRevocationList<'static>>) -> Self {
        Self { revocations: lists.into(), ..self }
    }

    /// Returns the trusted certificates.
    pub fn roots(&self) -> &[CertificateDer<'static>] {
        &self.roots
    }

    /// Checks a certificate, and that it is for `host` if there is one.
    pub(super) fn check(
        &self,
        presented: &Presented<'_>,
        host: Option<&ServerName<'_>>,
    ) -> Result<(), Rejection> {
        if self.rules == Rules::AnyCertificate {
            return Ok(());
        }
        let basis = self.check_issuer(presented)?;
        match host {
            Some(host) if self.rules != Rules::AnyName => {
                self.check_name(presented.certificate, host, basis)
            }
            _ => Ok(()),
        }
    }

    fn check_issuer(&self, presented: &Presented<'_>) -> Result<Basis, Rejection> {
        use webpki::Error::*;
        let is_root = self.roots.contains(presented.certificate);
        let is_direct = is_root && self.rules != Rules::Web;
        // The chain comes first, so that what it shows, such as a revocation, counts in any case.
        match self.check_chain(presented) {
            Ok(_) if is_direct => Ok(Basis::Direct),
            Ok(basis) => Ok(basis),
            Err(UnknownIssuer | CaUsedAsEndEntity | UnsupportedCertVersion) if is_direct => {
                check_alone(presented).map(|()| Basis::Direct)
            }
            Err(CaUsedAsEndEntity) if self.rules == Rules::Web => Err(Rejection::Authority),
            Err(UnknownIssuer | CaUsedAsEndEntity) => Err(Rejection::Untrusted(self.setting)),
            Err(UnsupportedCertVersion) => Err(Rejection::Version1),
            Err(CertExpired { .. } | CertNotValidYet { .. }) => Err(Rejection::OutOfDate),
            Err(RequiredEkuNotFoundContext(_)) => Err(Rejection::OtherUsage),
            Err(CertRevoked) => Err(Rejection::Revoked),
            Err(other) => Err(Rejection::Other(other)),
        }
    }

    fn check_chain(&self, presented: &Presented<'_>) -> Result<Basis, webpki::Error> {
        let anchors = self.roots.iter().filter_map(|it| webpki::anchor_from_trusted_cert(it).ok());
        let anchors: Vec<_> = anchors.collect();
        let lists: Vec<_> = self.revocations.iter().collect();
        // The builder fails only if there is no list.
        let revocation = RevocationOptionsBuilder::new(&lists).ok();
        let revocation =
            revocation.map(|it| it.with_expiration_policy(ExpirationPolicy::Enforce).build());
        let certificate = EndEntityCert::try_from(presented.certificate)?;
        let path = certificate.verify_for_usage(
            presented.algorithms,
            &anchors,
            presented.intermediates,
            presented.now,
            presented.usage,
            revocation,
            None,
        )?;
        let has_name_constraints = path.anchor().name_constraints.is_some()
            || path.intermediate_certificates().any(|issuer| {
                Fields::parse(&issuer.der()).is_none_or(|it| it.has_name_constraints())
            });
        Ok(Basis::Chain { has_name_constraints })
    }

    fn check_name(
        &self,
        certificate: &CertificateDer<'_>,
        host: &ServerName<'_>,
        basis: Basis,
    ) -> Result<(), Rejection> {
        let version_3 = EndEntityCert::try_from(certificate);
        if version_3.is_ok_and(|it| it.verify_is_valid_for_subject_name(host).is_ok()) {
            return Ok(());
        }
        let name = host.to_str().into_owned();
        let Some(fields) = Fields::parse(certificate).filter(|it| !it.has_alternative_names())
        else {
            return Err(Rejection::OtherName(name));
        };
        let common_name_counts = match basis {
            Basis::Direct => true,
            // webpki applies constraints to alternative names only, so a common name would evade them.
            Basis::Chain { has_name_constraints } => {
                self.rules == Rules::CommonName && !has_name_constraints
            }
        };
        if common_name_counts && fields.has_common_name(host) {
            Ok(())
        } else {
            Err(Rejection::NoAlternativeName(name))
        }
    }
}

/// Checks what a certificate says about itself.
fn check_alone(presented: &Presented<'_>) -> Result<(), Rejection> {
    let fields =
        Fields::parse(presented.certificate).ok_or(Rejection::Other(webpki::Error::BadDer))?;
    if !fields.is_valid_at(presented.now) {
        return Err(Rejection::OutOfDate);
    }
    if !fields.allows(presented.usage) {
        return Err(Rejection::OtherUsage);
    }
    Ok(())
}

impl From<Rejection> for rustls::Error {
    fn from(rejection: Rejection) -> Self {
        CertificateError::Other(OtherError(Arc::new(rejection))).into()
    }
}

/// Says why a [`Trust`] refused the peer's certificate, if that is among the causes of `error`.
pub fn rejection(error: &(dyn Error + 'static)) -> Option<String> {
    if let Some(rustls::Error::InvalidCertificate(CertificateError::Other(OtherError(other)))) =
        error.downcast_ref()
    {
        return other.downcast_ref::<Rejection>().map(Rejection::to_string);
    }
    // The `source` of an I/O error skips the error that it wraps.
    match error.downcast_ref::<io::Error>() {
        Some(error) => rejection(error.get_ref()?),
        None => rejection(error.source()?),
    }
}
