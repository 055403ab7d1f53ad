//! Which certificates are accepted, in handshakes that take place in memory.

use std::sync::Arc;

use lease_core::tls::{self, Identity, Rules, Trust};
use lease_testkit::servers::Certificates;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, KeyPair, NameConstraints,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

fn trusting(pem: &str) -> Trust {
    Trust::new("`tls-ca`", tls::certificates("`tls-ca`", pem.as_bytes()).unwrap())
}

/// Shows `chain` and signs with `key`, whether or not they belong together.
fn showing(chain: &str, key: &str) -> Arc<SingleCertAndKey> {
    let chain = tls::certificates("the chain", chain.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    let key = provider().key_provider.load_private_key(key).unwrap();
    Arc::new(CertifiedKey::new(chain, key).into())
}

#[allow(deprecated, reason = "it is the provider that connections use")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn server(chain: &str, key: &str) -> ServerConfig {
    let builder = ServerConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    builder.with_no_client_auth().with_cert_resolver(showing(chain, key))
}

fn deliver(from: &mut Connection, to: &mut Connection) -> Result<(), String> {
    let mut bytes = Vec::new();
    from.write_tls(&mut bytes).unwrap();
    let mut unread = &bytes[..];
    while !unread.is_empty() {
        to.read_tls(&mut unread).unwrap();
        to.process_new_packets()
            .map_err(|error| tls::rejection(&error).unwrap_or_else(|| error.to_string()))?;
    }
    Ok(())
}

fn handshake(client: ClientConfig, server: ServerConfig, host: &str) -> Result<(), String> {
    let host = tls::server_name(host).unwrap();
    let mut client = Connection::from(ClientConnection::new(Arc::new(client), host).unwrap());
    let mut server = Connection::from(ServerConnection::new(Arc::new(server)).unwrap());
    while client.is_handshaking() || server.is_handshaking() {
        deliver(&mut client, &mut server)?;
        deliver(&mut server, &mut client)?;
    }
    Ok(())
}

/// Connects with TLS 1.2 and 1.3, which must agree.
fn connect(trust: &Trust, server: &ServerConfig, host: &str) -> Result<(), String> {
    let [older, newer] = [&TLS12, &TLS13].map(|version| {
        let client = tls::client_config(trust.clone(), None, &[version]).unwrap();
        handshake(client, server.clone(), host)
    });
    assert_eq!(older, newer);
    newer
}

#[test]
fn server_without_the_key_of_its_certificate_is_refused() {
    let files = Certificates::new();
    for (certificate, root, rules) in [
        ("server.pem", "ca.pem", Rules::Standard),
        ("self-signed-ca.pem", "self-signed-ca.pem", Rules::Standard),
        ("server-v1.pem", "server-v1.pem", Rules::Standard),
        ("server-v1.pem", "ca.pem", Rules::AnyCertificate),
    ] {
        let trust = trusting(&files.read(root)).with_rules(rules);
        let with_key =
            |key| connect(&trust, &server(&files.read(certificate), &files.read(key)), "127.0.0.1");
        assert_eq!(with_key("server.key"), Ok(()), "{certificate}");
        assert!(with_key("client.key").unwrap_err().contains("BadSignature"), "{certificate}");
    }
}

#[test]
fn client_needs_a_trusted_certificate_and_its_key() {
    let files = Certificates::new();
    let trust = trusting(&files.read("ca.pem"));
    let [chain, key] = ["server.pem", "server.key"].map(|name| files.read(name));
    let identity = Identity::new("chain", chain.as_bytes(), "key", key.as_bytes()).unwrap();
    let server = tls::server_config(trust.clone(), identity).unwrap();
    for version in [&TLS12, &TLS13] {
        let anonymous = tls::client_config(trust.clone(), None, &[version]).unwrap();
        let connect_as = |chain, key| {
            let mut client = anonymous.clone();
            client.client_auth_cert_resolver = showing(&files.read(chain), &files.read(key));
            handshake(client, server.clone(), "localhost")
        };
        assert_eq!(connect_as("client.pem", "client.key"), Ok(()));
        assert!(connect_as("client.pem", "server.key").unwrap_err().contains("BadSignature"));
        assert!(connect_as("self-signed.pem", "server.key").unwrap_err().contains("not from"));
        assert!(handshake(anonymous, server.clone(), "localhost").is_err());
    }
}

#[test]
fn trusted_certificate_must_still_be_in_date_and_for_the_host() {
    let files = Certificates::new();
    for (certificate, host, words) in [
        ("self-signed-expired.pem", "127.0.0.1", "has expired"),
        ("expired.pem", "127.0.0.1", "has expired"),
        ("self-signed-ca.pem", "other.example", "is not for"),
        ("self-signed-common-name.pem", "localhost", "is not for"),
        // Its common name is the host, but it has other alternative names.
        ("other-name.pem", "127.0.0.1", "is not for"),
    ] {
        let pem = files.read(certificate);
        let refusal = connect(&trusting(&pem), &server(&pem, &files.read("server.key")), host);
        assert!(refusal.unwrap_err().contains(words), "{certificate}");
    }
}

#[test]
fn trusted_certificate_for_clients_cannot_serve() {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let pem = params.self_signed(&key).unwrap().pem();
    let refusal = connect(&trusting(&pem), &server(&pem, &key.serialize_pem()), "localhost");
    assert!(refusal.unwrap_err().contains("another use"));
}

#[test]
fn common_name_does_not_evade_name_constraints() {
    let authority = |name: &str, domain: Option<&str>| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.name_constraints = domain.map(|domain| NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName(domain.to_owned())],
            excluded_subtrees: Vec::new(),
        });
        params
    };
    let new_key = || KeyPair::generate().unwrap();
    let connect_below = |root_domain, issuer_domain| {
        let root = CertifiedIssuer::self_signed(authority("root", root_domain), new_key()).unwrap();
        let issuer = authority("issuer", issuer_domain);
        let issuer = CertifiedIssuer::signed_by(issuer, new_key(), &root).unwrap();
        let key = new_key();
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "db.example");
        let chain = params.signed_by(&key, &issuer).unwrap().pem() + &issuer.pem();
        let trust = trusting(&root.pem()).with_rules(Rules::CommonName);
        connect(&trust, &server(&chain, &key.serialize_pem()), "db.example")
    };
    assert_eq!(connect_below(None, None), Ok(()));
    assert!(connect_below(Some("other.example"), None).unwrap_err().contains("is not for"));
    assert!(connect_below(None, Some("other.example")).unwrap_err().contains("is not for"));
}
