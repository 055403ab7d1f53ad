use std::path::PathBuf;
use std::process::Command;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, SigningKey, date_time_ymd,
};
use x509_cert::der::asn1::BitString;
use x509_cert::der::{Decode, Encode};

use super::Scratch;

const HOSTS: [&str; 2] = ["127.0.0.1", "localhost"];

/// A new certificate authority, with certificates for a server at `127.0.0.1` and a client, as files.
///
/// | file | what it is |
/// | --- | --- |
/// | `ca.pem` | the authority |
/// | `server.pem`, `server.key`, `client.pem`, `client.key` | what the authority issued |
/// | `client-v1.pem` | for `client.key`, of version 1 |
///
/// The rest are for `server.key`:
///
/// | file | what it is |
/// | --- | --- |
/// | `server-v1.pem` | of version 1 |
/// | `expired.pem`, `other-name.pem` | issued, but out of date or for another host |
/// | `common-name.pem` | issued, with the host only as its common name |
/// | `self-signed.pem` | its own issuer |
/// | `self-signed-ca.pem` | also marked as an authority, as by `openssl req -x509` |
/// | `self-signed-common-name.pem`, `self-signed-expired.pem` | like the last, with one more flaw |
#[derive(Debug)]
pub struct Certificates(Scratch);

type Authority = CertifiedIssuer<'static, KeyPair>;

impl Certificates {
    /// Makes the keys and certificates.
    pub fn new() -> Self {
        let name = format!("authority-{}", fastrand::u64(..));
        let params = as_authority(named(&name, &[]));
        let authority = Authority::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let files = Self(Scratch::new());
        files.write("ca.pem", authority.pem());
        files.write_client(&authority);
        files.write_server(&authority);
        files
    }

    /// Returns the path of one of the files.
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Returns the text of one of the files.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.file(name)).unwrap()
    }

    /// Writes `encrypted.key`, which is `client.key` under a passphrase. It needs `openssl`.
    pub fn encrypt_client_key(&self) {
        let arguments = "pkey -in client.key -aes256 -passout pass:hunter2 -out encrypted.key";
        let mut openssl = Command::new("openssl");
        openssl.current_dir(self.file("")).args(arguments.split(' '));
        assert!(openssl.status().unwrap().success());
    }

    /// Returns the names and contents of the usual files, for a server's own folder.
    pub(super) fn contents(&self) -> Vec<(&'static str, Vec<u8>)> {
        let names =
            ["ca.pem", "server.pem", "server.key", "client.pem", "client-v1.pem", "client.key"];
        names.map(|name| (name, self.read(name).into_bytes())).into()
    }

    fn write(&self, name: &str, text: String) {
        std::fs::write(self.file(name), text).unwrap();
    }

    fn write_client(&self, authority: &Authority) {
        let key = KeyPair::generate().unwrap();
        let certificate = for_tls("client", &HOSTS).signed_by(&key, authority).unwrap();
        self.write("client.key", key.serialize_pem());
        self.write("client.pem", certificate.pem());
        self.write("client-v1.pem", as_version_1(&certificate, authority));
    }

    fn write_server(&self, authority: &Authority) {
        let key = KeyPair::generate().unwrap();
        self.write("server.key", key.serialize_pem());
        let usual = for_tls("server", &HOSTS);
        let common_name = for_tls(HOSTS[0], &[]);
        let mut expired = usual.clone();
        expired.not_after = date_time_ymd(2001, 1, 1);

        let issue = |params: &CertificateParams| params.signed_by(&key, authority).unwrap();
        self.write("server.pem", issue(&usual).pem());
        self.write("server-v1.pem", as_version_1(&issue(&common_name), authority));
        self.write("expired.pem", issue(&expired).pem());
        self.write("other-name.pem", issue(&for_tls(HOSTS[0], &["other.example"])).pem());
        self.write("common-name.pem", issue(&common_name).pem());

        let self_sign = |params: CertificateParams| params.self_signed(&key).unwrap().pem();
        self.write("self-signed.pem", self_sign(usual.clone()));
        self.write("self-signed-ca.pem", self_sign(as_authority(usual)));
        self.write("self-signed-common-name.pem", self_sign(as_authority(common_name)));
        self.write("self-signed-expired.pem", self_sign(as_authority(expired)));
    }
}

impl Default for Certificates {
    fn default() -> Self {
        Self::new()
    }
}

fn named(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|host| host.to_string()).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn for_tls(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params = named(common_name, hosts);
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params
}

fn as_authority(mut params: CertificateParams) -> CertificateParams {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

/// Issues a certificate again with no extensions, as `openssl x509 -req` does before OpenSSL 3.2.
fn as_version_1(certificate: &Certificate, authority: &Authority) -> String {
    let mut certificate = x509_cert::Certificate::from_der(certificate.der()).unwrap();
    certificate.tbs_certificate.version = x509_cert::Version::V1;
    certificate.tbs_certificate.extensions = None;
    let signature = authority.key().sign(&certificate.tbs_certificate.to_der().unwrap()).unwrap();
    certificate.signature = BitString::from_bytes(&signature).unwrap();
    pem::encode(&pem::Pem::new("CERTIFICATE", certificate.to_der().unwrap()))
}
