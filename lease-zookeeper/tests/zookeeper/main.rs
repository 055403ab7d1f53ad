//! The conformance suite against a real ZooKeeper, and what is particular to ZooKeeper.

#![allow(clippy::unwrap_used)]

mod ensembles;
mod handover;
mod listings;
mod records;
#[cfg(feature = "tls")]
mod sasl;
mod security;
mod sessions;
mod sweeping;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;

use lease_core::async_trait;
use lease_testkit::servers::{Certificates, ZooKeeper, unique_name};
use lease_testkit::{Access, Fixture, Link, Scene, conformance};
use lease_zookeeper::ZooKeeperFactory;

#[derive(Clone)]
struct OnZooKeeper {
    server: Arc<ZooKeeper>,
    root: String,
    /// With these, nodes connect to the server's TLS port.
    certificates: Option<Arc<Certificates>>,
}

impl OnZooKeeper {
    fn new(server: Arc<ZooKeeper>) -> Self {
        Self { server, root: format!("/{}/nested", unique_name()), certificates: None }
    }

    async fn shared() -> Self {
        Self::new(ZooKeeper::shared().await)
    }

    async fn alone(members: usize) -> Self {
        let server = Arc::new(ZooKeeper::start(members).await);
        Self { root: "/leasehold".to_owned(), ..Self::new(server) }
    }

    fn scene(&self) -> Scene {
        Scene::new(Arc::new(self.clone()))
    }

    fn path(&self, name: &str) -> String {
        format!("{}/leases/{name}", self.root)
    }

    async fn gauge(&self, name: &str) -> u64 {
        let report = self.server.ask(0, "mntr").await;
        report.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }
}

#[async_trait]
impl Fixture for OnZooKeeper {
    async fn access(&self, link: &Link) -> Access {
        let addresses = match self.certificates {
            Some(_) => self.server.tls_addresses(),
            None => self.server.addresses(),
        };
        let mut endpoints = Vec::new();
        for address in addresses {
            endpoints.push(link.proxy(address).await.to_string());
        }
        let access = Access::new(ZooKeeperFactory)
            .with("endpoints", endpoints.join(","))
            .with("root", &self.root);
        let Some(files) = &self.certificates else { return access };
        access
            .with("tls-ca", files.read("ca.pem"))
            .with("tls-cert", files.read("client.pem"))
            .with("tls-key", files.read("client.key"))
    }

    async fn restart(&self) {
        self.server.restart().await;
    }

    async fn wipe(&self) {
        self.server.wipe().await;
    }

    async fn delete_record(&self, name: &str) {
        self.server.cli(&["delete", &self.path(name)]).await.unwrap();
    }

    async fn damage_record(&self, name: &str) {
        self.server.cli(&["set", &self.path(name), "{\"format\":1"]).await.unwrap();
    }

    async fn damage_last_tick(&self, name: &str) {
        let path = self.path(&format!(".side-{name}/tick"));
        self.server.cli(&["set", &path, "torn"]).await.unwrap();
    }
}

conformance!(suite, OnZooKeeper::shared().await, alone: OnZooKeeper::alone(1).await, has: [Queue, SideRecords]);

const LOGIN: [(&str, &str); 2] = [("user", "app"), ("password", "s3:cret")];
const RARE_POLLS: [(&str, &str); 2] =
    [("heartbeat-timeout", "600s"), ("heartbeat-interval", "290s")];

#[tokio::test]
async fn damaged_record_fails_no_listing() {
    lease_testkit::assert_damage_spares_listings(&OnZooKeeper::shared().await.scene()).await;
}
