//! What a sidecar is started with.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::uri::Authority;
use lease_cluster::CallSettings;
use lease_sharding::ShardingSettings;

use crate::grpc::GrpcSettings;
use crate::http::HttpSettings;
use crate::state::StateStore;

/// The settings of a [`Sidecar`](super::Sidecar).
pub struct SidecarSettings {
    /// The id that the metadata gives.
    pub app_id: String,
    /// The HTTP API.
    pub http: HttpSettings,
    /// Routes to serve beside it, to the same callers.
    pub more_routes: Router,
    /// The gRPC API.
    pub grpc: GrpcSettings,
    /// The limits on calls.
    pub calls: CallSettings,
    /// The application. With none, the sidecar only passes calls on.
    pub app: Option<AppSettings>,
}

/// An application, and how its types are hosted.
pub struct AppSettings {
    /// Where it listens.
    pub address: Authority,
    /// What it is sent in the header `dapr-api-token`.
    pub token: Option<HeaderValue>,
    /// A path that must answer with success while its types are hosted.
    pub health_path: Option<String>,
    /// How long it may take to answer a probe.
    pub probe_timeout: Duration,
    /// How long it may take to answer a call.
    pub turn_timeout: Duration,
    /// Whether its last sidecar has ended with calls that may still be running.
    pub follows_a_crash: bool,
    /// The shards of each of its types.
    pub sharding: ShardingSettings,
    /// Where its actors' state is kept.
    pub state: Arc<dyn StateStore>,
}
