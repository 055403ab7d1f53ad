//! Settings that are wrong, with no server needed to tell.

use lease_core::{Config, Error, LeaseHandle, LeaseProvider, Result};
use lease_etcd::EtcdFactory;
use lease_testkit::servers::Port;

fn lease(url: &str) -> Result<LeaseHandle> {
    let provider =
        LeaseProvider::new(Config::from_url("jobs", url)).register("etcd", EtcdFactory::new());
    provider.get_lease("job", "jobs", "a")
}

#[test]
fn each_mistake_is_named_and_no_password_is_shown() {
    for (url, named) in [
        ("etcd://", "`endpoints` is not set"),
        ("etcd://localhost:2379?heartbeat-timeout=1s", "at least 2s"),
        ("etcd://localhost:2379?prefx=a", "did you mean `prefix`"),
        ("etcd://localhost:2379/shop", "?prefix="),
        ("etcd://localhost:2379,localhost:99999", "item 2 of `endpoints`"),
        ("etcd://app:hunter2", "item 1 of `endpoints`"),
        ("etcd:?endpoints=http://app:hunter2@localhost", "item 1 of `endpoints`"),
        ("etcd://app@localhost", "`user` and `password` must be set together"),
        ("etcd://localhost?tls-key=hunter2", "`tls-cert` and `tls-key` must be set together"),
        ("etcd:?endpoints=http://localhost&tls=true", "disagree"),
        ("etcd:?endpoints=http://localhost,https://localhost", "disagree"),
    ] {
        let error = lease(url).unwrap_err();
        let message = error.to_string();
        assert!(matches!(error, Error::Config(_)), "{url}: {message}");
        assert!(message.contains(named) && !message.contains("hunter2"), "{url}: {message}");
    }
}

#[tokio::test]
async fn path_in_place_of_a_certificate_is_explained() {
    let url = format!("etcd://{}?tls-ca=ca.pem", Port::reserve().address());
    let error = lease(&url).unwrap().hold().await.unwrap_err();
    assert!(error.to_string().contains("tls-ca-file"), "{error}");
}

#[tokio::test]
async fn dead_endpoint_is_named() {
    let port = Port::reserve();
    let error = lease(&format!("etcd://{}", port.address())).unwrap().acquire().await.unwrap_err();
    let message = error.to_string();
    assert!(matches!(error, Error::Unavailable(_)), "{message}");
    assert!(
        message.contains(&port.address().to_string()) && message.contains("refused"),
        "{message}"
    );
}
