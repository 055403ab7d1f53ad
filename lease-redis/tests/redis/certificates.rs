//! Certificates as people make them, with redis-cli as the oracle.

use lease_core::Error;
use lease_testkit::servers::{Certificates, Redis, Topology};
use lease_testkit::{Scene, soon};

use crate::OnRedis;

struct Setup {
    files: Certificates,
    server: std::sync::Arc<Redis>,
    scene: Scene,
}

impl Setup {
    async fn start() -> Self {
        let files = Certificates::new();
        let redis = OnRedis::alone(Redis::builder(Topology::Standalone).mutual_tls(&files)).await;
        let scene = redis.scene();
        Self { files, server: redis.server, scene }
    }

    /// Makes the server show another certificate to new connections.
    async fn show(&self, certificate: &str) {
        let file = self.server.host.write(certificate, self.files.read(certificate));
        assert_eq!(
            self.server.cli(0, &["config", "set", "tls-cert-file", &file]).await.trim(),
            "OK"
        );
    }

    /// Says whether redis-cli connects with these files: the authority, a certificate and its key.
    async fn oracle_connects(&self, files: [&str; 3]) -> bool {
        let host = &self.server.host;
        let [ca, cert, key] =
            files.map(|name| host.write(&format!("oracle/{name}"), self.files.read(name)));
        let port = host.address(0).port().to_string();
        let tls = ["--tls", "--cacert", &ca, "--cert", &cert, "--key", &key];
        let answer = host.run(&[&["redis-cli", "-p", &port], &tls[..], &["ping"]].concat()).await;
        answer.is_ok_and(|answer| answer.contains("PONG"))
    }

    /// Takes a lease with these files. An error that is not permanent would never end the wait.
    async fn hold(&self, files: [&str; 3]) -> Result<(), Error> {
        let [ca, cert, key] = files.map(|name| self.files.read(name));
        let keys = [("tls-ca", &*ca), ("tls-cert", &cert), ("tls-key", &key)];
        let node = self.scene.lasting_node_with("a", &keys).await;
        let guard = soon("it holds the lease or gives up", node.lease.hold()).await?;
        guard.release().await.map(drop)
    }

    async fn assert_both_connect(&self, files: [&str; 3]) {
        assert!(self.oracle_connects(files).await, "{files:?}");
        self.hold(files).await.unwrap_or_else(|error| panic!("{files:?}: {error}"));
    }

    async fn assert_refused(&self, files: [&str; 3], words: &str) {
        let error = self.hold(files).await.unwrap_err();
        assert!(!error.is_transient() && error.to_string().contains(words), "{files:?}: {error}");
    }

    async fn assert_both_refuse(&self, files: [&str; 3], words: &str) {
        assert!(!self.oracle_connects(files).await, "{files:?}");
        self.assert_refused(files, words).await;
    }
}

fn trusting(authority: &str) -> [&str; 3] {
    [authority, "client.pem", "client.key"]
}

#[tokio::test]
async fn client_certificate_of_version_1_works() {
    Setup::start().await.assert_both_connect(["ca.pem", "client-v1.pem", "client.key"]).await;
}

#[tokio::test]
async fn unusable_key_is_explained() {
    let setup = Setup::start().await;
    setup.assert_both_refuse(["ca.pem", "client.pem", "server.key"], "is not the key of").await;
    setup.files.encrypt_client_key();
    setup.assert_refused(["ca.pem", "client.pem", "encrypted.key"], "openssl pkey").await;
}

#[tokio::test]
async fn client_certificate_that_the_server_refuses_is_explained() {
    let setup = Setup::start().await;
    setup.assert_both_refuse(["ca.pem", "expired.pem", "server.key"], "client's certificate").await;
}

#[tokio::test]
async fn self_signed_server_works_once_it_is_trusted() {
    for certificate in ["self-signed.pem", "self-signed-ca.pem", "self-signed-common-name.pem"] {
        let setup = Setup::start().await;
        setup.show(certificate).await;
        setup.assert_both_connect(trusting(certificate)).await;
        setup.assert_both_refuse(trusting("ca.pem"), "set `tls-ca`").await;
    }
}

/// redis-cli checks no name, so that any certificate of the authority can pose as the server.
#[tokio::test]
async fn flawed_server_certificate_is_explained() {
    let setup = Setup::start().await;
    for (certificate, words) in [
        ("other-name.pem", "is not for \"127.0.0.1\""),
        ("common-name.pem", "with a subjectAltName"),
        ("server-v1.pem", "version 1"),
    ] {
        setup.show(certificate).await;
        assert!(setup.oracle_connects(trusting("ca.pem")).await);
        setup.assert_refused(trusting("ca.pem"), words).await;
    }
    setup.show("expired.pem").await;
    setup.assert_both_refuse(trusting("ca.pem"), "has expired").await;
}
