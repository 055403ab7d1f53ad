//! `lease-sidecar` runs the actors of a Dapr application, in any language.

mod args;
mod crash_marker;
mod prometheus;
mod settings;
mod stores;

use std::error::Error;
use std::net::SocketAddr;
use std::process::ExitCode;

use clap::Parser;
use lease_actors::sidecar::{Ended, Sidecar};
use leasehold::Leases;
use leasehold::cluster::Cluster;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::args::Args;
use self::crash_marker::CrashMarker;

type Outcome = Result<(), Box<dyn Error>>;

// A call is a few short steps between two sockets, and one thread saves the wake-ups between them.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = Args::parse();
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    log.with_max_level(args.monitoring.log_level).init();
    match run(&args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lease-sidecar: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: &Args) -> Outcome {
    raise_open_files_limit();
    // The recorder must be there before anything that has metrics.
    let metrics = prometheus::install()?;
    let leases = args.stores.open_leases()?;
    let result = serve(args, &leases, metrics).await;
    let shutdown = leases.shutdown().await;
    result?;
    Ok(shutdown?)
}

async fn serve(args: &Args, leases: &Leases, metrics: axum::Router) -> Outcome {
    let settings = args.sidecar_settings(metrics.clone())?;
    let cluster = Cluster::listen(leases, args.cluster_settings()?).await?;
    let stop = terminated(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut sidecar = Sidecar::start(&cluster, settings).await?;
    if let Some(port) = args.monitoring.metrics_port {
        let listen = SocketAddr::new(args.monitoring.metrics_listen_address, port);
        let address = sidecar.serve_monitoring(listen, metrics).await?;
        tracing::info!("metrics are on {address}");
    }
    let marker = args.app_port.map(|port| CrashMarker::of(port, args.dapr_http_port));
    if let Some(marker) = &marker {
        marker
            .create()
            .map_err(|error| format!("{error}; set TMPDIR to a folder that is writable"))?;
    }
    tracing::info!("HTTP is on {}, and gRPC on {}", sidecar.http_address(), sidecar.grpc_address());

    if sidecar.run(stop).await? == Ended::Cleanly
        && let Some(marker) = marker
    {
        marker.remove();
    }
    Ok(())
}

/// Takes all the files that the system allows. Each call needs two or three connections.
fn raise_open_files_limit() {
    let limit = getrlimit(Resource::Nofile);
    // If that is refused, the sidecar takes fewer calls at once.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

async fn terminated(mut term: Signal, mut interrupt: Signal) {
    tokio::select! {
        _ = term.recv() => {}
        _ = interrupt.recv() => {}
    }
}
