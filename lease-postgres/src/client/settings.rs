//! What the parameters mean.

use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lease_core::Result;
use lease_core::backend::{Block, Secret};
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, LoadBalanceHosts, TargetSessionAttrs};

use super::parameters::{Parameters, bad_value, in_home};
use super::schema::Schema;
use super::tls::Tls;
use super::{connection_string, password_file, service_file};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_MAX_CONNECTIONS: usize = 8;
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Settings {
    /// There is at least one.
    pub(super) servers: Vec<Server>,
    /// What is the same for all servers.
    pub(super) common: Config,
    /// For each server.
    pub(super) connect_timeout: Option<Duration>,
    pub(super) tls: Tls,
    pub(super) max_connections: usize,
    pub(super) idle_timeout: Duration,
    pub(super) schema: Option<Schema>,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Server {
    /// A name, an IP address, or the folder of a Unix socket.
    pub(super) host: String,
    /// Where to connect, in place of looking `host` up.
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

impl Server {
    pub(super) fn is_unix_socket(&self) -> bool {
        self.host.starts_with('/') && self.address.is_none()
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.escape_debug();
        if self.host.contains(':') {
            write!(f, "[{host}]:{}", self.port)
        } else {
            write!(f, "{host}:{}", self.port)
        }
    }
}

impl Settings {
    /// Reads a connection string.
    pub(super) fn from_connection_string(text: &str) -> Result<Self> {
        Self::new(Parameters::from_pairs(connection_string::parse(text)?)?, DEFAULT_IDLE_TIMEOUT)
    }

    /// Reads the block of a lease store.
    pub(crate) fn from_block(block: &Block) -> Result<Self> {
        // So that each heartbeat finds the connection of the last.
        let idle_timeout = DEFAULT_IDLE_TIMEOUT.max(block.timeouts()?.heartbeat_interval() * 2);
        let settings = Self::new(Parameters::from_block(block)?, idle_timeout);
        let settings = settings.map_err(|why| block.error(why))?;
        Ok(Self { password: block.secret("password")?.or(settings.password), ..settings })
    }

    /// Takes what is not `given` from its service, or else from the environment.
    fn new(given: Parameters, default_idle_timeout: Duration) -> Result<Self> {
        let environment = Parameters::from_environment()?;
        let service = given.get("service").or(environment.get("service"));
        let service = service.map(service_file::look_up).transpose()?.unwrap_or_default();
        let parameters = given.or(service).or(environment);
        refuse_unsupported(&parameters)?;

        let servers = servers(&parameters)?;
        let max_connections = parameters.number::<NonZeroU16>("max-connections");
        let max_connections =
            max_connections.map_err(|_| bad_value("max-connections", "must be from 1 to 65535"))?;
        let password_file = parameters.get("passfile").map(PathBuf::from);
        Ok(Self {
            common: common(&parameters, servers.len())?,
            servers,
            connect_timeout: positive(&parameters, "connect_timeout")?.map(seconds),
            tls: Tls::new(&parameters)?,
            max_connections: max_connections.map_or(DEFAULT_MAX_CONNECTIONS, |it| it.get().into()),
            idle_timeout: idle_timeout(&parameters)?.unwrap_or(default_idle_timeout),
            schema: parameters.get("schema").map(Schema::new).transpose()?,
            password: parameters.get("password").map(Secret::from),
            password_file: password_file.or_else(|| in_home(".pgpass")),
        })
    }

    /// Names the database and its servers in messages.
    pub(crate) fn describe(&self) -> String {
        let servers: Vec<_> = self.servers.iter().map(Server::to_string).collect();
        let database = self.common.get_dbname().unwrap_or_default().escape_debug();
        format!("PostgreSQL at {}/{database}", servers.join(","))
    }

    /// Returns the password for a server, or why there is none. It may read a file.
    pub(super) fn password(&self, server: &Server) -> Result<String, String> {
        if let Some(password) = &self.password {
            return password.reveal().map_err(|error| error.to_string());
        }
        let file = self.password_file.as_ref().ok_or("there is no home folder")?;
        let host = if server.host == default_socket_folder() { "localhost" } else { &server.host };
        let database = self.common.get_dbname().unwrap_or_default();
        let user = self.common.get_user().unwrap_or_default();
        password_file::look_up(file, [host, &server.port.to_string(), database, user])
    }
}

/// Refuses the demands that cannot be met. To ignore one would connect less safely than was asked.
fn refuse_unsupported(parameters: &Parameters) -> Result<()> {
    parameters.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
    let demands = ["replication", "require_auth", "requirepeer"];
    match demands.into_iter().find(|keyword| parameters.get(keyword).is_some()) {
        Some(keyword) => Err(bad_value(keyword, "is not supported; leave it out")),
        None => Ok(()),
    }
}

/// Returns where psql looks for a socket: Linux distributions have moved it from `/tmp`.
fn default_socket_folder() -> &'static str {
    let packaged = "/var/run/postgresql";
    if Path::new(packaged).is_dir() { packaged } else { "/tmp" }
}

fn servers(parameters: &Parameters) -> Result<Vec<Server>> {
    let hosts = parameters.list("host");
    let addresses = parameters.list("hostaddr");
    let ports = parameters.list("port");
    let count = hosts.len().max(addresses.len()).max(1);
    if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
        return Err(bad_value("hostaddr", "must have one address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(bad_value("port", "must be one port, or one for each host"));
    }

    let server = |index: usize| {
        let address = addresses.get(index).filter(|address| !address.is_empty());
        let port = ports.get(index).or(ports.first()).filter(|port| !port.is_empty());
        let host = hosts.get(index).filter(|host| !host.is_empty()).or(address);
        if host.is_some_and(|host| host.starts_with('@')) {
            return Err(bad_value("host", "cannot be an abstract socket; give a socket's folder"));
        }
        let address = address.map(|address| address.parse()).transpose();
        let port = port.map(|port| port.trim().parse::<NonZeroU16>()).transpose();
        let port = port.map_err(|_| bad_value("port", "must be from 1 to 65535"))?;
        Ok(Server {
            host: host.copied().unwrap_or_else(|| default_socket_folder()).to_owned(),
            address: address.map_err(|_| bad_value("hostaddr", "must be an IP address"))?,
            port: port.map_or(DEFAULT_PORT, NonZeroU16::get),
        })
    };
    (0..count).map(server).collect()
}

fn common(parameters: &Parameters, servers: usize) -> Result<Config> {
    let mut config = Config::new();
    let user = match parameters.get("user") {
        Some(user) => user.to_owned(),
        None => whoami::username()
            .map_err(|_| bad_value("user", "must be set, since this process's user has no name"))?,
    };
    config.dbname(parameters.get("dbname").unwrap_or(&user));
    config.user(user);
    let name = parameters.get("application_name").or(parameters.get("fallback_application_name"));
    config.application_name(name.unwrap_or("leasehold"));
    if let Some(options) = parameters.get("options") {
        config.options(options);
    }

    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = parameters.choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    let orders = [("disable", LoadBalanceHosts::Disable), ("random", LoadBalanceHosts::Random)];
    if let Some(order) = parameters.choice("load_balance_hosts", &orders)? {
        config.load_balance_hosts(order);
    }
    // A standby is of no use to a client that writes. So among several servers, find the primary.
    let targets = [("any", false), ("read-write", true), ("primary", true)];
    if parameters.choice("target_session_attrs", &targets)? == Some(true) || servers > 1 {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    set_tcp_options(&mut config, parameters)?;
    Ok(config)
}

fn set_tcp_options(config: &mut Config, parameters: &Parameters) -> Result<()> {
    config.keepalives(parameters.number::<i32>("keepalives")? != Some(0));
    if let Some(idle) = positive(parameters, "keepalives_idle")? {
        config.keepalives_idle(seconds(idle));
    }
    if let Some(interval) = positive(parameters, "keepalives_interval")? {
        config.keepalives_interval(seconds(interval));
    }
    if let Some(count) = positive(parameters, "keepalives_count")? {
        config.keepalives_retries(count);
    }
    if let Some(millis) = positive(parameters, "tcp_user_timeout")? {
        config.tcp_user_timeout(Duration::from_millis(millis.into()));
    }
    Ok(())
}

/// Reads a number for which zero or less asks for the default.
fn positive(parameters: &Parameters, keyword: &str) -> Result<Option<u32>> {
    Ok(parameters.number::<i32>(keyword)?.filter(|it| *it > 0).map(i32::unsigned_abs))
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

fn idle_timeout(parameters: &Parameters) -> Result<Option<Duration>> {
    let parse = |text| {
        let timeout = humantime::parse_duration(text).ok().filter(|timeout| !timeout.is_zero());
        timeout
            .ok_or_else(|| bad_value("idle-timeout", "must be a duration above zero, such as 30s"))
    };
    parameters.get("idle-timeout").map(parse).transpose()
}
