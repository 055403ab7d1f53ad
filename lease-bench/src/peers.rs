//! Other Rust libraries, each used as its own documentation shows.

use std::time::Duration;

use kube_leader_election::{LeaseLock, LeaseLockParams, LeaseLockResult};
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use leasehold::{GrantId, async_trait};
use zookeeper_client::{Acls, CreateMode, LockOptions, LockPrefix};

use crate::bare_postgres::WriteAndNotify;
use crate::locks::{Lock, OURS, Ours};
use crate::server::{Server, Store};

pub(crate) fn names(store: Store) -> &'static [&'static str] {
    match store {
        Store::Etcd => &["etcd-client's lock"],
        Store::Kubernetes => &["kube-leader-election", "kube-lease-manager"],
        Store::ZooKeeper => &["zookeeper-client's lock"],
        Store::Redis => &["rslock"],
        Store::Postgres => &["bare statements"],
        Store::Sqlite => &[],
    }
}

pub(crate) async fn open(library: &str, server: &Server, name: &str) -> Box<dyn Lock> {
    if library == OURS {
        return Box::new(Ours::new(server, name));
    }
    let address = server.address().to_string();
    let name = name.to_owned();
    match (server.store, library) {
        (Store::Sqlite, _) => unreachable!("it has no peer"),
        (Store::Etcd, _) => {
            let mut client = etcd_client::Client::connect([address], None).await.unwrap();
            let lease = client.lease_grant(600, None).await.unwrap().id();
            Box::new(EtcdLock { client, name, lease, key: Vec::new() })
        }
        (Store::Kubernetes, "kube-leader-election") => {
            let client = kube_old::config::Kubeconfig::read_from(server.kubeconfig())
                .unwrap()
                .try_into()
                .unwrap();
            let holder_id = GrantId::random().to_string();
            let lease_ttl = Duration::from_secs(15);
            Box::new(LeaseLock::new(
                client,
                "default",
                LeaseLockParams { lease_name: name, holder_id, lease_ttl },
            ))
        }
        (Store::Kubernetes, _) => Box::new(
            LeaseManagerBuilder::new(crate::floors::kube_client(server).await, name)
                .build()
                .await
                .unwrap(),
        ),
        (Store::ZooKeeper, _) => {
            let client = zookeeper_client::Client::connect(&address).await.unwrap();
            let folder = format!("/{name}");
            client
                .mkdir(&folder, &CreateMode::Persistent.with_acls(Acls::anyone_all()))
                .await
                .unwrap();
            Box::new(ZooKeeperLock { client, folder, held: None })
        }
        (Store::Postgres, _) => Box::new(WriteAndNotify::open(server, name).await),
        (Store::Redis, _) => Box::new(Redlock {
            manager: rslock::LockManager::new(vec![format!("redis://{address}")]),
            name,
            held: None,
        }),
    }
}

struct EtcdLock {
    client: etcd_client::Client,
    name: String,
    lease: i64,
    key: Vec<u8>,
}

#[async_trait]
impl Lock for EtcdLock {
    async fn wait(&mut self) {
        let options = etcd_client::LockOptions::new().with_lease(self.lease);
        self.key = self.client.lock(&*self.name, Some(options)).await.unwrap().key().to_vec();
    }

    async fn release(&mut self) {
        self.client.unlock(std::mem::take(&mut self.key)).await.unwrap();
    }
}

#[async_trait]
impl Lock for LeaseLock {
    async fn wait(&mut self) {
        while !matches!(self.try_acquire_or_renew().await.unwrap(), LeaseLockResult::Acquired(_)) {
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }

    async fn release(&mut self) {
        self.step_down().await.unwrap();
    }
}

#[async_trait]
impl Lock for LeaseManager {
    async fn wait(&mut self) {
        while !self.changed().await.unwrap() {}
    }

    async fn release(&mut self) {
        LeaseManager::release(self).await.unwrap();
    }
}

struct ZooKeeperLock {
    client: zookeeper_client::Client,
    folder: String,
    held: Option<zookeeper_client::OwnedLockClient>,
}

#[async_trait]
impl Lock for ZooKeeperLock {
    async fn wait(&mut self) {
        let prefix = LockPrefix::new_curator(&self.folder, "lock-").unwrap();
        let held =
            self.client.lock(prefix, b"", LockOptions::new(Acls::anyone_all())).await.unwrap();
        self.held = Some(held.into_owned());
    }

    /// Drops the lock, which deletes its node in the background.
    async fn release(&mut self) {
        self.held = None;
    }
}

struct Redlock {
    manager: rslock::LockManager,
    name: String,
    held: Option<rslock::Lock>,
}

#[async_trait]
impl Lock for Redlock {
    async fn wait(&mut self) {
        let lock = self.manager.acquire_no_guard(self.name.as_bytes(), Duration::from_secs(120));
        self.held = Some(lock.await.unwrap());
    }

    async fn release(&mut self) {
        self.manager.unlock(&self.held.take().unwrap()).await;
    }
}
