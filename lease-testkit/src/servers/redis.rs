use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;

use super::Host;

/// A Redis deployment, whose servers are those of its [`Host`]. It needs `redis-server` and
/// `redis-cli`.
#[derive(Debug)]
pub struct Redis {
    /// To kill, signal and revive servers.
    pub host: Host,
    options: RedisBuilder,
}

/// The servers of a [`Redis`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology {
    /// Server 0 alone.
    Standalone,
    /// Server 0 is the primary and 1 its replica. 2, 3 and 4 are Sentinels, for [`Redis::MASTER`].
    Sentinel,
    /// Servers 0 to 5: three primaries, each with a replica.
    Cluster,
}

/// The shape of a [`Redis`] to start.
#[derive(Debug)]
pub struct RedisBuilder {
    topology: Topology,
    lines: String,
    failure_detection: Duration,
    tls_files: Vec<(&'static str, Vec<u8>)>,
}

impl Topology {
    /// Returns how many servers it has.
    pub fn servers(self) -> usize {
        match self {
            Self::Standalone => 1,
            Self::Sentinel => 5,
            Self::Cluster => 6,
        }
    }

    fn is_sentinel(self, server: usize) -> bool {
        self == Self::Sentinel && server >= 2
    }
}

impl RedisBuilder {
    /// Adds a line to each data server's configuration. Without one, nothing is persisted.
    #[must_use]
    pub fn line(self, line: &str) -> Self {
        Self { lines: format!("{}{line}\n", self.lines), ..self }
    }

    /// Sets how soon a silent primary is replaced. By default that is too long for a busy machine
    /// to cause.
    #[must_use]
    pub fn failure_detection(self, failure_detection: Duration) -> Self {
        Self { failure_detection, ..self }
    }

    /// Serves TLS only, and demands a client certificate.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn mutual_tls(self, certificates: &super::Certificates) -> Self {
        Self { tls_files: certificates.contents(), ..self }
    }

    /// Starts the servers, and waits until they have found each other.
    pub async fn start(self) -> Redis {
        let count = self.topology.servers();
        let host = Host::new(count, if self.topology == Topology::Cluster { 2 } else { 1 }).await;
        for (name, content) in &self.tls_files {
            host.write(name, content);
        }
        for server in 0..count {
            let file =
                host.write(&format!("s{server}/redis.conf"), self.configuration(&host, server));
            let mode = self.topology.is_sentinel(server).then_some("--sentinel");
            host.start(["redis-server", &file].into_iter().chain(mode));
        }
        let redis = Redis { host, options: self };
        if redis.options.topology == Topology::Cluster {
            redis.create_cluster().await;
        }
        redis.revive().await;
        redis
    }

    fn configuration(&self, host: &Host, server: usize) -> String {
        let port = host.address(server).port();
        let primary = format!("{} {}", host.address(0).ip(), host.address(0).port());
        let master = Redis::MASTER;
        let detection = self.failure_detection.as_millis();
        let mut lines = vec![format!(
            "bind {}\nprotected-mode no\ndir {}",
            host.listen_address(server).ip(),
            host.path(&format!("s{server}"))
        )];
        lines.push(match self.tls_files.is_empty() {
            true => format!("port {port}"),
            false => format!(
                "port 0\ntls-port {port}\ntls-replication yes\ntls-cluster yes\ntls-ca-cert-file {}\ntls-cert-file {}\ntls-key-file {}",
                host.path("ca.pem"),
                host.path("server.pem"),
                host.path("server.key")
            ),
        });
        if self.topology.is_sentinel(server) {
            lines.push(format!(
                "sentinel monitor {master} {primary} 2\nsentinel down-after-milliseconds {master} {detection}\n\
                 sentinel failover-timeout {master} {}",
                detection * 2
            ));
            return lines.join("\n");
        }
        lines.push("save \"\"\nappendfsync no\nrepl-diskless-sync-delay 0".to_owned());
        if self.topology == Topology::Sentinel && server == 1 {
            lines.push(format!("replicaof {primary}"));
        }
        if self.topology == Topology::Cluster {
            let bus = host.ports(server)[1].port();
            lines.push(format!(
                "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout {detection}"
            ));
            lines.push("cluster-replica-validity-factor 0".to_owned());
        }
        lines.join("\n") + "\n" + &self.lines
    }
}

impl Redis {
    /// The name that the Sentinels know the primary by.
    pub const MASTER: &str = "mymaster";

    /// Returns a builder for this topology.
    pub fn builder(topology: Topology) -> RedisBuilder {
        RedisBuilder {
            topology,
            lines: String::new(),
            failure_detection: Duration::from_secs(30),
            tls_files: Vec::new(),
        }
    }

    /// Returns the one deployment, with persistence, that all tests of this process share. Each
    /// must use a prefix of its own.
    pub async fn shared(topology: Topology) -> Arc<Self> {
        static SHARED: [OnceCell<Arc<Redis>>; 3] = [const { OnceCell::const_new() }; 3];
        let start = async || Arc::new(Self::builder(topology).line("appendonly yes").start().await);
        Arc::clone(SHARED[topology as usize].get_or_init(start).await)
    }

