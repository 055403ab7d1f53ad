//! Certificates as people make them, with etcdctl as the oracle.

use lease_core::Error;
use lease_testkit::servers::{Certificates, Etcd};
use lease_testkit::{Scene, soon};

use crate::scene;

struct Setup {
    files: Certificates,
    server: std::sync::Arc<Etcd>,
    scene: Scene,
}

impl Setup {
    async fn start() -> Self {
        let files = Certificates::new();
        let (server, scene) = scene(Etcd::builder().mutual_tls(&files).start().await);
        Self { files, server, scene }
    }

    /// Makes the server show another certificate to new connections.
    fn show(&self, certificate: &str) {
        self.server.host.write("server.pem", self.files.read(certificate));
    }

    /// Says whether etcdctl connects with these files: the authority, a certificate and its key.
    async fn oracle_connects(&self, files: [&str; 3]) -> bool {
        let host = &self.server.host;
        let [ca, cert, key] =
            files.map(|name| host.write(&format!("oracle/{name}"), self.files.read(name)));
        let url = format!("https://{}", host.address(0));
        let tls = ["--cacert", &ca, "--cert", &cert, "--key", &key];
        let get = ["etcdctl", "--endpoints", &url, "--command-timeout=3s", "get", "x"];
        host.run(&[&get[..], &tls].concat()).await.is_ok()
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
    let setup = Setup::start().await;
    for certificate in ["self-signed.pem", "self-signed-ca.pem"] {
        setup.show(certificate);
        setup.assert_both_connect(trusting(certificate)).await;
    }
    setup.assert_both_refuse(trusting("ca.pem"), "set `tls-ca`").await;
}

#[tokio::test]
async fn flawed_server_certificate_is_explained() {
    let setup = Setup::start().await;
    for (certificate, words) in [
        ("expired.pem", "has expired"),
        ("other-name.pem", "is not for \"127.0.0.1\""),
        ("common-name.pem", "with a subjectAltName"),
    ] {
        setup.show(certificate);
        setup.assert_both_refuse(trusting("ca.pem"), words).await;
    }
}
