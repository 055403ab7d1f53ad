//! The conformance suite against a real etcd, and what is particular to etcd.

#![allow(clippy::unwrap_used)]

mod cluster;
mod config;
mod security;
mod sessions;

use std::sync::Arc;

use lease_core::async_trait;
use lease_etcd::EtcdFactory;
use lease_testkit::servers::{Etcd, unique_name};
use lease_testkit::{Access, Fixture, Link, Scene, assert_newer_format_is_held, conformance};

/// A cluster, and the prefix to use in it.
struct OnEtcd(Arc<Etcd>, String);

#[async_trait]
impl Fixture for OnEtcd {
    async fn access(&self, link: &Link) -> Access {
        let mut endpoints = Vec::new();
        for address in self.0.addresses() {
            endpoints.push(link.proxy(address).await.to_string());
        }
        Access::new(EtcdFactory::new())
            .with("endpoints", endpoints.join(","))
            .with("prefix", &self.1)
    }

    async fn restart(&self) {
        self.0.restart().await;
    }

    async fn wipe(&self) {
        self.0.wipe().await;
    }

    async fn delete_record(&self, name: &str) {
        assert_eq!(self.0.ctl(&["del", &format!("{}/leases/{name}", self.1)]).await.trim(), "1");
    }

    async fn damage_record(&self, name: &str) {
        self.0.ctl(&["put", &format!("{}/leases/{name}", self.1), "{\"format\": 1, \"gr"]).await;
    }
}

conformance!(
    suite,
    OnEtcd(Etcd::shared().await, unique_name()),
    alone: OnEtcd(Arc::new(Etcd::start().await), unique_name()),
);

fn scene(etcd: Etcd) -> (Arc<Etcd>, Scene) {
    let etcd = Arc::new(etcd);
    (Arc::clone(&etcd), Scene::new(Arc::new(OnEtcd(etcd, "leasehold".to_owned()))))
}

#[tokio::test]
async fn record_of_a_newer_format_is_held() {
    let (etcd, scene) = scene(Etcd::start().await);
    let upgrade = ["put", "leasehold/leases/job", r#"{"format":2,"free":"maybe"}"#];
    assert_newer_format_is_held(&scene, async || drop(etcd.ctl(&upgrade).await)).await;
}
