//! SASL, with and without TLS.

use std::sync::Arc;

use lease_core::Error;
use lease_testkit::WAIT_LIMIT;
use lease_testkit::servers::{Certificates, ZooKeeper};

use crate::{LOGIN, OnZooKeeper};

const SASL: [(&str, &str); 3] = [LOGIN[0], LOGIN[1], ("sasl", "digest-md5")];

async fn refusal(zookeeper: &OnZooKeeper, keys: &[(&str, &str)]) -> Error {
    let node = zookeeper.scene().node_with("b", keys).await;
    // A refusal that overtakes the handshake shows as a lost connection, which this call outlasts.
    node.lease.hold_timeout(WAIT_LIMIT).await.unwrap_err()
}

#[tokio::test]
async fn server_that_demands_sasl_admits_its_user_alone() {
    let files = Certificates::new();
    let server = ZooKeeper::builder()
        .sasl_user(LOGIN[0].1, LOGIN[1].1)
        .line("sessionRequireClientSASLAuth=true")
        .mutual_tls(&files, "server.pem");
    let plain = OnZooKeeper::new(Arc::new(server.start().await));
    let over_tls = OnZooKeeper { certificates: Some(Arc::new(files)), ..plain.clone() };

    for zookeeper in [plain, over_tls] {
        let a = zookeeper.scene().lasting_node_with("a", &SASL).await;
        a.inspector().check_health().await.unwrap();

        let wrong = refusal(&zookeeper, &[SASL[0], ("password", "hunter2"), SASL[2]]).await;
        assert!(matches!(wrong, Error::Unauthenticated(_)), "{wrong}");
        assert!(!format!("{wrong:?}").contains("hunter2"));
        let missing = refusal(&zookeeper, &[]).await;
        assert!(missing.to_string().contains("`sasl`"), "{missing}");
    }
}

#[tokio::test]
async fn only_the_sasl_user_may_change_its_nodes() {
    let server = ZooKeeper::builder().sasl_user(LOGIN[0].1, LOGIN[1].1).start().await;
    let zookeeper = OnZooKeeper::new(Arc::new(server));
    let a = zookeeper.scene().lasting_node_with("a", &SASL).await;
    a.acquire().await;
    let write = zookeeper.server.cli(&["set", &zookeeper.path("job"), "x"]).await;
    assert!(write.unwrap_err().contains("Insufficient permission"));
    let without_sasl = refusal(&zookeeper, &LOGIN).await;
    assert!(without_sasl.to_string().contains("`sasl`"), "{without_sasl}");
}

#[tokio::test]
async fn server_without_sasl_is_named() {
    let error = refusal(&OnZooKeeper::shared().await, &SASL).await;
    assert!(error.to_string().contains("SASL"), "{error}");
}
