//! Finds the primary among the servers, and makes sure that there is only one.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use lease_core::{EndpointHealth, Error, Result};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_postgres::config::LoadBalanceHosts;

use super::connection::{ConnectError, Connection, Failure, Notifications, connect, summarize};
use super::error::convert;
use super::settings::{Server, Settings};

pub(crate) struct Connector {
    pub(super) settings: Arc<Settings>,
    limit: Duration,
    /// Of several servers, the last that was found to be the only one to take writes.
    primary: Mutex<Option<(Server, Identity)>>,
}

/// Tells one running server from another, whatever address leads to it.
#[derive(Clone, Copy, PartialEq)]
struct Identity {
    /// A primary shares it with its standbys.
    system: i64,
    started_at: SystemTime,
}

impl Connector {
    /// Returns a connector for callers who wait for `wait_limit`.
    pub(crate) fn new(settings: Settings, wait_limit: Duration) -> Self {
        // Connecting gives up first, because its error can name the server.
        let limit = wait_limit.mul_f64(0.9);
        Self { settings: Arc::new(settings), limit, primary: Mutex::default() }
    }

    /// Opens a connection outside any pool.
    pub(crate) async fn open_listener(&self) -> Result<(Connection, Notifications)> {
        self.open().await.map_err(|failure| failure.error)
    }

    /// Tries the servers in turn. Each has its share of the time, so that a silent one hides no other.
    pub(super) async fn open(&self) -> Result<(Connection, Notifications), ConnectError> {
        let servers = self.servers_in_order();
        let share = self.limit.div_f64(servers.len() as f64);
        let share = self.settings.connect_timeout.map_or(share, |chosen| chosen.min(share));
        let mut failures = Vec::new();
        for (index, server) in servers.iter().enumerate() {
            if let Some(opened) = connect(&self.settings, server, share, &mut failures).await? {
                if servers.len() > 1 {
                    self.refuse_a_second_primary(server, &opened.0, &servers[index + 1..]).await?;
                }
                return Ok(opened);
            }
        }
        Err(summarize(failures))
    }

    /// Tries each of several servers. A standby counts as up.
    pub(crate) async fn check_servers(&self, limit: Duration) -> Vec<EndpointHealth> {
        let reach = async |server| {
            let mut failures = Vec::new();
            let opened = connect(&self.settings, server, self.limit, &mut failures).await?;
            let is_up = opened.is_some() || failures.iter().any(Failure::is_of_a_standby);
            if is_up { Ok(()) } else { Err(summarize(failures).error) }
        };
        let servers = &self.settings.servers;
        let checked = servers.iter().filter(|_| servers.len() > 1);
        let check =
            |server| EndpointHealth::of(format!("PostgreSQL at {server}"), limit, reach(server));
        join_all(checked.map(check)).await
    }

    fn servers_in_order(&self) -> Vec<Server> {
        let mut servers = self.settings.servers.clone();
        if self.settings.common.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut servers);
        } else if let Some((primary, _)) = &*self.primary.lock() {
            servers.sort_by_key(|server| server != primary);
        }
        servers
    }

    /// Fails if `server` is of another system than the last primary, or one of the `untried` takes writes too.
    async fn refuse_a_second_primary(
        &self,
        server: &Server,
        own: &Connection,
        untried: &[Server],
    ) -> Result<()> {
        let identity = identify(own).await?;
        let last = self.primary.lock().clone();
        match last {
            Some((_, known)) if known == identity => {}
            Some((other, known)) if known.system != identity.system => {
                return Err(two_primaries(server, &other));
            }
            _ => {
                let asked = untried
                    .iter()
                    .map(async |other| (other, self.identify_if_primary(other).await));
                for (other, found) in join_all(asked).await {
                    if found.is_some_and(|found| found != identity) {
                        return Err(two_primaries(server, other));
                    }
                }
            }
        }
        *self.primary.lock() = Some((server.clone(), identity));
        Ok(())
    }

    /// Returns who a server is, unless it is a standby. One that is down must not block the others.
    async fn identify_if_primary(&self, server: &Server) -> Option<Identity> {
        let ask = async {
            let opened = connect(&self.settings, server, self.limit, &mut Vec::new()).await;
            let (connection, _) = opened.ok()??;
            identify(&connection).await.ok()
        };
        timeout(self.limit / 5, ask).await.ok()?
    }
}

async fn identify(connection: &Connection) -> Result<Identity> {
    let select = "SELECT system_identifier, pg_postmaster_start_time() FROM pg_control_system()";
    let row = connection.client.query_typed_one(select, &[]).await.map_err(convert)?;
    Ok(Identity {
        system: row.try_get(0).map_err(convert)?,
        started_at: row.try_get(1).map_err(convert)?,
    })
}

fn two_primaries(one: &Server, other: &Server) -> Error {
    let problem = format!(
        "PostgreSQL at {one} and at {other} are separate servers that each take writes; \
         list only one primary and its standbys"
    );
    Error::Unsafe(problem.into())
}
