use std::fs::OpenOptions;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Disk, Host, unique_name};

/// A PostgreSQL server. It is server 0 of its [`Host`], and server 1 is its [standby](Self::add_standby).
#[derive(Debug)]
pub struct Postgres {
    /// To kill, signal and revive it.
    pub host: Host,
    /// The words that run a program as the owner of the files.
    as_user: &'static [&'static str],
}

/// Takes a data folder and a command. The processes of a server that was killed take a moment to end, and
/// no other can start until they have let go of its shared memory, whose id is in its lock file.
const AFTER_OLD_PROCESSES: &str = r#"
    id=$(awk 'NR == 7 { print $2 }' "$1/postmaster.pid" 2>/dev/null); shift
    while awk -v id="$id" '$2 == id && $7 > 0 { used = 1 } END { exit !used }' /proc/sysvipc/shm; do
        sleep 0.05
    done
    exec "$@""#;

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
pub(super) fn give_to_nobody_if_root(host: &Host) -> &'static [&'static str] {
    const NOBODY: Option<u32> = Some(65534);
    let folder = PathBuf::from(host.path(""));
    if folder.metadata().unwrap().uid() != 0 {
        return &[];
    }
    // In a chaos run, root is the only user. It can take another id in a namespace of its own.
    #[cfg(feature = "chaos")]
    if super::network::is_router() {
        return &["unshare", "--map-user=65534", "--map-group=65534"];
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
        Self::start_on(Disk::Unsynced, settings, files).await
    }

    /// Does the same, on this kind of disk.
    pub async fn start_on(disk: Disk, settings: &[&str], files: &[(&str, &str)]) -> Self {
        let host = Host::new(2, 1).await;
        for (name, content) in files {
            // The server refuses a key that others can read.
            let path = host.write(name, content);
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
        }
        host.write("password", Self::PASSWORD);
        let server = Self { as_user: give_to_nobody_if_root(&host), host };
        server.make_data_folder().await;
        let fsync = if disk == Disk::Synced { "fsync=on" } else { "fsync=off" };
        server.launch(0, "data", &[&[fsync], settings].concat()).await;
        server
    }

    /// Starts a copy that follows the server, and waits until it serves reads. Its name is `standby`.
    pub async fn add_standby(&self) {
        let url = Self::url(self.host.address(0), "postgres");
        let copy = program("pg_basebackup");
        let copy = [&copy, "--pgdata=standby", "--checkpoint=fast", "--no-sync", "-R", "-d", &url];
        self.host.run(&[self.as_user, &copy].concat()).await.unwrap();
        self.launch(1, "standby", &["fsync=off", "cluster_name=standby"]).await;
    }

    /// Makes the standby a primary.
    pub async fn promote_standby(&self) {
        self.until_it_serves(1).await;
        let url = Self::url(self.host.address(1), "postgres");
        self.psql(&url, &[], "SELECT pg_promote()").await.unwrap();
    }

    /// Kills the server, and starts it again with its data.
    pub async fn restart(&self) {
        self.host.kill(0);
        self.revive().await;
    }

    /// Kills the server, and starts it again empty.
    pub async fn wipe(&self) {
        self.host.kill(0);
        // Its other processes may still be ending, so the folder is moved and not deleted.
        std::fs::rename(self.host.path("data"), self.host.path(&unique_name())).unwrap();
        self.make_data_folder().await;
        self.revive().await;
    }

    /// Starts the server unless it is running, and waits until it serves.
    pub async fn revive(&self) {
        self.host.revive(0);
        self.until_it_serves(0).await;
    }

    async fn make_data_folder(&self) {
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
        self.host.run(&[self.as_user, &init].concat()).await.unwrap();
        // In a container, or in a chaos run, clients come from a private network.
        let rules = self.host.path("data/pg_hba.conf");
        let mut rules = OpenOptions::new().append(true).open(rules).unwrap();
        writeln!(rules, "host all all all scram-sha-256").unwrap();
    }

    async fn launch(&self, server: usize, folder: &str, settings: &[&str]) {
        let postgres = program("postgres");
        let ip = self.host.listen_address(server).ip().to_string();
        let port = self.host.listen_address(server).port().to_string();
        let serve = [&postgres, "-D", folder, "-k", "", "-h", &ip, "-p", &port, "-N", "300"];
        let mut command =
            [&["sh", "-c", AFTER_OLD_PROCESSES, "sh", folder], self.as_user, &serve].concat();
        command.extend(settings.iter().flat_map(|setting| ["-c", setting]));
        assert_eq!(self.host.start(command), server);
        self.until_it_serves(server).await;
    }

    async fn until_it_serves(&self, server: usize) {
        let url = Self::url(self.host.address(server), "postgres");
        let serves = || async { self.psql(&url, &[], "SELECT").await.is_ok() };
        self.host.until("PostgreSQL serves", serves).await;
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
