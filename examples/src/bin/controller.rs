//! A kube-rs controller with leader election. It marks each ConfigMap labelled `example=marked`
//! with the leader's fencing token.
//!
//! `cargo run --features kubernetes --bin controller -- 127.0.0.1:8080`
//!
//! Standbys are Ready too: otherwise a rolling update would wait for ever for a new pod, which
//! cannot lead while the old one does. On TERM the leader finishes its work and releases, so that a
//! standby takes over at once. Beyond the lease's Role, it needs to list, watch and patch ConfigMaps.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::Action;
use kube::runtime::{Controller, watcher};
use kube::{Api, Client, ResourceExt};
use leasehold::{FencingToken, LeaseGuard, LeaseHandle};
use tokio::signal::unix::{SignalKind, signal};

struct Context {
    api: Api<ConfigMap>,
    token: FencingToken,
}

async fn reconcile(object: Arc<ConfigMap>, context: Arc<Context>) -> kube::Result<Action> {
    let Context { api, token } = &*context;
    // The version makes the write fail if a later leader has been here meanwhile.
    let metadata = serde_json::json!({
        "resourceVersion": object.resource_version(),
        "annotations": {"example/token": token.to_string()},
    });
    let patch = Patch::Merge(serde_json::json!({ "metadata": metadata }));
    api.patch(&object.name_any(), &PatchParams::default(), &patch).await?;
    Ok(Action::await_change())
}

/// Runs the controller for as long as the grant lasts.
async fn lead(client: Client, guard: Arc<LeaseGuard>) -> leasehold::Result<()> {
    let api = Api::<ConfigMap>::default_namespaced(client);
    let token = guard.token()?;
    println!("leading token={token}");

    let wind_down = {
        let guard = Arc::clone(&guard);
        async move { guard.wind_down().await }
    };
    let marked = watcher::Config::default().labels("example=marked");
    let retry = |_, _: &_, _| Action::requeue(Duration::from_secs(1));
    let controller = Controller::new(api.clone(), marked).graceful_shutdown_on(wind_down).run(
        reconcile,
        retry,
        Arc::new(Context { api, token }),
    );

    match guard.run(async |_| controller.for_each(async |_| ()).await).await {
        Ok(()) => println!("stopped"),
        Err(error) => println!("stopped: {error}"),
    }
    Ok(())
}

/// Leads whenever this process gets the lease, until the shutdown.
async fn contend(client: Client, lease: LeaseHandle) -> leasehold::Result<()> {
    loop {
        match lease.hold().await {
            Ok(guard) => lead(client.clone(), Arc::new(guard)).await?,
            Err(leasehold::Error::ShutDown) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).ok_or("usage: controller READINESS_ADDRESS")?;
    let mut terminate = signal(SignalKind::terminate())?;
    #[allow(deprecated, reason = "ring is the provider that kube links by default")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::try_default().await?;
    let leases = leasehold::open("kubernetes:?heartbeat-timeout=60s")?;
    let lease = leases.lease("example-controller")?;

    let probes = tokio::net::TcpListener::bind(address).await?;
    let routes = Router::new().route("/readyz", get("ok"));
    tokio::spawn(axum::serve(probes, routes).into_future());

    let shut_down = async {
        terminate.recv().await;
        leases.shutdown().await
    };
    tokio::try_join!(contend(client, lease), shut_down)?;
    Ok(())
}
