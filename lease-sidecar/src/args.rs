//! The flags. Those that daprd also has go by its names.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use clap::{ArgAction, Parser};
use leasehold::HeartbeatTimeout;
use leasehold::cluster::{Address, AppVersion};
use tracing::level_filters::LevelFilter;

const VARIABLES: &str = "\
Secrets are read from variables:
  DAPR_API_TOKEN           what callers of the APIs must send as dapr-api-token
  APP_API_TOKEN            what the application is sent as dapr-api-token
  CLUSTER_SECRET           what all sidecars must know
  CLUSTER_PREVIOUS_SECRET  the one that it replaces, while it is being changed";

/// Runs the actors of a Dapr application, with leases in place of Dapr's services
#[derive(Parser)]
#[command(version, after_help = VARIABLES)]
pub(crate) struct Args {
    /// The application's name
    #[arg(long, value_name = "NAME")]
    pub(crate) app_id: String,
    /// Where the application listens. Without it, the sidecar only passes calls on
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) app_port: Option<u16>,
    /// The port of the HTTP API
    #[arg(long, value_name = "PORT", default_value_t = 3500)]
    pub(crate) dapr_http_port: u16,
    /// The port of the gRPC API
    #[arg(long, value_name = "PORT", default_value_t = 50001)]
    pub(crate) dapr_grpc_port: u16,
    /// The address of both APIs. Any but loopback needs DAPR_API_TOKEN
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub(crate) dapr_listen_addresses: IpAddr,

    #[command(flatten, next_help_heading = "Stores")]
    pub(crate) stores: StoreArgs,
    #[command(flatten, next_help_heading = "Cluster")]
    pub(crate) cluster: ClusterArgs,
    #[command(flatten, next_help_heading = "Application")]
    pub(crate) app: AppArgs,
    #[command(flatten, next_help_heading = "Monitoring")]
    pub(crate) monitoring: MonitoringArgs,
}

#[derive(clap::Args)]
pub(crate) struct StoreArgs {
    /// The lease store, such as postgres://HOST/DATABASE or etcd://HOST:2379
    #[arg(long, value_name = "URL", env = "LEASE_STORE", hide_env_values = true)]
    pub(crate) store: Option<String>,
    /// The state store: postgres://HOST/DATABASE or sqlite:PATH
    #[arg(long, value_name = "URL", env = "ACTOR_STATE", hide_env_values = true)]
    pub(crate) state: Option<String>,
    /// Keep leases and state in SQLite files of your own, for the sidecars of this host
    #[arg(long)]
    pub(crate) local: bool,
    /// How long a sidecar's actors wait after it has crashed [default: the URL's, or 15s]
    #[arg(long, value_name = "TIME", env = "LEASE_TTL")]
    pub(crate) ttl: Option<HeartbeatTimeout>,
}

#[derive(clap::Args)]
pub(crate) struct ClusterArgs {
    /// The cluster's name. Its applications can call each other's actors
    #[arg(long, value_name = "NAME", env = "NAMESPACE", default_value = "default")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) namespace: String,
    /// Where the other sidecars call this one. Any address but loopback needs CLUSTER_SECRET
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    pub(crate) cluster_listen: SocketAddr,
    /// Where they reach it, if not at that address
    #[arg(long, value_name = "HOST[:PORT]", value_parser = parse_address)]
    pub(crate) cluster_advertise: Option<Address>,
    /// How many shards each actor type has. All its sidecars must agree
    #[arg(long, value_name = "N", default_value_t = 64)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub(crate) shards: u32,
    /// The version of this deploy, such as 1.10. Shards move only to the newest
    #[arg(long, value_name = "VERSION")]
    pub(crate) app_version: Option<AppVersion>,
    /// How long a caller waits for a reply
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_time)]
    pub(crate) call_timeout: Duration,
}

#[derive(clap::Args)]
pub(crate) struct AppArgs {
    /// The application's host
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1")]
    pub(crate) app_channel_address: String,
    /// How the application is called
    #[arg(long, value_name = "NAME", default_value = "http", value_parser = ["http"])]
    app_protocol: String,
    /// A call that it has not answered by then is given up, and its later writes are refused
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_time)]
    pub(crate) turn_timeout: Duration,
    /// Its actors are handed over after two probes in a row with no answer in this time
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_time)]
    pub(crate) probe_timeout: Duration,
    /// Also hand them over while its health check fails
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = ..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true")]
    pub(crate) enable_app_health_check: bool,
    /// The path of that check
    #[arg(long, value_name = "PATH", default_value = "/healthz")]
    pub(crate) app_health_check_path: String,
}

#[derive(clap::Args)]
pub(crate) struct MonitoringArgs {
    /// A port for /metrics and /v1.0/healthz, with no token. The HTTP API has both too
    #[arg(long, value_name = "PORT")]
    pub(crate) metrics_port: Option<u16>,
    /// The address of that port
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub(crate) metrics_listen_address: IpAddr,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: LevelFilter,
}

fn parse_address(text: &str) -> Result<Address, &'static str> {
    Address::parse(text, 0).ok_or("it is not HOST or HOST:PORT")
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    let time = humantime::parse_duration(text).ok();
    let time = time.filter(|time| !time.is_zero() && *time <= LONGEST);
    time.ok_or("write a time above zero and up to a year, such as 500ms, 30s or 5m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sample_deployment_has_valid_flags() {
        let manifest = include_str!("../deploy/deployment.yaml").replace("$(POD_IP)", "10.0.0.1");
        let items = manifest.lines().filter_map(|line| line.trim().strip_prefix("- "));
        let flags = items.filter(|item| item.starts_with("--"));
        let args = Args::try_parse_from(["lease-sidecar"].into_iter().chain(flags)).unwrap();
        assert_eq!(args.monitoring.metrics_port, Some(9090));
    }
}
