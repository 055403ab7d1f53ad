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

fn java(class: &str, arguments: &[&str]) -> Vec<String> {
    let jars = std::env::var("LEASE_TEST_ZOOKEEPER")
        .unwrap_or_else(|_| "/usr/share/java/zookeeper.jar".to_owned());
    let lean = [
        "java",
        "-Xmx256m",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
        "-cp",
        &jars,
        class,
    ];
    lean.iter().chain(arguments).map(|word| word.to_string()).collect()
}

impl ZooKeeper {
    /// Starts this many members, and waits until they serve.
    pub async fn start(members: usize) -> Self {
        Self::start_on(Disk::Unsynced, members).await
    }

    /// [`start`](Self::start), with a choice of whether they wait for their disk.
    pub async fn start_on(disk: Disk, members: usize) -> Self {
        let sync = if disk == Disk::Synced { "yes" } else { "no" };
        let host = Host::new(members, 3).await;
        let peer = |index| {
            format!("server.{index}={}:{}\n", host.ports(index)[1], host.ports(index)[2].port())
        };
        let peers: String = (0..members).filter(|_| members > 1).map(peer).collect();
        for index in 0..members {
            let (ip, port, data) = (
                host.listen_address(index).ip(),
                host.address(index).port(),
                host.path(&format!("m{index}")),
            );
            let config = format!(
                "tickTime=2000\ninitLimit=10\nsyncLimit=2\ndataDir={data}\nclientPortAddress={ip}\nclientPort={port}\n\
                 maxClientCnxns=0\nforceSync={sync}\npreAllocSize=1024\nadmin.enableServer=false\n4lw.commands.whitelist=*\n{peers}"
            );
            host.write(&format!("m{index}/myid"), index.to_string());
            let config = host.write(&format!("m{index}.cfg"), config);
            host.start(java("org.apache.zookeeper.server.quorum.QuorumPeerMain", &[&config]));
        }
        let ensemble = Self { host, members };
        ensemble.revive().await;
        ensemble
    }

    /// One server for all the tests of this process. Each must use a root of its own.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<ZooKeeper>> = OnceCell::const_new();
        Arc::clone(SHARED.get_or_init(async || Arc::new(Self::start(1).await)).await)
    }

    /// Where each member serves clients.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        (0..self.members).map(|index| self.host.address(index)).collect()
    }

    /// Runs one command of ZooKeeper's own client, and gives its output.
    pub async fn cli(&self, arguments: &[&str]) -> Result<String, String> {
        let server = self.host.address(0).to_string();
        self.host
            .run(&java(
                "org.apache.zookeeper.ZooKeeperMain",
                &[&["-server", &server], arguments].concat(),
            ))
            .await
    }

    /// One member's answer to a four-letter word, such as `mntr`. It is empty if there is none.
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

    /// The member that leads, if one does.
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
        (0..self.members).for_each(|index| self.host.kill(index));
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
        (0..self.members).for_each(|index| self.host.revive(index));
        for member in 0..self.members {
            self.host
                .until("ZooKeeper serves", || async {
                    self.ask(member, "srvr").await.contains("Mode:")
                })
                .await;
        }
    }
}

#[cfg(feature = "chaos")]
#[lease_core::async_trait]
impl crate::chaos::Servers for ZooKeeper {
    fn host(&self) -> &Host {
        &self.host
    }

    async fn leader(&self) -> Option<usize> {
        self.leader().await
    }

    async fn revive(&self) {
        self.revive().await;
    }
}
