use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Disk, Host};

/// An etcd cluster, whose members are the servers of its [`Host`]. It needs `etcd` and `etcdctl`.
#[derive(Debug)]
pub struct Etcd {
    /// To kill, signal and revive members.
    pub host: Host,
    options: EtcdBuilder,
}

/// The shape of an [`Etcd`] to start.
#[derive(Debug)]
pub struct EtcdBuilder {
    members: usize,
    disk: Disk,
    flags: Vec<String>,
    tls_files: Vec<(&'static str, Vec<u8>)>,
}

/// Returns the command for member `index`. It needs two ports.
pub(super) fn member_command(
    host: &Host,
    index: usize,
    members: usize,
    scheme: &str,
    disk: Disk,
) -> Vec<String> {
    let peer = |index| format!("http://{}", host.ports(index)[1]);
    let cluster: Vec<_> = (0..members).map(|index| format!("m{index}={}", peer(index))).collect();
    vec![
        "etcd".to_owned(),
        format!("--name=m{index}"),
        format!("--listen-client-urls={scheme}://{}", host.listen_address(index)),
        format!("--advertise-client-urls={scheme}://{}", host.address(index)),
        format!("--listen-peer-urls={}", peer(index)),
        format!("--initial-advertise-peer-urls={}", peer(index)),
        format!("--initial-cluster={}", cluster.join(",")),
        format!("--unsafe-no-fsync={}", disk == Disk::Unsynced),
        "--bcrypt-cost=4".to_owned(),
    ]
}

impl EtcdBuilder {
    /// Sets the number of members, which is one by default.
    #[must_use]
    pub fn members(self, members: usize) -> Self {
        Self { members, ..self }
    }

    /// Sets whether each member waits for its disk.
    #[must_use]
    pub fn disk(self, disk: Disk) -> Self {
        Self { disk, ..self }
    }

    /// Adds a flag for each server.
    #[must_use]
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Serves TLS only, and demands a client certificate.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn mutual_tls(self, certificates: &super::Certificates) -> Self {
        let flags = [
            "--trusted-ca-file=ca.pem",
            "--cert-file=server.pem",
            "--key-file=server.key",
            "--client-cert-auth",
        ];
        flags.into_iter().fold(Self { tls_files: certificates.contents(), ..self }, Self::flag)
    }

    /// Starts the cluster, and waits until it serves.
    pub async fn start(self) -> Etcd {
        let host = Host::new(self.members, 2).await;
        for (name, content) in &self.tls_files {
            host.write(name, content);
        }
        for index in 0..self.members {
            let mut command = member_command(&host, index, self.members, self.scheme(), self.disk);
            command.extend_from_slice(&self.flags);
            host.start(command);
        }
        let etcd = Etcd { host, options: self };
        etcd.revive().await;
        etcd
    }

    fn scheme(&self) -> &'static str {
        if self.tls_files.is_empty() { "http" } else { "https" }
    }
}

impl Etcd {
    /// Starts one member, without TLS.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// Returns the one member that all tests of this process share. Each must use a prefix of its
    /// own.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<Etcd>> = OnceCell::const_new();
        Arc::clone(SHARED.get_or_init(async || Arc::new(Self::start().await)).await)
    }

    /// Returns a builder, for more members, TLS or other flags.
    pub fn builder() -> EtcdBuilder {
        EtcdBuilder { members: 1, disk: Disk::Unsynced, flags: Vec::new(), tls_files: Vec::new() }
    }

    /// Returns where each member serves clients.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        (0..self.options.members).map(|index| self.host.address(index)).collect()
    }

    /// Runs `etcdctl` against the running members, and gives its output.
    pub async fn ctl(&self, arguments: &[&str]) -> String {
        self.try_ctl(arguments)
            .await
            .unwrap_or_else(|error| panic!("etcdctl {arguments:?} failed: {error}"))
    }

    /// Returns the member that leads, if one does.
    pub async fn leader(&self) -> Option<usize> {
        let status = self
            .try_ctl(&["endpoint", "status", "--command-timeout=1s"])
            .await
            .unwrap_or_else(|partial| partial);
        let leader = status.lines().find(|line| line.split(", ").nth(4) == Some("true"))?;
        self.addresses().iter().position(|address| leader.contains(&format!("//{address},")))
    }

    /// Kills all members, and starts them again with their data.
    pub async fn restart(&self) {
        for index in 0..self.options.members {
            self.host.kill(index);
        }
        self.revive().await;
    }

    /// Kills all members, and starts them again empty.
    pub async fn wipe(&self) {
        for index in 0..self.options.members {
            self.host.kill(index);
            std::fs::remove_dir_all(self.host.path(&format!("m{index}.etcd"))).unwrap();
        }
        self.revive().await;
    }

    /// Starts the members that are not running, and waits until all serve.
    pub async fn revive(&self) {
        for index in 0..self.options.members {
            self.host.revive(index);
        }
        self.host
            .until("etcd serves", || async {
                self.try_ctl(&["endpoint", "health", "--command-timeout=500ms"]).await.is_ok()
            })
            .await;
    }

    async fn try_ctl(&self, arguments: &[&str]) -> Result<String, String> {
        let running = (0..self.options.members).filter(|index| self.host.is_running(*index));
        let urls: Vec<_> = running
            .map(|index| format!("{}://{}", self.options.scheme(), self.host.address(index)))
            .collect();
        let tls: &[_] = if self.options.tls_files.is_empty() {
            &[]
        } else {
            &["--cacert=ca.pem", "--cert=client.pem", "--key=client.key"]
        };
        self.host
            .run(&[&["etcdctl", "--endpoints", &urls.join(",")], tls, arguments].concat())
            .await
    }
}
