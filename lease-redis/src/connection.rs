//! A connection to the primary that has the prefix's keys.
//!
//! The library's own managers neither follow a failover nor notice a silent connection, and its
//! cluster client may run a script twice. So only its plain connections are used.

use std::sync::Arc;

use lease_core::backend::{Address, Dial};
use lease_core::{Clock, Error, Result, async_trait};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo,
    RedisConnectionInfo, TlsCertificates,
};

use crate::config::{Login, Mode, Settings};
use crate::error::convert;
use crate::info::Info;
use crate::name_check::NameCheck;
use crate::primary::{Authority, Primary};
use crate::witnesses::Witnesses;

pub(crate) struct Deployment(pub(crate) Arc<Settings>);

#[async_trait]
impl Dial for Deployment {
    type Client = Primary;

    /// The seeds of a Cluster are tried in turn. Sentinels are all asked.
    fn endpoints(&self) -> usize {
        if matches!(self.0.mode, Mode::Cluster) { self.0.endpoints.len() } else { 1 }
    }

    async fn dial(&self, endpoint: usize) -> Result<Primary> {
        let settings = &self.0;
        let dialled_at = Clock::boot().now();
        let first = &settings.endpoints[endpoint];
        let witnesses = match &settings.mode {
            Mode::Standalone => None,
            Mode::Sentinel { .. } => Some(Witnesses::new(settings, settings.endpoints.clone())),
            Mode::Cluster => Some(Witnesses::of_cluster(settings, first).await?),
        };
        let address = match &witnesses {
            Some(witnesses) => witnesses.elect().await?,
            None => first.clone(),
        };
        let (client, mut connection) = connect(settings, &address, &settings.login).await?;

        let store = format!("Redis at {address}");
        let text = redis::cmd("INFO").query_async::<String>(&mut connection).await;
        let info = Info::new(&text.map_err(|error| convert(&store, error))?);
        let refuse = |kind: fn(_) -> Error, problem| kind(format!("{store} {problem}").into());
        if info.is_sentinel() {
            return Err(refuse(Error::Config, "is a Sentinel; use redis+sentinel://"));
        } else if info.is_in_cluster() && matches!(settings.mode, Mode::Standalone) {
            return Err(refuse(Error::Config, "is part of a Cluster; use redis+cluster://"));
        } else if !info.is_primary() {
            return Err(refuse(Error::Unavailable, "is a replica"));
        }
        let epoch = info.epoch().ok_or_else(|| {
            let problem =
                "shows no run_id and master_replid in INFO, by which a restart is noticed";
            refuse(Error::Unsafe, problem)
        })?;

        let authority = match witnesses {
            Some(witnesses) => Authority::Quorum(witnesses),
            None => {
                let name = NameCheck::new(epoch.run_id.clone(), dialled_at);
                name.saw_replicas(&info);
                Authority::Name(name)
            }
        };
        let settings = Arc::clone(settings);
        let last_info = Mutex::new((dialled_at, info));
        Ok(Primary { settings, client, connection, address, epoch, authority, last_info })
    }
}

pub(crate) async fn connect(
    settings: &Settings,
    address: &Address,
    login: &Login,
) -> Result<(Client, MultiplexedConnection)> {
    let failed = |error| convert(&format!("Redis at {address}"), error);
    let Address { host, port } = address.clone();
    let mut redis =
        RedisConnectionInfo::default().set_db(login.database.into()).set_skip_set_lib_name();
    if let Some(user) = &login.user {
        redis = redis.set_username(user);
    }
    if let Some(password) = &login.password {
        redis = redis.set_password(password.reveal()?);
    }
    let target = match settings.tls {
        Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        None => ConnectionAddr::Tcp(host, port),
    };
    let info = target.into_connection_info().map_err(failed)?;
    let info =
        info.set_redis_settings(redis).set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let client = match &settings.tls {
        None => Client::open(info),
        Some(tls) => {
            // Unless exactly one provider is linked, rustls panics. The application's choice stands.
            #[allow(
                deprecated,
                reason = "ring is what the etcd and Kubernetes clients already link"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let identity = |(cert, key): (String, String)| ClientTlsConfig {
                client_cert: cert.into(),
                client_key: key.into(),
            };
            let root_cert = tls.authority()?.map(String::into_bytes);
            Client::build_with_tls(
                info,
                TlsCertificates { client_tls: tls.identity()?.map(identity), root_cert },
            )
        }
    };
    let client = client
        .map_err(|error| Error::Config(format!("the `tls` keys cannot be used: {error}").into()))?;
    // Time limits are the engine's. The library's own are a second or less.
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let connection =
        client.get_multiplexed_async_connection_with_config(&config).await.map_err(failed)?;
    Ok((client, connection))
}
