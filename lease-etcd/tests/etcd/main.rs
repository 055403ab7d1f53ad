//! The conformance suite against a real etcd, and what is particular to etcd.

#![allow(clippy::unwrap_used)]

mod cluster;
mod config;
mod security;
mod sessions;

use std::sync::Arc;

use lease_core::async_trait;
use lease_etcd::EtcdFactory;
use lease_testkit::servers::Etcd;
use lease_testkit::{Access, Fixture, Link, Scene, conformance};

struct OnEtcd(Arc<Etcd>);

#[async_trait]
impl Fixture for OnEtcd {
    async fn access(&self, link: &Link) -> Access {
        let mut endpoints = Vec::new();
        for address in self.0.addresses() {
            endpoints.push(link.proxy(address).await.to_string());
        }
        Access::new(EtcdFactory::new()).with("endpoints", endpoints.join(","))
    }

    async fn restart(&self) {
        self.0.restart().await;
    }

    async fn wipe(&self) {
        self.0.wipe().await;
    }

    async fn delete_record(&self, name: &str) {
        assert_eq!(self.0.ctl(&["del", &format!("leasehold/leases/{name}")]).await.trim(), "1");
    }

    async fn damage_record(&self, name: &str) {
        self.0.ctl(&["put", &format!("leasehold/leases/{name}"), "{\"format\": 1, \"gr"]).await;
    }
}

conformance!(suite, OnEtcd(Arc::new(Etcd::start().await)));

fn scene(etcd: Etcd) -> (Arc<Etcd>, Scene) {
    let etcd = Arc::new(etcd);
    (Arc::clone(&etcd), Scene::new(Arc::new(OnEtcd(etcd))))
}
