//! The conformance suite against a real etcd, and what is particular to etcd.

#![allow(clippy::unwrap_used)]

mod certificates;
mod cluster;
mod config;
mod security;
mod sessions;
mod writes;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use lease_core::{Error, async_trait};
use lease_etcd::EtcdFactory;
use lease_testkit::servers::{Etcd, unique_name};
use lease_testkit::{
    Access, Fixture, Link, Scene, assert_data_loss_is_waited_out, assert_newer_format_is_held,
    conformance, soon,
};

/// A cluster, and the prefix to use in it.
struct OnEtcd {
    server: Arc<Etcd>,
    prefix: String,
}

impl OnEtcd {
    fn new(server: Arc<Etcd>, prefix: String) -> Self {
        Self { server, prefix }
    }
}

#[async_trait]
impl Fixture for OnEtcd {
    async fn access(&self, link: &Link) -> Access {
        let mut endpoints = Vec::new();
        for address in self.server.addresses() {
            endpoints.push(link.proxy(address).await.to_string());
        }
        Access::new(EtcdFactory::new())
            .with("endpoints", endpoints.join(","))
            .with("prefix", &self.prefix)
    }

    async fn restart(&self) {
        self.server.restart().await;
    }

    async fn wipe(&self) {
        self.server.wipe().await;
    }

    async fn delete_record(&self, name: &str) {
        assert_eq!(
            self.server.ctl(&["del", &format!("{}/leases/{name}", self.prefix)]).await.trim(),
            "1"
        );
    }

    async fn damage_record(&self, name: &str) {
        self.server
            .ctl(&["put", &format!("{}/leases/{name}", self.prefix), "{\"format\": 1, \"gr"])
            .await;
    }

    async fn damage_last_tick(&self, name: &str) {
        self.server.ctl(&["put", &format!("{}/side/{name}%%tick", self.prefix), "torn"]).await;
    }
}

conformance!(
    suite,
    OnEtcd::new(Etcd::shared().await, unique_name()),
    alone: OnEtcd::new(Arc::new(Etcd::start().await), unique_name()),
    has: [Queue, SideRecords],
);

fn scene(etcd: Etcd) -> (Arc<Etcd>, Scene) {
    let etcd = Arc::new(etcd);
    (Arc::clone(&etcd), Scene::new(Arc::new(OnEtcd::new(etcd, "leasehold".to_owned()))))
}

#[tokio::test]
async fn record_of_a_newer_format_is_held() {
    let (etcd, scene) = scene(Etcd::start().await);
    let upgrade = ["put", "leasehold/leases/job", r#"{"format":2,"free":"maybe"}"#];
    assert_newer_format_is_held(&scene, async || {
        etcd.ctl(&upgrade).await;
    })
    .await;
}

#[tokio::test]
async fn wipe_is_waited_out() {
    let (etcd, scene) = scene(Etcd::start().await);
    assert_data_loss_is_waited_out(&scene, async || etcd.wipe().await).await;
}

#[tokio::test]
async fn wipe_is_noticed_though_the_new_store_has_a_higher_revision() {
    let (etcd, scene) = scene(Etcd::start().await);
    let holder = scene.lasting_node("holder").await;
    let waiter = scene.lasting_node("waiter").await;
    holder.acquire().await;
    assert!(waiter.is_refused().await);
    holder.link.cut();
    etcd.wipe().await;
    let busy = scene.lasting_node("busy").await;
    let lease = busy.get("busy", "busy");
    for _ in 0..20 {
        assert!(lease.acquire().await.unwrap() && lease.release().await.unwrap());
    }
    assert!(matches!(waiter.lease.acquire().await, Err(Error::NotYet { .. })));
}

#[tokio::test]
async fn damaged_record_fails_no_listing() {
    lease_testkit::assert_damage_spares_listings(&Scene::new(Arc::new(OnEtcd::new(
        Etcd::shared().await,
        unique_name(),
    ))))
    .await;
}

#[tokio::test]
async fn side_records_that_were_edited_by_hand_block_nothing_for_good() {
    let etcd = Arc::new(OnEtcd::new(Etcd::shared().await, unique_name()));
    let node = Scene::new(etcd.clone()).lasting_node("a").await;
    let inspector = node.inspector();
    let cron = || node.leases("host").cron("job", "100ms").unwrap();
    cron().hold().await.unwrap().release().await.unwrap();
    inspector.set_min_hold("job", UNIX_EPOCH).await.unwrap();
    for label in ["tick", "min-hold"] {
        let key = format!("{}/side/job%%{label}", etcd.prefix);
        let json = etcd.server.ctl(&["get", "--print-value-only", &key]).await;
        etcd.server.ctl(&["put", &key, &json.replacen('{', "{ ", 1)]).await;
    }

    inspector.set_min_hold("job", SystemTime::now()).await.unwrap();
    let error = soon("the edited tick is reported", cron().hold()).await.unwrap_err();
    assert!(error.to_string().contains("lease forget-tick"), "{error}");
    inspector.forget_tick("job").await.unwrap();
    assert!(cron().hold_present().await.unwrap().is_some(), "the tick was not forgotten");
}
