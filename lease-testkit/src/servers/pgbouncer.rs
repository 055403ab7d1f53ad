use std::path::Path;

use super::postgres::give_to_nobody_if_root;
use super::{Host, Postgres};

/// A PgBouncer in transaction mode, before all the databases of a [`Postgres`].
///
/// It has two server connections for each database, and uses them in turn. So whatever a client
/// leaves in a session is soon missed, or found by another.
#[derive(Debug)]
pub struct PgBouncer {
    /// To reach, kill and revive it. It is server 0.
    pub host: Host,
}

impl PgBouncer {
    /// Starts one, and waits until it serves.
    pub async fn start(postgres: &Postgres) -> Self {
        let host = Host::new(1, 1).await;
        let server = postgres.host.address(0);
        let listen = host.listen_address(0);
        let settings = [
            "[databases]",
            &format!("* = host={} port={}", server.ip(), server.port()),
            "[pgbouncer]",
            &format!("listen_addr = {}", listen.ip()),
            &format!("listen_port = {}", listen.port()),
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            "auth_file = users",
            "pool_mode = transaction",
            "default_pool_size = 2",
            "server_round_robin = 1\n",
        ];
        host.write("pgbouncer.ini", settings.join("\n"));
        host.write("users", format!("\"test\" \"{}\"\n", Postgres::PASSWORD));

        // Debian keeps it off an ordinary user's `PATH`.
        let debians = "/usr/sbin/pgbouncer";
        let program = if Path::new(debians).exists() { debians } else { "pgbouncer" };
        host.start([give_to_nobody_if_root(&host), &[program, "pgbouncer.ini"]].concat());
        let url = Postgres::url(host.address(0), "postgres");
        let serves = || async { postgres.psql(&url, &[], "SELECT").await.is_ok() };
        host.until("PgBouncer serves", serves).await;
        Self { host }
    }
}
