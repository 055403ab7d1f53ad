//! The two bare, conditional writes that any acquire and release need, with Leasehold's own clients.

use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp};
use k8s_openapi::api::coordination::v1::Lease;
use leasehold::async_trait;
use zookeeper_async::{Acl, CreateMode, ZooKeeper};

use crate::bare_postgres::{self, TwoWrites};
use crate::locks::Lock;
use crate::server::{Server, Store};

const NAME: &str = "floor";
const OWNER: &str = "0123456789abcdef0123456789abcdef";

pub(crate) async fn kube_client(server: &Server) -> kube::Client {
    kube::config::Kubeconfig::read_from(server.kubeconfig()).unwrap().try_into().unwrap()
}

pub(crate) async fn open(server: &Server) -> Box<dyn Lock> {
    let address = || server.address().to_string();
    match server.store {
        Store::Sqlite => Box::new(OnSqlite::open(server)),
        Store::Etcd => {
            let mut client = etcd_client::Client::connect([address()], None).await.unwrap();
            let lease_id = client.lease_grant(600, None).await.unwrap().id();
            Box::new(OnEtcd { lease_id, client })
        }
        Store::Kubernetes => {
            let api = kube::Api::default_namespaced(kube_client(server).await);
            let mut object = Lease::default();
            object.metadata.name = Some(NAME.to_owned());
            let object = match api.get_opt(NAME).await.unwrap() {
                Some(earlier) => earlier,
                None => api.create(&Default::default(), &object).await.unwrap(),
            };
            Box::new(OnKubernetes { object, api })
        }
        Store::ZooKeeper => {
            let client = ZooKeeper::connect(&address(), std::time::Duration::from_secs(20), drop)
                .await
                .unwrap();
            if client.exists("/floor", false).await.unwrap().is_some() {
                client.delete("/floor", None).await.unwrap();
            }
            client
                .create("/floor", Vec::new(), Acl::open_unsafe().clone(), CreateMode::Persistent)
                .await
                .unwrap();
            Box::new(OnZooKeeper { version: 0, client })
        }
        Store::Postgres => {
            Box::new(TwoWrites::open(bare_postgres::pool(server), NAME.to_owned()).await)
        }
        Store::Redis => {
            let client = redis::Client::open(format!("redis://{}", address())).unwrap();
            let script =
                "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])";
            let connection = client.get_multiplexed_async_connection().await.unwrap();
            Box::new(OnRedis { release: redis::Script::new(script), connection })
        }
    }
}

struct OnEtcd {
    lease_id: i64,
    client: etcd_client::Client,
}

#[async_trait]
impl Lock for OnEtcd {
    async fn wait(&mut self) {
        let put = TxnOp::put(NAME, OWNER, Some(PutOptions::new().with_lease(self.lease_id)));
        let txn =
            Txn::new().when([Compare::create_revision(NAME, CompareOp::Equal, 0)]).and_then([put]);
        assert!(self.client.txn(txn).await.unwrap().succeeded());
    }

    async fn release(&mut self) {
        let txn = Txn::new().when([Compare::value(NAME, CompareOp::Equal, OWNER)]);
        assert!(
            self.client.txn(txn.and_then([TxnOp::delete(NAME, None)])).await.unwrap().succeeded()
        );
    }
}

struct OnKubernetes {
    object: Lease,
    api: kube::Api<Lease>,
}

impl OnKubernetes {
    async fn write(&mut self, holder: &str) {
        self.object.metadata.managed_fields = None;
        self.object.spec.get_or_insert_default().holder_identity = Some(holder.to_owned());
        self.object = self.api.replace(NAME, &Default::default(), &self.object).await.unwrap();
    }
}

#[async_trait]
impl Lock for OnKubernetes {
    async fn wait(&mut self) {
        self.write(OWNER).await;
    }

    async fn release(&mut self) {
        self.write("").await;
    }
}

struct OnZooKeeper {
    version: i32,
    client: ZooKeeper,
}

#[async_trait]
impl Lock for OnZooKeeper {
    async fn wait(&mut self) {
        self.version =
            self.client.set_data("/floor", OWNER.into(), Some(self.version)).await.unwrap().version;
    }

    async fn release(&mut self) {
        self.version =
            self.client.set_data("/floor", Vec::new(), Some(self.version)).await.unwrap().version;
    }
}

struct OnRedis {
    release: redis::Script,
    connection: redis::aio::MultiplexedConnection,
}

#[async_trait]
impl Lock for OnRedis {
    async fn wait(&mut self) {
        let mut set = redis::cmd("SET");
        assert!(
            set.arg(&[NAME, OWNER, "NX", "PX", "120000"])
                .query_async::<bool>(&mut self.connection)
                .await
                .unwrap()
        );
    }

    async fn release(&mut self) {
        assert!(
            self.release
                .key(NAME)
                .arg(OWNER)
                .invoke_async::<bool>(&mut self.connection)
                .await
                .unwrap()
        );
    }
}

/// It blocks the caller's thread, which a library for Tokio must not do.
struct OnSqlite(rusqlite::Connection);

impl OnSqlite {
    fn open(server: &Server) -> Self {
        let connection = rusqlite::Connection::open(server.file("floor.db")).unwrap();
        let prepare = "PRAGMA journal_mode = wal; PRAGMA synchronous = FULL;
            CREATE TABLE IF NOT EXISTS floor AS SELECT '' AS owner";
        connection.execute_batch(prepare).unwrap();
        Self(connection)
    }

    fn swap(&self, old: &str, new: &str) {
        let update = self.0.prepare_cached("UPDATE floor SET owner = ?2 WHERE owner = ?1");
        assert_eq!(update.unwrap().execute([old, new]).unwrap(), 1);
    }
}

#[async_trait]
impl Lock for OnSqlite {
    async fn wait(&mut self) {
        self.swap("", OWNER);
    }

    async fn release(&mut self) {
        self.swap(OWNER, "");
    }
}
