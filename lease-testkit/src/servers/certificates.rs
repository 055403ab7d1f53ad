use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};

use super::Scratch;

/// A new certificate authority, with a certificate for `127.0.0.1` and one for a client, as files.
#[derive(Debug)]
pub struct Certificates(Scratch);

impl Certificates {
    /// Makes the keys and certificates.
    pub fn new() -> Self {
        let folder = Scratch::new();
        let named = |name: &str, hosts: &[&str]| {
            let hosts: Vec<_> = hosts.iter().map(|host| host.to_string()).collect();
            let mut params = CertificateParams::new(hosts).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let mut authority = named(&format!("authority-{}", fastrand::u64(..)), &[]);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(folder.join("ca.pem"), authority.pem()).unwrap();

        for name in ["server", "client"] {
            let (mut params, key) =
                (named(name, &["127.0.0.1", "localhost"]), KeyPair::generate().unwrap());
            params.extended_key_usages =
                vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
            let certificate = params.signed_by(&key, &authority).unwrap();
            std::fs::write(folder.join(format!("{name}.pem")), certificate.pem()).unwrap();
            std::fs::write(folder.join(format!("{name}.key")), key.serialize_pem()).unwrap();
        }
        Self(folder)
    }

    /// One of `ca.pem`, `server.pem`, `server.key`, `client.pem` and `client.key`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// The files' names and contents, for a server's own folder.
    pub(super) fn contents(&self) -> Vec<(&'static str, Vec<u8>)> {
        let names = ["ca.pem", "server.pem", "server.key", "client.pem", "client.key"];
        names.map(|name| (name, std::fs::read(self.file(name)).unwrap())).into()
    }
}

impl Default for Certificates {
    fn default() -> Self {
        Self::new()
    }
}
