use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Host, unique_name};

/// A PostgreSQL server, for the state of actors. It is server 0 of its [`Host`].
#[derive(Debug)]
pub struct Postgres {
    /// To kill, signal and revive it.
    pub host: Host,
}

/// Debian keeps the server's programs off the `PATH`.
fn program(name: &str) -> String {
    let debians = || {
        std::fs::read_dir("/usr/lib/postgresql")
            .ok()?
            .flatten()
            .map(|it| it.path().join("bin"))
            .max()
    };
    let folder = std::env::var_os("LEASE_TEST_POSTGRES").map(PathBuf::from).or_else(debians);
    folder.unwrap_or_default().join(name).into_os_string().into_string().unwrap()
}

impl Postgres {
    /// The password of the user `test`.
    pub const PASSWORD: &str = "hunter2";

    /// One for all the tests of this process. Each must use a [`database`](Self::database) of its own.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<Postgres>> = OnceCell::const_new();
        Arc::clone(SHARED.get_or_init(async || Arc::new(Self::start().await)).await)
    }

    /// Starts one, and waits until it serves.
    pub async fn start() -> Self {
        let host = Host::new(1, 1).await;
        let (password, folder) =
            (host.write("password", Self::PASSWORD), PathBuf::from(host.path("")));
        // It refuses to run as root.
        let as_user: &[_] = match folder.metadata().unwrap().uid() {
            0 => &["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"],
            _ => &[],
        };
        if !as_user.is_empty() {
            std::os::unix::fs::chown(&folder, Some(65534), Some(65534)).unwrap();
            std::fs::set_permissions(&password, PermissionsExt::from_mode(0o644)).unwrap();
        }
        let (initdb, postgres, listen) =
            (program("initdb"), program("postgres"), host.listen_address(0));
        let init = [
            &initdb,
            "--pgdata=data",
            "--username=test",
            "--pwfile=password",
            "--auth=scram-sha-256",
        ];
        host.run(&[as_user, &init, &["--encoding=UTF8", "--no-locale", "--no-sync"]].concat())
            .await
            .unwrap();
        let (ip, port) = (listen.ip().to_string(), listen.port().to_string());
        host.start(
            [
                as_user,
                &[&postgres, "-D", "data", "-F", "-k", "", "-h", &ip, "-p", &port, "-N", "300"],
            ]
            .concat(),
        );
        let server = Self { host };
        server
            .host
            .until("PostgreSQL serves", || async { server.sql("postgres", "SELECT").await.is_ok() })
            .await;
        server
    }

    /// Makes an empty database, and gives its name.
    pub async fn database(&self) -> String {
        let name = unique_name();
        self.sql("postgres", &format!("CREATE DATABASE {name}")).await.map(|_| name).unwrap()
    }

    /// The URL of a database, for a client that reaches the server at `address`.
    pub fn url(address: SocketAddr, database: &str) -> String {
        format!("postgres://test:{}@{address}/{database}", Self::PASSWORD)
    }

    /// Runs `psql`, and gives its output.
    pub async fn sql(&self, database: &str, statement: &str) -> Result<String, String> {
        let url = Self::url(self.host.address(0), database);
        self.host.run(&[&program("psql"), "-XAt", "-c", statement, &url]).await
    }
}
