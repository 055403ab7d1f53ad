//! Each library's own way to run work under a lock, on a connection that its tasks share.

use std::sync::Arc;
use std::time::Duration;

use leasehold::{LeaseHandle, Leases};
use zookeeper_client::{Acls, CreateMode, LockOptions, LockPrefix};

use crate::bare_postgres::{self, TwoWrites};
use crate::locks::Lock;
use crate::server::{Server, Store};

/// One process's connection.
pub(crate) enum Client {
    Ours(Leases),
    Etcd { client: Box<etcd_client::Client>, lease: i64 },
    ZooKeeper(zookeeper_client::Client),
    Redis(Arc<rslock::LockManager>),
    Postgres(Arc<leasehold::postgres::client::Pool>),
}

/// One task's contender for one name.
pub(crate) enum Section {
    Ours(LeaseHandle),
    Etcd { client: Box<etcd_client::LockClient>, lease: i64, name: String },
    ZooKeeper { client: zookeeper_client::Client, folder: String },
    Redis { manager: Arc<rslock::LockManager>, name: String },
    Postgres(TwoWrites),
}

impl Client {
    pub(crate) fn ours(server: &Server) -> Self {
        Self::Ours(leasehold::open(server.url(120)).unwrap())
    }

    pub(crate) async fn peer(server: &Server) -> Self {
        let address = server.address().to_string();
        match server.store {
            Store::Etcd => {
                let mut client = etcd_client::Client::connect([address], None).await.unwrap();
                let lease = client.lease_grant(600, None).await.unwrap().id();
                Self::Etcd { client: Box::new(client), lease }
            }
            Store::ZooKeeper => {
                Self::ZooKeeper(zookeeper_client::Client::connect(&address).await.unwrap())
            }
            Store::Redis => {
                Self::Redis(Arc::new(rslock::LockManager::new(vec![format!("redis://{address}")])))
            }
            Store::Postgres => Self::Postgres(bare_postgres::pool(server)),
            Store::Kubernetes => unreachable!("its peers pause for seconds between two turns"),
            Store::Sqlite => unreachable!("it has no peer"),
        }
    }

    pub(crate) async fn section(&self, name: String) -> Section {
        match self {
            Self::Ours(leases) => Section::Ours(leases.lease(name).unwrap()),
            Self::Etcd { client, lease } => {
                Section::Etcd { client: Box::new(client.lock_client()), lease: *lease, name }
            }
            Self::ZooKeeper(client) => {
                let folder = format!("/{name}");
                client
                    .mkdir(&folder, &CreateMode::Persistent.with_acls(Acls::anyone_all()))
                    .await
                    .unwrap();
                Section::ZooKeeper { client: client.clone(), folder }
            }
            Self::Redis(manager) => Section::Redis { manager: Arc::clone(manager), name },
            Self::Postgres(pool) => {
                Section::Postgres(TwoWrites::open(Arc::clone(pool), name).await)
            }
        }
    }
}

impl Section {
    /// Waits for the lock, calls `work`, and releases.
    pub(crate) async fn run(&mut self, work: impl FnOnce()) {
        match self {
            Self::Ours(lease) => lease.run(async |_| work()).await.unwrap(),
            Self::Etcd { client, lease, name } => {
                let options = etcd_client::LockOptions::new().with_lease(*lease);
                let held = client.lock(&**name, Some(options)).await.unwrap();
                work();
                client.unlock(held.key()).await.unwrap();
            }
            Self::ZooKeeper { client, folder } => {
                let prefix = LockPrefix::new_curator(folder, "lock-").unwrap();
                // Dropping it deletes its node in the background.
                let _held =
                    client.lock(prefix, b"", LockOptions::new(Acls::anyone_all())).await.unwrap();
                work();
            }
            Self::Redis { manager, name } => {
                let held = manager
                    .acquire_no_guard(name.as_bytes(), Duration::from_secs(120))
                    .await
                    .unwrap();
                work();
                manager.unlock(&held).await;
            }
            Self::Postgres(lock) => {
                lock.wait().await;
                work();
                lock.release().await;
            }
        }
    }
}
