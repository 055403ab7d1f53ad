//! From the name of an actor type to the router for its shards.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use lease_cluster::{CallSettings, Cluster};
use lease_sharding::Router;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::{Instant, timeout};

use crate::error::ActorError;
use crate::request::{Reply, Request};
use crate::shared_config::{Layout, list_types};

/// The store is listed at most once in this time, however many calls name an unknown type.
const LISTING_LIFE: Duration = Duration::from_secs(1);

pub(crate) type TypeRouter = Router<Request, Reply>;

pub(crate) struct Directory {
    pub(crate) cluster: Cluster,
    calls: CallSettings,
    own: HashMap<Arc<str>, OwnType>,
    others: Mutex<HashMap<String, OtherType>>,
    /// It stays locked while the store is asked.
    listing: tokio::sync::Mutex<Option<Listing>>,
}

/// A type that this node hosts.
#[derive(Default)]
struct OwnType {
    /// It is set once the type's shards have started.
    router: SetOnce<TypeRouter>,
    active_actors: Arc<AtomicUsize>,
}

/// A type that only other nodes have.
struct OtherType {
    router: TypeRouter,
    layout: Layout,
    /// A call has found no host. The type may be gone, or have come back with another layout.
    needs_check: bool,
}

struct Listing {
    answered_at: Instant,
    layouts: lease_core::Result<HashMap<String, Layout>>,
}

impl Directory {
    pub(crate) fn new(cluster: &Cluster, calls: CallSettings, own_types: &[Arc<str>]) -> Self {
        Self {
            cluster: cluster.clone(),
            calls,
            own: own_types.iter().map(|name| (Arc::clone(name), OwnType::default())).collect(),
            others: Mutex::default(),
            listing: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn set_own(&self, actor_type: &str, router: TypeRouter) {
        self.own[actor_type].router.set(router).expect("a type is started once");
    }

    /// Returns the router of one of this node's own types, if that has started.
    pub(crate) fn own(&self, actor_type: &str) -> Option<&TypeRouter> {
        self.own.get(actor_type)?.router.get()
    }

    /// Returns the router of one of this node's own types, once that has started.
    pub(crate) async fn started(&self, actor_type: &str) -> Option<&TypeRouter> {
        Some(self.own.get(actor_type)?.router.wait().await)
    }

    /// Returns the count of the active actors of one of this node's own types.
    pub(crate) fn active_count(&self, actor_type: &str) -> Arc<AtomicUsize> {
        Arc::clone(&self.own[actor_type].active_actors)
    }

    /// Returns this node's own types, each with the number of its actors that are active here.
    #[cfg(feature = "http")]
    pub(crate) fn active_actors(&self) -> impl Iterator<Item = (&str, &Arc<AtomicUsize>)> {
        self.own.iter().map(|(name, own)| (&**name, &own.active_actors))
    }

    /// Returns the router of any type.
    pub(crate) async fn find(self: &Arc<Self>, actor_type: &str) -> Result<TypeRouter, ActorError> {
        if let Some(own) = self.started(actor_type).await {
            return Ok(own.clone());
        }
        if let Some(other) = self.others.lock().get(actor_type).filter(|other| !other.needs_check) {
            return Ok(other.router.clone());
        }
        // It has a task, so that it is done for the next caller even if this one cannot wait.
        let directory = Arc::clone(self);
        let name = actor_type.to_owned();
        let look_up =
            timeout(self.calls.call_timeout, async move { directory.look_up(&name).await });
        tokio::spawn(look_up)
            .await
            .map_err(ActorError::unavailable)?
            .map_err(|_| not_found_in_time(actor_type))?
    }

    /// Has the next call ask the store whether the type is still there.
    pub(crate) fn check_again(&self, actor_type: &str) {
        if let Some(other) = self.others.lock().get_mut(actor_type) {
            other.needs_check = true;
        }
    }

    async fn look_up(&self, actor_type: &str) -> Result<TypeRouter, ActorError> {
        let mut listing = self.listing.lock().await;
        listing.take_if(|listing| listing.answered_at.elapsed() >= LISTING_LIFE);
        let listing = match &mut *listing {
            Some(fresh) => fresh,
            none => {
                let layouts = list_types(&self.cluster).await;
                none.insert(Listing { answered_at: Instant::now(), layouts })
            }
        };
        let layout =
            listing.layouts.as_ref().map_err(ActorError::unavailable)?.get(actor_type).cloned();
        let known = self.others.lock().remove(actor_type);
        let layout = layout.ok_or_else(|| ActorError::UnknownType(actor_type.to_owned()))?;
        let router = match known.filter(|known| known.layout == layout) {
            Some(known) => known.router,
            None => {
                let mut settings = layout.to_settings(actor_type);
                settings.calls = self.calls;
                Router::new(&self.cluster, &settings).await.map_err(ActorError::unavailable)?
            }
        };
        let other = OtherType { router: router.clone(), layout, needs_check: false };
        self.others.lock().insert(actor_type.to_owned(), other);
        Ok(router)
    }
}

pub(crate) fn not_found_in_time(actor_type: &str) -> ActorError {
    ActorError::Unavailable(format!("the type {actor_type:?} was not found in time"))
}
