//! From flags and variables to settings. As in daprd, an empty secret is none.

use std::net::{Ipv6Addr, SocketAddr};

use axum::Router;
use axum::http::HeaderValue;
use axum::http::uri::{Authority, PathAndQuery};
use lease_actors::sidecar::{AppSettings, SidecarSettings};
use leasehold::actors::grpc::GrpcSettings;
use leasehold::actors::http::HttpSettings;
use leasehold::cluster::{CallSettings, ClusterSettings};
use leasehold::programs::variable;
use leasehold::sharding::ShardingSettings;
use leasehold::{Error, Result};

use crate::args::Args;
use crate::crash_marker::CrashMarker;

fn invalid(problem: String) -> Error {
    Error::Config(problem.into())
}

impl Args {
    pub(crate) fn cluster_settings(&self) -> Result<ClusterSettings> {
        let mut settings = ClusterSettings::named(&self.cluster.namespace);
        settings.app_version = self.cluster.app_version.clone();
        let transport = &mut settings.transport;
        transport.listen = self.cluster.cluster_listen;
        transport.advertise = self.cluster.cluster_advertise.clone();
        transport.secret = variable("CLUSTER_SECRET")?.map(Into::into);
        transport.previous_secret = variable("CLUSTER_PREVIOUS_SECRET")?.map(Into::into);
        if transport.secret.is_none() && !transport.listen.ip().to_canonical().is_loopback() {
            return Err(invalid(
                "a --cluster-listen that is not loopback needs CLUSTER_SECRET".into(),
            ));
        }
        Ok(settings)
    }

    pub(crate) fn sidecar_settings(&self, more_routes: Router) -> Result<SidecarSettings> {
        let address = self.dapr_listen_addresses;
        let token = variable("DAPR_API_TOKEN")?;
        if token.is_none() && !address.to_canonical().is_loopback() {
            return Err(invalid(format!("--dapr-listen-addresses {address} needs DAPR_API_TOKEN")));
        }
        let mut http = HttpSettings::default();
        http.listen = SocketAddr::new(address, self.dapr_http_port);
        http.token = token.map(Into::into);
        let mut grpc = GrpcSettings::default();
        grpc.listen = SocketAddr::new(address, self.dapr_grpc_port);
        grpc.token = http.token.clone();
        let mut calls = CallSettings::default();
        calls.call_timeout = self.cluster.call_timeout;
        let app = self.app_port.map(|port| self.app_settings(port, calls)).transpose()?;
        Ok(SidecarSettings { app_id: self.app_id.clone(), http, more_routes, grpc, calls, app })
    }

    fn app_settings(&self, port: u16, calls: CallSettings) -> Result<AppSettings> {
        if [self.dapr_http_port, self.dapr_grpc_port].contains(&port) {
            return Err(invalid(format!("--app-port {port} is a port of the sidecar's own")));
        }
        let mut sharding = ShardingSettings::new(&self.app_id);
        sharding.shards = self.cluster.shards;
        sharding.calls = calls;
        let token = variable("APP_API_TOKEN")?.map(|token| HeaderValue::try_from(token.trim()));
        let bad_token = |_| invalid("APP_API_TOKEN has a control character".into());
        Ok(AppSettings {
            address: self.app_address(port)?,
            token: token.transpose().map_err(bad_token)?,
            health_path: self.health_path()?,
            probe_timeout: self.app.probe_timeout,
            turn_timeout: self.app.turn_timeout,
            follows_a_crash: CrashMarker::of(port, self.dapr_http_port).exists(),
            sharding,
            state: self.stores.open_state()?,
        })
    }

    fn app_address(&self, port: u16) -> Result<Authority> {
        let host = &self.app.app_channel_address;
        let address = match host.parse::<Ipv6Addr>() {
            Ok(ip) => format!("[{ip}]:{port}"),
            Err(_) => format!("{host}:{port}"),
        };
        address.parse().map_err(|_| invalid(format!("--app-channel-address {host:?} is no host")))
    }

    fn health_path(&self) -> Result<Option<String>> {
        let path = format!("/{}", self.app.app_health_check_path.trim_start_matches('/'));
        if path.parse::<PathAndQuery>().is_err() {
            return Err(invalid(format!("--app-health-check-path {path:?} is no path")));
        }
        Ok(self.app.enable_app_health_check.then_some(path))
    }
}
