//! The names of the leases under a prefix.
//!
//! All leases are children of one node, so any listing fetches every name. Calls that come while one
//! is under way share the next, or a node with many groups of shards would do little else.
//!
//! A caller may stop polling at any point, as a stream in a `select!` does. So a listing is a shared
//! future, which anybody who waits for it drives, and nobody holds a lock across an `await`.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use lease_core::{LeaseName, Result};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::requests::Requests;

/// How long a listing waits for the one before it, whose connection may have gone silent.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

type Listing = BoxFuture<'static, Result<Arc<BTreeSet<LeaseName>>>>;

pub(crate) struct Listings {
    requests: Arc<Requests>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sent: Option<WeakShared<Listing>>,
    unsent: Option<WeakShared<Listing>>,
}

impl Listings {
    pub(crate) fn new(requests: Arc<Requests>) -> Arc<Self> {
        Arc::new(Self { requests, state: Mutex::default() })
    }

    /// Returns the names under `prefix`, from a listing that is sent after this call.
    pub(crate) async fn names(self: &Arc<Self>, prefix: &str) -> Result<Vec<LeaseName>> {
        let all = self.unsent().await?;
        let from_prefix = all.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        Ok(from_prefix.take_while(|name| name.as_str().starts_with(prefix)).cloned().collect())
    }

    /// Returns the listing that has yet to be sent, and makes one if there is none.
    fn unsent(self: &Arc<Self>) -> Shared<Listing> {
        let mut state = self.state.lock();
        if let Some(listing) = state.unsent.as_ref().and_then(WeakShared::upgrade) {
            return listing;
        }
        let listing = Arc::clone(self).list().boxed().shared();
        state.unsent = listing.downgrade();
        listing
    }

    async fn list(self: Arc<Self>) -> Result<Arc<BTreeSet<LeaseName>>> {
        let earlier = self.state.lock().sent.as_ref().and_then(WeakShared::upgrade);
        if let Some(earlier) = earlier {
            let _ = timeout(LONGEST_WAIT, earlier).await;
        }
        self.mark_as_sent();
        let nodes = &self.requests.nodes;
        let children = self.requests.children(&nodes.folder, self.requests.is_watching()).await?;
        let names = children.iter().filter_map(|it| nodes.name(&format!("{}/{it}", nodes.folder)));
        Ok(Arc::new(names.collect()))
    }

    /// Leaves the calls that come from now on to a later listing.
    fn mark_as_sent(&self) {
        let mut state = self.state.lock();
        state.sent = state.unsent.take();
    }
}
