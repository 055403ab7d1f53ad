//! One store at a time, and its own count of the requests that it has had.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use lease_testkit::servers::{
    Disk, Etcd, Kubernetes, Postgres, Redis, Scratch, Topology, ZooKeeper,
};
use leasehold::{Config, LeaseProvider};

use crate::delay;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub(crate) enum Store {
    Etcd,
    Kubernetes,
    ZooKeeper,
    Redis,
    Postgres,
    Sqlite,
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Etcd => f.write_str("etcd"),
            Self::Postgres => f.write_str("PostgreSQL"),
            Self::Sqlite => f.write_str("SQLite"),
            _ => fmt::Debug::fmt(self, f),
        }
    }
}

pub(crate) struct Server {
    pub(crate) store: Store,
    running: Running,
    /// Where clients connect, which may be a proxy. SQLite has none.
    address: Option<SocketAddr>,
    folder: Scratch,
}

enum Running {
    Etcd(Etcd),
    Kubernetes(Kubernetes),
    ZooKeeper(ZooKeeper),
    Redis(Redis),
    Postgres(Postgres),
    Sqlite,
}

impl Running {
    fn address(&self) -> Option<SocketAddr> {
        match self {
            Self::Etcd(it) => Some(it.addresses()[0]),
            Self::Kubernetes(it) => Some(it.addresses()[0]),
            Self::ZooKeeper(it) => Some(it.addresses()[0]),
            Self::Redis(it) => Some(it.addresses()[0]),
            Self::Postgres(it) => Some(it.host.address(0)),
            Self::Sqlite => None,
        }
    }
}

/// The name of every provider's one block.
pub(crate) const BLOCK: &str = "bench";

pub(crate) fn provider(url: String) -> LeaseProvider {
    leasehold::provider(Config::from_url(BLOCK, url))
}

async fn start_postgres() -> Postgres {
    // That counts the statements.
    let settings = ["shared_preload_libraries=pg_stat_statements"];
    let postgres = Postgres::start_on(Disk::Synced, &settings, &[]).await;
    let prepare = "CREATE EXTENSION pg_stat_statements; CREATE TABLE floor (name text PRIMARY KEY, owner text)";
    postgres.sql("postgres", prepare).await.unwrap();
    postgres
}

impl Server {
    /// Starts a store. `delay` is added to each round trip.
    pub(crate) async fn start(store: Store, delay: Option<Duration>) -> Self {
        let running = match store {
            Store::Etcd => Running::Etcd(Etcd::builder().disk(Disk::Synced).start().await),
            Store::Kubernetes => {
                Running::Kubernetes(Kubernetes::start_on(Disk::Synced, 1, &[]).await)
            }
            Store::ZooKeeper => Running::ZooKeeper(ZooKeeper::start_on(Disk::Synced, 1).await),
            Store::Redis => Running::Redis(Redis::builder(Topology::Standalone).start().await),
            Store::Postgres => Running::Postgres(start_postgres().await),
            Store::Sqlite => Running::Sqlite,
        };
        let behind_delay = |direct| delay.map_or(direct, |delay| delay::proxy(direct, delay));
        let address = running.address().map(behind_delay);
        let server = Self { store, running, address, folder: Scratch::new() };
        if let Running::Kubernetes(cluster) = &server.running {
            let direct = std::fs::read_to_string(cluster.admin_kubeconfig()).unwrap();
            let text =
                direct.replace(&cluster.addresses()[0].to_string(), &server.address().to_string());
            std::fs::write(server.kubeconfig(), text).unwrap();
        }
        server
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address.unwrap()
    }

    /// Returns the path of a file that goes with the server.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(crate) fn kubeconfig(&self) -> String {
        self.file("kubeconfig").display().to_string()
    }

    pub(crate) fn postgres_url(&self) -> String {
        Postgres::url(self.address(), "postgres")
    }

    /// Returns the number that a statement gives on PostgreSQL.
    pub(crate) async fn select_number(&self, statement: &str) -> f64 {
        let Running::Postgres(postgres) = &self.running else { unreachable!() };
        postgres.sql("postgres", statement).await.unwrap().trim().parse().unwrap()
    }

    /// Returns the store's URL, with only the TTL set. On Redis the wait after the server's start
    /// is off, which changes no request.
    pub(crate) fn url(&self, seconds: u64) -> String {
        let start = match self.store {
            Store::Etcd => format!("etcd://{}?", self.address()),
            Store::Kubernetes => format!("kubernetes://default?kubeconfig={}&", self.kubeconfig()),
            Store::ZooKeeper => format!("zookeeper://{}?", self.address()),
            Store::Redis => format!("redis://{}?restart-wait=off&", self.address()),
            Store::Postgres => format!("{}?", self.postgres_url()),
            Store::Sqlite => format!("sqlite://{}?", self.file("leases.db").display()),
        };
        format!("{start}heartbeat-timeout={seconds}s")
    }

    /// Returns how many requests it has had, and on Kubernetes and ZooKeeper how many of those were
    /// writes.
    pub(crate) async fn requests(&self) -> (f64, f64) {
        let sum = |page: &str, parts: &[&str]| -> f64 {
            let lines = page.lines().filter(|line| line.starts_with(parts[0]));
            let lines = lines.filter(|line| parts.iter().all(|part| line.contains(part)));
            lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
        };
        match &self.running {
            Running::Etcd(_) => {
                let (_, page) =
                    lease_testkit::http(self.address(), "GET /metrics", "").await.unwrap();
                (sum(&page, &["grpc_server_started_total"]), 0.0)
            }
            Running::Kubernetes(cluster) => {
                let page = cluster.kubectl(&["get", "--raw=/metrics"]).await.unwrap();
                let count =
                    |verb| sum(&page, &["apiserver_request_total", "resource=\"leases\"", verb]);
                let writes = ["verb=\"PUT\"", "verb=\"POST\"", "verb=\"DELETE\""].map(count);
                (count(""), writes.iter().sum())
            }
            Running::ZooKeeper(ensemble) => {
                let page = ensemble.ask(0, "srvr").await;
                let zxid = page.lines().find_map(|line| line.strip_prefix("Zxid: 0x")).unwrap();
                (sum(&page, &["Received:"]), u32::from_str_radix(zxid, 16).unwrap().into())
            }
            Running::Redis(redis) => {
                let page = redis.cli(0, &["info", "commandstats"]).await;
                let scripts = page
                    .split_once("cmdstat_evalsha:calls=")
                    .and_then(|(_, it)| it.split_once(','));
                (scripts.map_or(0.0, |(calls, _)| calls.parse().unwrap()), 0.0)
            }
            Running::Postgres(_) => {
                let count =
                    "SELECT sum(calls) FROM pg_stat_statements WHERE query !~ 'pg_stat_statements'";
                (self.select_number(count).await, 0.0)
            }
            Running::Sqlite => unreachable!("it has no server to count them"),
        }
    }
}
