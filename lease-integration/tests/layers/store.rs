//! A part of a shared server that one test has to itself.

use std::sync::Arc;

use lease_testkit::Link;
use lease_testkit::servers::{
    Etcd, Kubernetes, Postgres, Redis, Scratch, Tenant, Topology, ZooKeeper, unique_name,
};
use leasehold::{Config, LeaseProvider};

pub(crate) enum Store {
    Etcd(Arc<Etcd>, String),
    Kubernetes(Tenant),
    /// With a schema.
    Postgres(Arc<Postgres>, String),
    Redis(Arc<Redis>, String),
    ZooKeeper(Arc<ZooKeeper>, String),
    Sqlite(Scratch),
}

pub(crate) type Keys = Vec<(String, String)>;

/// Makes a provider whose one block is `store`.
pub(crate) fn provider(keys: &Keys) -> LeaseProvider {
    leasehold::provider(
        keys.iter().fold(Config::new(), |it, (key, value)| it.with("store", key, value)),
    )
}

impl Store {
    pub(crate) async fn etcd() -> Self {
        Self::Etcd(Etcd::shared().await, unique_name())
    }

    pub(crate) async fn kubernetes() -> Self {
        let role = include_str!("../../../lease-kubernetes/deploy/rbac.yaml");
        Self::Kubernetes(Tenant::new(Kubernetes::shared().await, role).await)
    }

    pub(crate) async fn postgres() -> Self {
        Self::Postgres(Postgres::shared().await, unique_name())
    }

    pub(crate) async fn redis() -> Self {
        Self::Redis(Redis::shared(Topology::Standalone).await, unique_name())
    }

    pub(crate) async fn zookeeper() -> Self {
        Self::ZooKeeper(ZooKeeper::shared().await, unique_name())
    }

    /// Returns the block's keys for a client behind `link`, with this `heartbeat-timeout`.
    pub(crate) async fn keys(&self, link: &Link, timeout: &str) -> Keys {
        let url = match self {
            Self::Etcd(it, name) => {
                format!("etcd://{}?prefix={name}", link.proxy(it.addresses()[0]).await)
            }
            Self::Postgres(it, name) => {
                let address = link.proxy(it.host.address(0)).await;
                format!("{}?schema={name}", Postgres::url(address, "postgres"))
            }
            Self::Redis(it, name) => {
                format!(
                    "redis://{}?prefix={name}&restart-wait=off",
                    link.proxy(it.addresses()[0]).await
                )
            }
            Self::ZooKeeper(it, name) => {
                format!("zookeeper://{}?root=/{name}", link.proxy(it.addresses()[0]).await)
            }
            Self::Kubernetes(it) => {
                format!(
                    "kubernetes:?kubeconfig={}",
                    it.kubeconfig(link.proxy(it.cluster.addresses()[0]).await)
                )
            }
            Self::Sqlite(folder) => format!("sqlite://{}", folder.join("leases.db").display()),
        };
        vec![("url".to_owned(), url), ("heartbeat-timeout".to_owned(), timeout.to_owned())]
    }

    /// Counts the records of members, with the store's own client.
    pub(crate) async fn member_records(&self) -> usize {
        let listing = match self {
            Self::Etcd(it, name) => it.ctl(&["get", "--prefix", "--keys-only", name]).await,
            Self::Postgres(it, name) => {
                let names = format!("SELECT encode(name, 'escape') FROM {name}.leasehold_leases");
                it.sql("postgres", &names).await.unwrap()
            }
            Self::Redis(it, name) => it.cli(0, &["hkeys", &format!("{{{name}}}:leases")]).await,
            Self::ZooKeeper(it, name) => it.cli(&["ls", &format!("/{name}/leases")]).await.unwrap(),
            Self::Kubernetes(it) => it.kubectl(&["get", "leases", "--output=name"]).await,
            Self::Sqlite(folder) => {
                let file = rusqlite::Connection::open(folder.join("leases.db")).unwrap();
                let names = "SELECT coalesce(group_concat(name), '') FROM leasehold_leases";
                file.query_row(names, [], |row| row.get(0)).unwrap()
            }
        };
        listing.matches("members").count()
    }
}
