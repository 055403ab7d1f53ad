//! TLS, client certificates, users and passwords.

use std::time::Duration;

use lease_core::{Config, Error, LeaseProvider};
use lease_etcd::EtcdFactory;
use lease_testkit::servers::{Certificates, Etcd, Scratch};
use lease_testkit::{Node, Scene, soon};
use tokio::time::{sleep, timeout};

use crate::scene;

const PASSWORD: &str = "s3cret/p@ss?";
const LOGIN: [(&str, &str); 2] = [("user", "app"), ("password", PASSWORD)];
const ROOT: &str = "--user=root:root";

/// Starts etcd with authentication. The user `app` may use the default prefix and nothing else.
/// Tokens expire after one idle second.
async fn with_users() -> (std::sync::Arc<Etcd>, Scene) {
    let etcd = Etcd::builder().flag("--auth-token-ttl=1").start().await;
    for command in [
        "user add root:root",
        "user grant-role root root",
        &format!("user add app:{PASSWORD}"),
        "role add leases",
        "role grant-permission leases --prefix=true readwrite leasehold/",
        "user grant-role app leases",
        "auth enable",
    ] {
        etcd.ctl(&command.split(' ').collect::<Vec<_>>()).await;
    }
    scene(etcd)
}

async fn refusal(node: &Node) -> Error {
    soon("a permanent error ends the wait", node.lease.hold()).await.unwrap_err()
}

#[tokio::test]
async fn expired_tokens_are_refreshed_for_calls_and_watches() {
    let (_etcd, scene) = with_users().await;
    let slow = [&LOGIN[..], &[("heartbeat-interval", "50s")]].concat();
    let a = scene.lasting_node_with("a", &slow).await;
    let b = scene.lasting_node_with("b", &slow).await;
    a.inspector().check_health().await.unwrap();
    a.acquire().await;
    assert!(b.is_refused().await);
    sleep(Duration::from_secs(3)).await;

    let mut wait = Box::pin(b.lease.hold());
    assert!(timeout(Duration::from_secs(3), &mut wait).await.is_err());
    assert!(a.lease.release().await.unwrap());
    // The poll behind the watch is at least 25 s away.
    drop(
        timeout(Duration::from_secs(10), wait).await.expect("the watch wakes the waiter").unwrap(),
    );
}

#[tokio::test]
async fn bad_credentials_are_told_apart_and_change_nothing() {
    let (etcd, scene) = with_users().await;
    let wrong = scene.lasting_node_with("a", &[("user", "app"), ("password", "not-it")]).await;
    let error = refusal(&wrong).await;
    assert!(
        matches!(error, Error::Unauthenticated(_)) && error.to_string().contains("password"),
        "{error}"
    );
    assert!(!format!("{error} {error:?} {:?}", wrong.provider).contains("not-it"));

    let error = refusal(&scene.node("a").await).await;
    assert!(matches!(error, Error::Unauthenticated(_)), "{error}");
    let error =
        refusal(&scene.lasting_node_with("a", &[LOGIN[0], LOGIN[1], ("prefix", "other")]).await)
            .await;
    assert!(matches!(error, Error::NotPermitted(_)), "{error}");
    assert_eq!(etcd.ctl(&[ROOT, "get", "--prefix", ""]).await, "");
}

#[tokio::test]
async fn password_in_a_url_is_percent_decoded() {
    let (etcd, _) = with_users().await;
    let url = format!("etcd://app:s3cret%2Fp%40ss%3F@{}", etcd.addresses()[0]);
    let provider =
        LeaseProvider::new(Config::from_url("jobs", url)).register("etcd", EtcdFactory::new());
    assert!(provider.get_lease("job", "jobs", "a").unwrap().acquire().await.unwrap());
}

#[tokio::test]
async fn rotated_password_file_loses_no_lease() {
    let (etcd, scene) = with_users().await;
    let folder = Scratch::new();
    let file = folder.join("password");
    std::fs::write(&file, format!("{PASSWORD}\n")).unwrap();
    let keys = [LOGIN[0], ("password-file", file.to_str().unwrap()), ("heartbeat-timeout", "8s")];
    let a = scene.node_with("a", &keys).await;
    a.acquire().await;

    for command in ["user delete app", "user add app:rotated", "user grant-role app leases"] {
        etcd.ctl(&[ROOT].into_iter().chain(command.split(' ')).collect::<Vec<_>>()).await;
    }
    std::fs::write(&file, "rotated\n").unwrap();
    scene.throughout(Duration::from_secs(8), "it is held", async || a.lease.check_lease()).await;
}

#[tokio::test]
async fn mutual_tls_works_and_each_wrong_certificate_is_refused() {
    let ours = Certificates::new();
    let theirs = Certificates::new();
    let (_etcd, scene) = scene(Etcd::builder().mutual_tls(&ours).start().await);
    let node = async |authority: &Certificates, identity: Option<&Certificates>| {
        let mut files = vec![("tls-ca-file", authority.file("ca.pem"))];
        files.extend(identity.map(|it| ("tls-cert-file", it.file("client.pem"))));
        files.extend(identity.map(|it| ("tls-key-file", it.file("client.key"))));
        let keys: Vec<_> = files.iter().map(|(key, file)| (*key, file.to_str().unwrap())).collect();
        scene.lasting_node_with("a", &keys).await
    };
    node(&ours, Some(&ours)).await.inspector().check_health().await.unwrap();

    let error = refusal(&node(&theirs, Some(&ours)).await).await;
    assert!(
        matches!(error, Error::Unauthenticated(_)) && error.to_string().contains("certificate"),
        "{error}"
    );
    for refused in
        [node(&ours, None).await, node(&ours, Some(&theirs)).await, scene.node("plain").await]
    {
        assert!(refused.lease.acquire().await.is_err());
    }
}
