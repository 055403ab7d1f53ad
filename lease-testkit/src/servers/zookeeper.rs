use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::{Disk, Host};

/// A ZooKeeper ensemble with the usual session limits, whose members are the servers of its
/// [`Host`]. It needs `java` and ZooKeeper's jars.
#[derive(Debug)]
pub struct ZooKeeper {
    /// To kill, signal and revive members.
    pub host: Host,
    members: usize,
}

/// Debian's jar names most of what it needs, but not all the parts of Netty that TLS takes.
const DEBIAN_JARS: [&str; 4] =
    ["zookeeper", "netty-codec", "netty-resolver", "netty-transport-native-unix-common"];

/// The index of the port that serves TLS, among a member's ports.
const TLS_PORT: usize = 3;

fn java(arguments: &[&str]) -> Vec<String> {
    let debian = |_| DEBIAN_JARS.map(|name| format!("/usr/share/java/{name}.jar")).join(":");
    let jars = std::env::var("LEASE_TEST_ZOOKEEPER").unwrap_or_else(debian);
    let lean = [
        "java",
        "-Xmx256m",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
        "-cp",
        &jars,
    ];
    lean.iter().chain(arguments).map(|word| word.to_string()).collect()
}

/// The shape of a [`ZooKeeper`] to start.
#[derive(Debug)]
pub struct ZooKeeperBuilder {
    members: usize,
    disk: Disk,
    lines: Vec<String>,
    files: Vec<(&'static str, String)>,
    java_options: Vec<&'static str>,
    serves_tls: bool,
}

impl ZooKeeperBuilder {
    /// Adds a line to each member's configuration.
    #[must_use]
    pub fn line(mut self, line: &str) -> Self {
        self.lines.push(line.to_owned());
        self
    }

    /// Serves TLS too, with the file `certificate`, and demands a client certificate there.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn mutual_tls(mut self, certificates: &super::Certificates, certificate: &str) -> Self {
        let identity = certificates.read("server.key") + &certificates.read(certificate);
        self.files.push(("identity.pem", identity));
        self.files.push(("ca.pem", certificates.read("ca.pem")));
        self.serves_tls = true;
        self.line("serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory")
            .line("ssl.keyStore.location=identity.pem")
            .line("ssl.trustStore.location=ca.pem")
            // Seen from a container, a client's address is not the one in its certificate.
            .line("ssl.hostnameVerification=false")
    }

    /// Knows one user by SASL's DIGEST-MD5.
    #[must_use]
    pub fn sasl_user(mut self, user: &str, password: &str) -> Self {
        let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
        let login = format!("Server {{ {module} required user_{user}={password:?}; }};");
        self.files.push(("jaas.conf", login));
        self.java_options.push("-Djava.security.auth.login.config=jaas.conf");
        self.line("authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
    }

    /// Starts the ensemble, and waits until it serves.
    pub async fn start(self) -> ZooKeeper {
        let host = Host::new(self.members, TLS_PORT + 1).await;
        for (name, content) in &self.files {
            host.write(name, content);
        }
        for index in 0..self.members {
            host.write(&format!("m{index}/myid"), index.to_string());
            let config = host.write(&format!("m{index}.cfg"), self.config(&host, index));
            let main = ["org.apache.zookeeper.server.quorum.QuorumPeerMain", &config];
            host.start(java(&[&self.java_options[..], &main].concat()));
        }
        let ensemble = ZooKeeper { host, members: self.members };
        ensemble.revive().await;
        ensemble
    }

    fn config(&self, host: &Host, member: usize) -> String {
        let ip = host.listen_address(member).ip();
        let mut lines = vec![
            "tickTime=2000\ninitLimit=10\nsyncLimit=2\nmaxClientCnxns=0".to_owned(),
            "preAllocSize=1024\nadmin.enableServer=false\n4lw.commands.whitelist=*".to_owned(),
            format!("dataDir={}", host.path(&format!("m{member}"))),
            format!("clientPortAddress={ip}"),
            format!("clientPort={}", host.address(member).port()),
            format!("forceSync={}", if self.disk == Disk::Synced { "yes" } else { "no" }),
        ];
        if self.serves_tls {
            lines.push(format!("secureClientPortAddress={ip}"));
            lines.push(format!("secureClientPort={}", host.ports(member)[TLS_PORT].port()));
        }
        if self.members > 1 {
            for peer in 0..self.members {
                let ports = host.ports(peer);
                lines.push(format!("server.{peer}={}:{}", ports[1], ports[2].port()));
            }
        }
        lines.extend_from_slice(&self.lines);
        lines.join("\n")
    }
}

impl ZooKeeper {
    /// Starts this many members, and waits until they serve.
    pub async fn start(members: usize) -> Self {
        Self::start_on(Disk::Unsynced, members).await
    }

