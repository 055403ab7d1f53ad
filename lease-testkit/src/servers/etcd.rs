use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::sleep;

use super::{Port, Process, Scratch};
use crate::soon;

/// An etcd cluster. It needs `etcd` and `etcdctl`.
#[derive(Debug)]
pub struct Etcd {
    members: Vec<Member>,
    options: EtcdBuilder,
    folder: Scratch,
}

#[derive(Debug)]
struct Member {
    process: Mutex<Option<Process>>,
    client: Port,
    peer: Port,
}

/// The shape of an [`Etcd`] to start.
#[derive(Debug)]
pub struct EtcdBuilder {
    members: usize,
    scheme: &'static str,
    server_flags: Vec<String>,
    client_flags: Vec<String>,
}

impl EtcdBuilder {
    /// The number of members; one by default.
    #[must_use]
    pub fn members(self, members: usize) -> Self {
        Self { members, ..self }
    }

    /// One more flag for each server.
    #[must_use]
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.server_flags.push(flag.into());
        self
    }

    /// Serves TLS only, and demands a client certificate.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn mutual_tls(mut self, certificates: &super::Certificates) -> Self {
        let flag = |(flag, file)| format!("--{flag}={}", certificates.file(file).display());
        let server = [
            ("trusted-ca-file", "ca.pem"),
            ("cert-file", "server.pem"),
            ("key-file", "server.key"),
        ];
        self.server_flags.extend(server.map(flag));
        self.client_flags.extend(
            [("cacert", "ca.pem"), ("cert", "client.pem"), ("key", "client.key")].map(flag),
        );
        Self { scheme: "https", ..self }.flag("--client-cert-auth")
    }

    /// Starts the cluster, and waits until it serves.
    pub async fn start(self) -> Etcd {
        let member = |_| Member {
            process: Mutex::default(),
            client: Port::reserve(),
            peer: Port::reserve(),
        };
        let members = (0..self.members).map(member).collect();
        let etcd = Etcd { members, options: self, folder: Scratch::new() };
        etcd.start_all().await;
        etcd
    }
}

impl Etcd {
    /// One member, without TLS.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// For any other shape.
    pub fn builder() -> EtcdBuilder {
        EtcdBuilder {
            members: 1,
            scheme: "http",
            server_flags: Vec::new(),
            client_flags: Vec::new(),
        }
    }

    /// Where each member serves clients.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.members.iter().map(|member| member.client.address()).collect()
    }

    /// Runs `etcdctl` against the running members, and gives its output.
    pub async fn ctl(&self, arguments: &[&str]) -> String {
        let running = self.members.iter().filter(|member| member.process.lock().is_some());
        let result = self.try_ctl(&running.collect::<Vec<_>>(), arguments).await;
        result.unwrap_or_else(|error| panic!("etcdctl {arguments:?} failed: {error}"))
    }

    /// The index of the member that leads.
    pub async fn leader(&self) -> usize {
        let status = self.ctl(&["endpoint", "status"]).await;
        let leader =
            status.lines().find(|line| line.split(", ").nth(4) == Some("true")).expect("a leader");
        self.members.iter().position(|member| leader.starts_with(&self.url(member))).unwrap()
    }

    /// Kills one member.
    pub fn kill(&self, index: usize) {
        self.members[index].process.lock().take();
    }

    /// Sends one member a signal, such as `STOP`.
    pub fn signal(&self, index: usize, name: &str) {
        self.members[index].process.lock().as_mut().expect("the member is running").signal(name);
    }

    /// Kills all members, and starts them again with their data.
    pub async fn restart(&self) {
        (0..self.members.len()).for_each(|index| self.kill(index));
        self.start_all().await;
    }

    /// Kills all members, and starts them again empty.
    pub async fn wipe(&self) {
        for index in 0..self.members.len() {
            self.kill(index);
            std::fs::remove_dir_all(self.folder.join(format!("m{index}"))).unwrap();
        }
        self.start_all().await;
    }

    /// Starts the members that are not running, and waits until all serve.
    pub async fn start_all(&self) {
        let peer = |member: &Member| format!("http://{}", member.peer.address());
        let named = self
            .members
            .iter()
            .enumerate()
            .map(|(index, member)| format!("m{index}={}", peer(member)));
        let cluster = named.collect::<Vec<_>>().join(",");
        for (index, member) in self.members.iter().enumerate() {
            let mut flags = vec![
                format!("--name=m{index}"),
                format!("--data-dir={}", self.folder.join(format!("m{index}")).display()),
                format!("--listen-client-urls={}", self.url(member)),
                format!("--advertise-client-urls={}", self.url(member)),
                format!("--listen-peer-urls={}", peer(member)),
                format!("--initial-advertise-peer-urls={}", peer(member)),
                format!("--initial-cluster={cluster}"),
                // Only processes are killed here, never the machine, and many share one disk.
                "--unsafe-no-fsync".to_owned(),
                "--bcrypt-cost=4".to_owned(),
            ];
            flags.extend_from_slice(&self.options.server_flags);
            let log = self.folder.join(format!("m{index}.log"));
            member.process.lock().get_or_insert_with(|| Process::start("etcd", &flags, log));
        }
        for member in &self.members {
            soon("etcd serves", async {
                while TcpStream::connect(member.client.address()).await.is_err()
                    || self.try_ctl(&[member], &["endpoint", "health"]).await.is_err()
                {
                    member.process.lock().as_mut().unwrap().assert_running();
                    sleep(Duration::from_millis(50)).await;
                }
            })
            .await;
        }
    }

    fn url(&self, member: &Member) -> String {
        format!("{}://{}", self.options.scheme, member.client.address())
    }

    async fn try_ctl(&self, members: &[&Member], arguments: &[&str]) -> Result<String, String> {
        let endpoints: Vec<_> = members.iter().map(|member| self.url(member)).collect();
        let output = Command::new("etcdctl")
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .arg(format!("--endpoints={}", endpoints.join(",")))
            .args(&self.options.client_flags)
            .args(arguments)
            .kill_on_drop(true)
            .output()
            .await
            .expect("etcdctl is installed");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}