    /// Returns its topology.
    pub fn topology(&self) -> Topology {
        self.options.topology
    }

    /// Returns where each server listens.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        (0..self.topology().servers()).map(|server| self.host.address(server)).collect()
    }

    /// Returns the keys of a block that reaches each server at the address in `reached`, such as a
    /// proxy's.
    pub fn keys(&self, reached: &[SocketAddr]) -> Vec<(&'static str, String)> {
        let join = |addresses: &[SocketAddr]| {
            addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
        };
        let map: Vec<_> =
            self.addresses().iter().zip(reached).map(|(from, to)| format!("{from}={to}")).collect();
        let map = ("address-map", map.join(","));
        match self.topology() {
            Topology::Standalone => vec![("endpoints", join(reached))],
            Topology::Sentinel => vec![
                ("endpoints", join(&reached[2..])),
                ("master-name", Self::MASTER.to_owned()),
                map,
            ],
            Topology::Cluster => {
                vec![("endpoints", join(reached)), ("mode", "cluster".to_owned()), map]
            }
        }
    }

    /// Runs `redis-cli` against one server, following a Cluster's redirections, and gives its output.
    pub async fn cli(&self, server: usize, arguments: &[&str]) -> String {
        let output = self.try_cli(server, arguments).await;
        output
            .unwrap_or_else(|error| panic!("redis-cli {arguments:?} failed: {error}"))
            .trim()
            .to_owned()
    }

    /// Returns the running server that takes writes for `key`, if one does.
    pub async fn primary(&self, key: &str) -> Option<usize> {
        for server in (0..self.topology().servers()).filter(|server| self.host.is_running(*server))
        {
            // A replica, a Sentinel and the wrong node of a Cluster each refuse this.
            let write = ["hdel", key, ""];
            let probe = self.redis_cli(server, &write);
            if tokio::time::timeout(Duration::from_secs(2), probe).await.is_ok_and(|it| it.is_ok())
            {
                return Some(server);
            }
        }
        None
    }

    /// Kills all servers, and starts them again with whatever they persisted.
    pub async fn restart(&self) {
        for server in (0..self.topology().servers()).rev() {
            self.host.kill(server);
        }
        self.revive().await;
    }

    /// Kills all servers, and starts them again empty.
    pub async fn wipe(&self) {
        for server in (0..self.topology().servers()).rev() {
            self.host.kill(server);
            let _ = std::fs::remove_dir_all(self.host.path(&format!("s{server}/appendonlydir")));
            let _ = std::fs::remove_file(self.host.path(&format!("s{server}/dump.rdb")));
        }
        self.revive().await;
    }

    /// Starts the servers that are not running, and waits until all have found each other.
    pub async fn revive(&self) {
        let servers = 0..self.topology().servers();
        for server in servers.clone() {
            self.host.revive(server);
        }
        for server in servers {
            if self.topology().is_sentinel(server) {
                self.await_answer(server, &["info", "sentinel"], "slaves=1,sentinels=3").await;
                continue;
            }
            self.await_answer(server, &["ping"], "PONG").await;
            if self.topology() == Topology::Cluster {
                self.await_answer(server, &["cluster", "info"], "cluster_state:ok").await;
            }
            let is_in_step = |info: String| {
                info.contains("role:master") || info.contains("master_link_status:up")
            };
            self.host
                .until("a replica is in step", || async {
                    self.try_cli(server, &["info", "replication"]).await.is_ok_and(is_in_step)
                })
                .await;
        }
    }

    async fn create_cluster(&self) {
        for server in 0..self.topology().servers() {
            self.await_answer(server, &["ping"], "PONG").await;
        }
        let nodes: Vec<_> = self.addresses().iter().map(ToString::to_string).collect();
        let mut arguments = vec!["--cluster", "create"];
        arguments.extend(nodes.iter().map(String::as_str));
        arguments.extend(["--cluster-replicas", "1", "--cluster-yes"]);
        self.cli(0, &arguments).await;
    }

    async fn await_answer(&self, server: usize, question: &[&str], answer: &str) {
        self.host
            .until(answer, || async {
                self.try_cli(server, question).await.is_ok_and(|it| it.contains(answer))
            })
            .await;
    }

    async fn try_cli(&self, server: usize, arguments: &[&str]) -> Result<String, String> {
        self.redis_cli(server, &[&["-c"], arguments].concat()).await
    }

    async fn redis_cli(&self, server: usize, arguments: &[&str]) -> Result<String, String> {
        let address = self.host.address(server);
        let ip = address.ip().to_string();
        let port = address.port().to_string();
        let tls: &[_] = match self.options.tls_files.is_empty() {
            true => &[],
            false => {
                &["--tls", "--cacert", "ca.pem", "--cert", "client.pem", "--key", "client.key"]
            }
        };
        self.host
            .run(&[&["redis-cli", "-e", "-h", &ip, "-p", &port], tls, arguments].concat())
            .await
    }
}
