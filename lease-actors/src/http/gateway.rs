//! What the HTTP and the gRPC API pass their requests to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::client::ActorClient;
use crate::request::{Reply, Request};

pub(crate) type SharedGateway = Arc<dyn Gateway>;

/// A way to the actors: a client, or a sidecar, which also knows its application's requests.
pub(crate) trait Gateway: Send + Sync + 'static {
    /// Returns the client of the types that this node hosts now.
    fn client(&self) -> ActorClient;

    fn send<'a>(&'a self, id: &'a str, request: Request) -> BoxFuture<'a, Reply>;

    /// Returns what Dapr calls the application's id.
    fn app_id(&self) -> &str;

    /// Says why this node should not be sent requests, if it should not.
    fn unreadiness(&self) -> Option<String>;
}

impl Gateway for ActorClient {
    fn client(&self) -> ActorClient {
        self.clone()
    }

    fn send<'a>(&'a self, id: &'a str, request: Request) -> BoxFuture<'a, Reply> {
        self.send_from_outside(id, request).boxed()
    }

    fn app_id(&self) -> &str {
        self.directory.cluster.name()
    }

    fn unreadiness(&self) -> Option<String> {
        let health = self.directory.cluster.health();
        let health = health.borrow();
        (!health.is_ready()).then(|| health.to_string())
    }
}

/// What a node says of itself.
pub(crate) struct Metadata {
    pub(crate) app_id: String,
    /// The types that it hosts, each with the number of its active actors.
    pub(crate) active_actors: BTreeMap<String, usize>,
    pub(crate) is_ready: bool,
}

impl Metadata {
    pub(crate) const VERSION: &str = concat!("leasehold-", env!("CARGO_PKG_VERSION"));

    /// Dapr's names for what is optional there, and always on here.
    pub(crate) const FEATURES: [&str; 1] = ["ActorStateTTL"];

    pub(crate) fn of(gateway: &dyn Gateway) -> Self {
        let client = gateway.client();
        let types = client.directory.active_actors();
        let active_actors = types.map(|(name, count)| (name.to_owned(), count.load(Relaxed)));
        Self {
            app_id: gateway.app_id().to_owned(),
            active_actors: active_actors.collect(),
            is_ready: gateway.unreadiness().is_none(),
        }
    }

    /// Returns the state of placement, in Dapr's words.
    pub(crate) fn placement(&self) -> &'static str {
        if self.is_ready { "placement: connected" } else { "placement: disconnected" }
    }
}
