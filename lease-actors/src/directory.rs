//! From the name of an actor type to the router for its shards.

use std::collections::HashMap;
use std::time::Duration;

use lease_cluster::{CallSettings, Cluster};
use lease_sharding::Router;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::Instant;

use crate::error::ActorError;
use crate::request::{Reply, Request};
use crate::shared_config::{Layout, list_types};

/// The store is listed at most once in this time, however many calls name an unknown type.
const LISTING_LIFE: Duration = Duration::from_secs(1);

pub(crate) type TypeRouter = Router<Request, Reply>;

pub(crate) struct Directory {
    pub(crate) cluster: Cluster,
    calls: CallSettings,
    /// The routers of this node's own types. Each is set once its shards have started.
    own: HashMap<&'static str, SetOnce<TypeRouter>>,
    others: Mutex<HashMap<String, TypeRouter>>,
    /// It stays locked while the store is asked.
    listing: tokio::sync::Mutex<Option<Listing>>,
}

struct Listing {
    answered_at: Instant,
    layouts: lease_core::Result<HashMap<String, Layout>>,
}

impl Directory {
    pub(crate) fn new(cluster: &Cluster, calls: CallSettings, own_types: &[&'static str]) -> Self {
        Self {
            cluster: cluster.clone(),
            calls,
            own: own_types.iter().map(|name| (*name, SetOnce::new())).collect(),
            others: Mutex::default(),
            listing: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn set_own(&self, actor_type: &str, router: TypeRouter) {
        self.own[actor_type].set(router).expect("a type is started once");
    }

    /// Returns the router of one of this node's own types, if that has started.
    pub(crate) fn own(&self, actor_type: &str) -> Option<&TypeRouter> {
        self.own.get(actor_type)?.get()
    }

    /// Returns the router of any type.
    pub(crate) async fn find(&self, actor_type: &str) -> Result<TypeRouter, ActorError> {
        if let Some(own) = self.own.get(actor_type) {
            return Ok(own.wait().await.clone());
        }
        let cached = || self.others.lock().get(actor_type).cloned();
        if let Some(router) = cached() {
            return Ok(router);
        }
        let mut listing = self.listing.lock().await;
        if let Some(router) = cached() {
            return Ok(router);
        }
        listing.take_if(|listing| listing.answered_at.elapsed() >= LISTING_LIFE);
        let listing = match &mut *listing {
            Some(fresh) => fresh,
            none => {
                let layouts = list_types(&self.cluster).await;
                none.insert(Listing { answered_at: Instant::now(), layouts })
            }
        };
        let layout = listing.layouts.as_ref().map_err(unavailable)?.get(actor_type);
        let layout = layout.ok_or_else(|| ActorError::UnknownType(actor_type.to_owned()))?;
        let mut settings = layout.to_settings(actor_type);
        settings.calls = self.calls;
        let router = Router::new(&self.cluster, &settings).await.map_err(unavailable)?;
        self.others.lock().insert(actor_type.to_owned(), router.clone());
        Ok(router)
    }

    /// Forgets a type that has no host. It may have been removed, or have come back with another layout.
    pub(crate) fn forget(&self, actor_type: &str) {
        self.others.lock().remove(actor_type);
    }
}

fn unavailable(error: impl ToString) -> ActorError {
    ActorError::Unavailable(error.to_string())
}
