//! A port on which routes are served.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use lease_core::{Error, Result};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connections::{Limits, Protocol, serve};

/// How long a stop waits for the requests under way.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Dropping it stops taking requests.
#[derive(Debug)]
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    task: JoinHandle<()>,
    stop: DropGuard,
}

impl Server {
    pub(crate) async fn start(
        protocol: Protocol,
        listen: SocketAddr,
        limits: Limits,
        routes: Router,
    ) -> Result<Self> {
        let refuse = |problem: &dyn std::fmt::Display| {
            Error::Config(format!("cannot serve {protocol} on {listen}: {problem}").into())
        };
        if limits.idle_timeout.is_zero() || limits.max_connections == 0 {
            return Err(refuse(&"`idle-timeout` and `max-connections` must be above zero"));
        }
        let listener = TcpListener::bind(listen).await.map_err(|error| refuse(&error))?;
        let address = listener.local_addr().map_err(|error| refuse(&error))?;
        let stop = CancellationToken::new();
        let task = tokio::spawn(serve(listener, protocol, routes, limits, stop.clone()));
        Ok(Self { address, task, stop: stop.drop_guard() })
    }

    pub(crate) async fn stop(self) {
        drop(self.stop);
        let _ = tokio::time::timeout(STOP_TIMEOUT, self.task).await;
    }
}
