use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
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

/// Returns the path of one of the server's programs, which Debian keeps off the `PATH`.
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

/// Gives the host's folder and its files to the user `nobody` if this is root, as whom the server
/// refuses to run. It returns the words that run a program as the folder's owner.
pub(super) fn hand_over_if_root(host: &Host) -> &'static [&'static str] {
    const NOBODY: Option<u32> = Some(65534);
    let folder = PathBuf::from(host.path(""));
    if folder.metadata().unwrap().uid() != 0 {
        return &[];
    }
    for file in folder.read_dir().unwrap() {
        chown(file.unwrap().path(), NOBODY, NOBODY).unwrap();
    }
    chown(&folder, NOBODY, NOBODY).unwrap();
    &["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
}

impl Postgres {
    /// The password of the user `test`.
    pub const PASSWORD: &str = "hunter2";

    /// Returns the one server that all tests of this process share. Each must use a
    /// [`database`](Self::database) of its own.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<Postgres>> = OnceCell::const_new();
        Arc::clone(SHARED.get_or_init(async || Arc::new(Self::start().await)).await)
    }

    /// Starts one, and waits until it serves.
    pub async fn start() -> Self {
        Self::start_with(&[], &[]).await
    }

    /// Starts one with these settings, each `name=value`, and waits until it serves.
    ///
    /// `files` are names and contents. A setting finds each of them at `../NAME`.
    pub async fn start_with(settings: &[&str], files: &[(&str, &str)]) -> Self {
        let host = Host::new(1, 1).await;
        for (name, content) in files {
            // The server refuses a key that others can read.
            let path = host.write(name, content);
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
        }
        host.write("password", Self::PASSWORD);
        let as_user = hand_over_if_root(&host);
        let initdb = program("initdb");
        let init = [
            &initdb,
            "--pgdata=data",
            "--username=test",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ];
        host.run(&[as_user, &init].concat()).await.unwrap();

        let postgres = program("postgres");
        let ip = host.listen_address(0).ip().to_string();
        let port = host.listen_address(0).port().to_string();
        let serve = [&postgres, "-D", "data", "-F", "-k", "", "-h", &ip, "-p", &port, "-N", "300"];
        let mut command = [as_user, &serve].concat();
        command.extend(settings.iter().flat_map(|setting| ["-c", setting]));
        host.start(command);
        let server = Self { host };
        let serves = || async { server.sql("postgres", "SELECT").await.is_ok() };
        server.host.until("PostgreSQL serves", serves).await;
        server
    }

    /// Makes the server lose all that it has only in memory, and waits until it has recovered.
    pub async fn crash_and_recover(&self) {
        let starts = || self.host.log(0).matches("ready to accept connections").count();
        let before = starts();
        // When one of its processes is killed, the server starts again from its log.
        let kill_own_process = "COPY (SELECT) TO PROGRAM 'kill -KILL $PPID'";
        self.sql("postgres", kill_own_process).await.unwrap_err();
        self.host.until("PostgreSQL recovers", || async { starts() > before }).await;
    }

    /// Makes an empty database, and gives its name.
    pub async fn database(&self) -> String {
        let name = unique_name();
        self.sql("postgres", &format!("CREATE DATABASE {name}")).await.map(|_| name).unwrap()
    }

    /// Returns the URL of a database, for a client that reaches the server at `address`.
    pub fn url(address: SocketAddr, database: &str) -> String {
        format!("postgres://test:{}@{address}/{database}", Self::PASSWORD)
    }

    /// Runs `psql`, and gives its output.
    pub async fn sql(&self, database: &str, statement: &str) -> Result<String, String> {
        let url = Self::url(self.host.address(0), database);
        self.psql(&url, &[], statement).await
    }

    /// Runs `psql` on any URL, with these environment variables, and gives its output.
    pub async fn psql(
        &self,
        url: &str,
        variables: &[(&str, &str)],
        statement: &str,
    ) -> Result<String, String> {
        // So that it finds none of the user's own files.
        let mut command = vec!["env".to_owned(), format!("HOME={}", self.host.path(""))];
        command.extend(variables.iter().map(|(name, value)| format!("{name}={value}")));
        command.extend([&program("psql"), "-XAtw", "-c", statement, url].map(String::from));
        self.host.run(&command).await
    }
}
