use std::error::Error;
use std::net::SocketAddr;
use std::process::ExitCode;

use leasehold::Leases;
use leasehold::cluster::{Address, AppVersion, Cluster, ClusterSettings};
use tokio::signal::unix::{SignalKind, signal};

/// The options of every example that joins a cluster.
#[derive(clap::Args)]
pub struct NodeOptions {
    /// The lease store, such as sqlite:leases.db?heartbeat-timeout=5s
    #[arg(long, value_name = "URL", env = "LEASE_STORE", hide_env_values = true)]
    store: String,
    /// Where the other nodes call this one. Any address but loopback needs CLUSTER_SECRET
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Where they reach it, if not at that address
    #[arg(long, value_name = "HOST[:PORT]", value_parser = parse_address)]
    advertise: Option<Address>,
    /// The version of this deploy, such as 1.10. Shards move only to the newest
    #[arg(long, value_name = "VERSION")]
    app_version: Option<AppVersion>,
}

fn parse_address(text: &str) -> Result<Address, &'static str> {
    Address::parse(text, 0).ok_or("it is not HOST or HOST:PORT")
}

impl NodeOptions {
    /// Joins the cluster with this name. Shutting the leases down leaves it.
    pub async fn join(self, name: &str) -> leasehold::Result<(Leases, Cluster)> {
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
        log.with_max_level(tracing_subscriber::filter::LevelFilter::INFO).init();

        let leases = leasehold::open(self.store)?;
        let mut settings = ClusterSettings::named(name);
        settings.transport.listen = self.listen;
        settings.transport.advertise = self.advertise;
        settings.transport.secret = std::env::var("CLUSTER_SECRET").ok().map(Into::into);
        settings.transport.previous_secret =
            std::env::var("CLUSTER_PREVIOUS_SECRET").ok().map(Into::into);
        settings.app_version = self.app_version;
        let cluster = Cluster::listen(&leases, settings).await?;
        Ok((leases, cluster))
    }

    /// Resolves at TERM or Ctrl-C, counted from this call.
    pub fn terminated() -> std::io::Result<impl Future<Output = ()>> {
        let mut term = signal(SignalKind::terminate())?;
        let mut int = signal(SignalKind::interrupt())?;
        Ok(async move {
            tokio::select! {
                _ = term.recv() => {}
                _ = int.recv() => {}
            }
        })
    }
}

/// Prints a line when it is dropped, which an aborted job's values are too.
pub struct PrintOnDrop(pub String);

impl Drop for PrintOnDrop {
    fn drop(&mut self) {
        println!("{}", self.0);
    }
}

/// Prints an error as a sentence.
pub fn exit(result: Result<(), Box<dyn Error>>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