    /// Starts as [`start`](Self::start) does, with a choice of whether the members wait for their
    /// disk.
    pub async fn start_on(disk: Disk, members: usize) -> Self {
        ZooKeeperBuilder { members, disk, ..Self::builder() }.start().await
    }

    /// Returns a builder, for one member with other settings.
    pub fn builder() -> ZooKeeperBuilder {
        ZooKeeperBuilder {
            members: 1,
            disk: Disk::Unsynced,
            lines: Vec::new(),
            files: Vec::new(),
            java_options: Vec::new(),
            serves_tls: false,
        }
    }

    /// Returns the one server that all tests of this process share. Each must use a root of its
    /// own.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<ZooKeeper>> = OnceCell::const_new();
        Arc::clone(SHARED.get_or_init(async || Arc::new(Self::start(1).await)).await)
    }

    /// Returns where each member serves clients.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        (0..self.members).map(|index| self.host.address(index)).collect()
    }

    /// Returns where each member serves TLS, if it was started with that.
    pub fn tls_addresses(&self) -> Vec<SocketAddr> {
        (0..self.members).map(|index| self.host.ports(index)[TLS_PORT]).collect()
    }

    /// Runs one command of ZooKeeper's own client, and gives its output.
    pub async fn cli(&self, arguments: &[&str]) -> Result<String, String> {
        let server = self.host.address(0).to_string();
        let client = ["org.apache.zookeeper.ZooKeeperMain", "-server", &server];
        self.host.run(&java(&[&client, arguments].concat())).await
    }

    /// Returns one member's answer to a four-letter word, such as `mntr`. It is empty if there is
    /// none.
    pub async fn ask(&self, member: usize, word: &str) -> String {
        let ask = async {
            let mut server = TcpStream::connect(self.host.address(member)).await.ok()?;
            server.write_all(word.as_bytes()).await.ok()?;
            let mut answer = String::new();
            server.read_to_string(&mut answer).await.ok().map(|_| answer)
        };
        tokio::time::timeout(std::time::Duration::from_secs(2), ask)
            .await
            .ok()
            .flatten()
            .unwrap_or_default()
    }

    /// Returns the member that leads, if one does.
    pub async fn leader(&self) -> Option<usize> {
        for member in 0..self.members {
            if self.ask(member, "srvr").await.contains("Mode: leader") {
                return Some(member);
            }
        }
        None
    }

    /// Kills all members, and starts them again with their data.
    pub async fn restart(&self) {
        for index in 0..self.members {
            self.host.kill(index);
        }
        self.revive().await;
    }

    /// Kills all members, and starts them again empty.
    pub async fn wipe(&self) {
        for index in 0..self.members {
            self.host.kill(index);
            std::fs::remove_dir_all(self.host.path(&format!("m{index}/version-2"))).unwrap();
        }
        self.revive().await;
    }

    /// Starts the members that are not running, and waits until all serve.
    pub async fn revive(&self) {
        for index in 0..self.members {
            self.host.revive(index);
        }
        for member in 0..self.members {
            self.host
                .until("ZooKeeper serves", || async {
                    self.ask(member, "srvr").await.contains("Mode:")
                })
                .await;
        }
    }
}
