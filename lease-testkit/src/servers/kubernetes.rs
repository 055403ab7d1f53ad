use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Certificates, Disk, Host, etcd, unique_name};

/// API servers on one etcd, with RBAC and nothing else of a cluster. It needs `etcd`,
/// `kube-apiserver` and `kubectl`.
#[derive(Debug)]
pub struct Kubernetes {
    /// Its server 0 is etcd, and the API servers follow.
    pub host: Host,
    api_servers: usize,
}

/// A namespace, and a service account in it.
#[derive(Debug)]
pub struct Tenant {
    /// The cluster.
    pub cluster: Arc<Kubernetes>,
    /// The namespace's name.
    pub namespace: String,
    manifest: String,
}

impl Kubernetes {
    /// Starts this many API servers, each with the further `flags`, and waits until they serve.
    pub async fn start(api_servers: usize, flags: &[&str]) -> Self {
        Self::start_on(Disk::Unsynced, api_servers, flags).await
    }

    /// Starts as [`start`](Self::start) does, with a choice of whether their etcd waits for its
    /// disk.
    pub async fn start_on(disk: Disk, api_servers: usize, flags: &[&str]) -> Self {
        let host = Host::new(1 + api_servers, 2).await;
        for (name, content) in Certificates::new().contents() {
            host.write(name, content);
        }
        let secret = unique_name();
        host.write("users.csv", format!("{secret},admin,admin,system:masters\n"));
        let admin_token = host.write("admin.token", secret);
        host.start(etcd::member_command(&host, 0, 1, "http", disk));
        for index in 0..api_servers {
            let etcd = host.address(0);
            let listen = host.listen_address(1 + index);
            let ip = listen.ip();
            let port = listen.port();
            let command = format!(
                "kube-apiserver --etcd-servers=http://{etcd} --bind-address={ip} --secure-port={port} \
                 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=127.1.0.0/24 \
                 --tls-cert-file=server.pem --tls-private-key-file=server.key --token-auth-file=users.csv \
                 --service-account-key-file=server.pem --service-account-signing-key-file=server.key \
                 --service-account-issuer=https://127.0.0.1 --authorization-mode=RBAC"
            );
            host.start(command.split_whitespace().chain(flags.iter().copied()));
        }
        let cluster = Self { host, api_servers };
        cluster.write_kubeconfig(
            "admin.kubeconfig",
            cluster.addresses()[0],
            "default",
            &admin_token,
        );
        cluster.revive().await;
        cluster
    }

    /// Returns the one API server that all tests of this process share. Each must use a [`Tenant`]
    /// of its own.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<Kubernetes>> = OnceCell::const_new();
        Arc::clone(SHARED.get_or_init(async || Arc::new(Self::start(1, &[]).await)).await)
    }

    /// Returns where each API server listens.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        (0..self.api_servers).map(|index| self.host.address(1 + index)).collect()
    }

    /// Returns the path of a kubeconfig that may do anything.
    pub fn admin_kubeconfig(&self) -> String {
        self.host.path("admin.kubeconfig")
    }

    /// Runs `kubectl` as the administrator, and gives its output.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        self.host
            .run(
                &[&["kubectl", "--kubeconfig=admin.kubeconfig", "--cache-dir=cache"], arguments]
                    .concat(),
            )
            .await
    }

    /// Kills the API servers and etcd, and starts them again with their data.
    pub async fn restart(&self) {
        for server in (0..=self.api_servers).rev() {
            self.host.kill(server);
        }
        self.revive().await;
    }

    /// Kills the API servers and etcd, and starts them again empty.
    pub async fn wipe(&self) {
        for server in (0..=self.api_servers).rev() {
            self.host.kill(server);
        }
        std::fs::remove_dir_all(self.host.path("m0.etcd")).unwrap();
        self.revive().await;
    }

    /// Starts the servers that are not running, and waits until all serve.
    pub async fn revive(&self) {
        for server in 0..=self.api_servers {
            self.host.revive(server);
        }
        for address in self.addresses() {
            let server = format!("--server=https://{address}");
            let is_ready = || async {
                // `kubectl` is slow to start, so it is not run in a tight loop.
                tokio::time::sleep(std::time::Duration::from_millis(400)).await;
                self.kubectl(&[&server, "--tls-server-name=localhost", "get", "--raw=/readyz"])
                    .await
                    .is_ok()
            };
            self.host.until("the API server is ready", is_ready).await;
        }
    }

    fn write_kubeconfig(
        &self,
        name: &str,
        server: SocketAddr,
        namespace: &str,
        token_file: &str,
    ) -> String {
        let authority = self.host.path("ca.pem");
        let text = format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: test\n\
             clusters: [{{name: test, cluster: {{server: 'https://{server}', tls-server-name: localhost, certificate-authority: '{authority}'}}}}]\n\
             users: [{{name: test, user: {{tokenFile: '{token_file}'}}}}]\n\
             contexts: [{{name: test, context: {{cluster: test, user: test, namespace: {namespace}}}}}]\n"
        );
        self.host.write(name, text)
    }
}

impl Tenant {
    /// The service account that the manifest must define.
    pub const ACCOUNT: &str = "leasehold";

    /// Makes a new namespace, and creates the objects of `manifest` in it.
    pub async fn new(cluster: Arc<Kubernetes>, manifest: &str) -> Self {
        let tenant = Self { cluster, namespace: unique_name(), manifest: manifest.to_owned() };
        tenant.establish().await;
        tenant
    }

    /// Creates the namespace and its objects, as is needed again after a wipe.
    pub async fn establish(&self) {
        let namespace = &self.namespace;
        self.create(&format!(
            "{{apiVersion: v1, kind: Namespace, metadata: {{name: {namespace}}}}}\n---\n{}",
            self.manifest
        ))
        .await;
        self.issue_token().await;
        // The server learns of a new binding a moment after it has stored it.
        let account = format!("--as=system:serviceaccount:{namespace}:{}", Self::ACCOUNT);
        let leases = format!("--raw=/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
        let may_list = || async { self.cluster.kubectl(&[&account, "get", &leases]).await.is_ok() };
        self.cluster.host.until("the account may list leases", may_list).await;
    }

    /// Creates the objects of a manifest in the namespace.
    pub async fn create(&self, manifest: &str) {
        let file =
            self.cluster.host.write(&format!("{}.yaml", unique_name()), format!("---\n{manifest}"));
        self.kubectl(&["create", "--validate=false", "--filename", &file]).await;
    }

    /// Replaces the token file with a new token of the account, as the kubelet does.
    pub async fn issue_token(&self) {
        let token = self.kubectl(&["create", "token", Self::ACCOUNT, "--duration=24h"]).await;
        let written = self.cluster.host.write(&unique_name(), token.trim());
        std::fs::rename(written, self.token_file()).unwrap();
    }

    /// Returns the path of the account's token.
    pub fn token_file(&self) -> String {
        self.cluster.host.path(&format!("{}.token", self.namespace))
    }

    /// Writes a kubeconfig for the account that reaches the cluster at `server`, and gives its path.
    pub fn kubeconfig(&self, server: SocketAddr) -> String {
        self.cluster.write_kubeconfig(&unique_name(), server, &self.namespace, &self.token_file())
    }

    /// Runs `kubectl` as the administrator in the namespace, and gives its output.
    pub async fn kubectl(&self, arguments: &[&str]) -> String {
        let output =
            self.cluster.kubectl(&[&["--namespace", &self.namespace], arguments].concat()).await;
        output.unwrap_or_else(|error| panic!("kubectl {arguments:?} failed: {error}"))
    }
}
