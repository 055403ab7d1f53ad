//! The names of the leases under a prefix.
//!
//! All leases are children of one node, so any listing fetches every name. Calls that come while one
//! is under way share the next, or a node with many groups of shards would do little else.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use lease_core::{LeaseName, Result};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::requests::Requests;

type Names = OnceCell<BTreeSet<LeaseName>>;

#[derive(Default)]
pub(crate) struct Listings {
    /// The listing that has yet to be sent.
    next: Mutex<Arc<Names>>,
    one_at_a_time: tokio::sync::Mutex<()>,
}

impl Listings {
    /// Returns the names under `prefix`, from a listing that is sent after this call.
    pub(crate) async fn names(&self, requests: &Requests, prefix: &str) -> Result<Vec<LeaseName>> {
        let shared = Arc::clone(&self.next.lock());
        let all = shared.get_or_try_init(|| self.list(requests)).await?;
        let from_prefix = all.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        Ok(from_prefix.take_while(|name| name.as_str().starts_with(prefix)).cloned().collect())
    }

    async fn list(&self, requests: &Requests) -> Result<BTreeSet<LeaseName>> {
        let _turn = self.one_at_a_time.lock().await;
        // Whoever comes from now on needs a later listing.
        *self.next.lock() = Arc::default();
        let nodes = &requests.nodes;
        let children = requests.children(&nodes.folder, requests.is_watching()).await?;
        Ok(children.iter().filter_map(|it| nodes.name(&format!("{}/{it}", nodes.folder))).collect())
    }
}
