//! The conformance suite over TLS, and certificates that cannot be used.

use std::sync::Arc;

use lease_testkit::servers::{Certificates, ZooKeeper};
use lease_testkit::{assert_release_hands_over, conformance, soon};
use tokio::sync::OnceCell;

use crate::sessions::assert_given_up_clients_leave_nothing;
use crate::{LOGIN, OnZooKeeper, RARE_POLLS};

/// Starts a server that shows this one of the [`Certificates`].
async fn showing(certificate: &str) -> OnZooKeeper {
    let files = Certificates::new();
    let server = ZooKeeper::builder().mutual_tls(&files, certificate).start().await;
    OnZooKeeper { certificates: Some(Arc::new(files)), ..OnZooKeeper::new(Arc::new(server)) }
}

async fn shared() -> OnZooKeeper {
    static SHARED: OnceCell<OnZooKeeper> = OnceCell::const_new();
    let shared = SHARED.get_or_init(|| showing("server.pem")).await.clone();
    OnZooKeeper { certificates: shared.certificates, ..OnZooKeeper::new(shared.server) }
}

conformance!(suite, shared().await, alone: showing("server.pem").await, has: [Queue, SideRecords]);

/// Sets each key to the text of a file, and expects a permanent error with these words.
async fn assert_refused(zookeeper: &OnZooKeeper, files: &[(&str, &str)], words: &str) {
    let certificates = zookeeper.certificates.as_ref().unwrap();
    let texts: Vec<_> = files.iter().map(|(key, file)| (*key, certificates.read(file))).collect();
    let keys: Vec<_> = texts.iter().map(|(key, text)| (*key, text.as_str())).collect();
    let node = zookeeper.scene().lasting_node_with("a", &keys).await;
    let error = soon("it gives up", node.lease.hold()).await.unwrap_err();
    assert!(error.to_string().contains(words), "{files:?}: {error}");
}

#[tokio::test]
async fn unusable_client_certificate_is_explained() {
    let zookeeper = shared().await;
    zookeeper.certificates.as_ref().unwrap().encrypt_client_key();
    assert_refused(&zookeeper, &[("tls-cert", "client-v1.pem")], "version 1").await;
    assert_refused(&zookeeper, &[("tls-key", "server.key")], "is not the key of").await;
    assert_refused(&zookeeper, &[("tls-key", "encrypted.key")], "openssl pkey").await;
    let expired = [("tls-cert", "expired.pem"), ("tls-key", "server.key")];
    assert_refused(&zookeeper, &expired, "client's certificate").await;
}

#[tokio::test]
async fn unusable_server_certificate_is_explained() {
    assert_refused(&shared().await, &[("tls-ca", "self-signed.pem")], "set `tls-ca`").await;
    assert_refused(&showing("other-name.pem").await, &[], "is not for").await;
    let authority = "self-signed-ca.pem";
    assert_refused(&showing(authority).await, &[("tls-ca", authority)], "CA:FALSE").await;
}

#[tokio::test]
async fn digest_user_owns_its_nodes() {
    let zookeeper = shared().await;
    let a = zookeeper.scene().lasting_node_with("a", &LOGIN).await;
    a.inspector().check_health().await.unwrap();
    let acl = zookeeper.server.cli(&["getAcl", &format!("{}/leases", zookeeper.root)]).await;
    assert!(acl.unwrap().contains("'digest,'app:"));
}

#[tokio::test]
async fn given_up_clients_leave_no_session_and_no_retry_loop() {
    assert_given_up_clients_leave_nothing(&showing("server.pem").await).await;
}

/// That takes a watch on the lease's data, and one on its children.
#[tokio::test]
async fn former_waiter_hands_over() {
    let scene = shared().await.scene();
    let a = scene.lasting_node_with("a", &RARE_POLLS).await;
    let b = scene.lasting_node_with("b", &RARE_POLLS).await;
    let c = scene.lasting_node_with("c", &RARE_POLLS).await;
    assert_release_hands_over([a, b, c]).await;
}
