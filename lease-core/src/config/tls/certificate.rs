//! The fields of a certificate that webpki does not read, or not in one of version 1.

use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use webpki::{EndEntityCert, KeyUsage};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{ExtendedKeyUsage, NameConstraints, SubjectAltName};
use x509_cert::{Certificate, TbsCertificate, Version};

/// A parsed certificate. Nothing in it has been verified.
pub(super) struct Fields(TbsCertificate);

impl Fields {
    pub(super) fn parse(certificate: &CertificateDer<'_>) -> Option<Self> {
        Some(Self(Certificate::from_der(certificate).ok()?.tbs_certificate))
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.0.version == Version::V1
    }

    pub(super) fn is_valid_at(&self, now: UnixTime) -> bool {
        let first = self.0.validity.not_before.to_unix_duration().as_secs();
        let last = self.0.validity.not_after.to_unix_duration().as_secs();
        (first..=last).contains(&now.as_secs())
    }

    /// Says whether it may be used for `usage`. One that lists no uses may be used for any.
    pub(super) fn allows(&self, usage: KeyUsage) -> bool {
        match self.0.get::<ExtendedKeyUsage>() {
            Ok(Some((_, ExtendedKeyUsage(uses)))) => {
                uses.iter().any(|oid| oid.arcs().map(|arc| arc as usize).eq(usage.oid_values()))
            }
            Ok(None) => true,
            Err(_) => false,
        }
    }

    pub(super) fn has_alternative_names(&self) -> bool {
        self.0.filter::<SubjectAltName>().next().is_some()
    }

    pub(super) fn has_name_constraints(&self) -> bool {
        self.0.filter::<NameConstraints>().next().is_some()
    }

    pub(super) fn has_common_name(&self, host: &ServerName<'_>) -> bool {
        let mut attributes = self.0.subject.0.iter().flat_map(|part| part.0.iter());
        let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
        let common_name = common_name.and_then(|name| str::from_utf8(name.value.value()).ok());
        common_name.is_some_and(|name| common_name_matches(name, host))
    }
}

/// Returns the public key in a certificate of any version.
pub(super) fn public_key(
    certificate: &CertificateDer<'_>,
) -> Option<SubjectPublicKeyInfoDer<'static>> {
    // For a certificate whose chain webpki checks, the key must be the one that webpki saw.
    if let Ok(version_3) = EndEntityCert::try_from(certificate) {
        return Some(version_3.subject_public_key_info());
    }
    Some(Fields::parse(certificate)?.0.subject_public_key_info.to_der().ok()?.into())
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
    use super::*;

    #[test]
    fn wildcard_stands_for_one_label_of_a_name() {
        let matches = |name, host| common_name_matches(name, &ServerName::try_from(host).unwrap());
        assert!(matches("*.Example.com", "db.example.com"));
        assert!(!matches("*.example.com", "example.com"));
        assert!(!matches("*.example.com", "a.db.example.com"));
        assert!(!matches("*.0.0.1", "127.0.0.1"));
    }
}
