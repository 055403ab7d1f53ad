//! Listings of leases. Only one of the whole namespace shows those of other programs.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use lease_core::backend::{Listing, SharedScan};
use lease_core::{LeaseName, Result};
use parking_lot::Mutex;

use crate::cache::WatchCache;
use crate::labels::{self, KIND, LEASE};
use crate::record::{self, Record};
use crate::requests::Requests;

/// The most prefixes that are remembered. Forgetting one costs a listing of the namespace.
const MAX_PREFIXES: usize = 1024;

/// Returns the leases that the label `selector` matches, under any of `prefixes`.
pub(crate) async fn list_leases(
    requests: &Requests,
    selector: Option<&str>,
    prefixes: &[impl AsRef<str>],
) -> Result<Listing<Arc<Lease>>> {
    let is_wanted =
        |name: &LeaseName| prefixes.iter().any(|prefix| name.as_str().starts_with(prefix.as_ref()));
    let mut records = Vec::new();
    let collect = |object| {
        if let Some(name) = record::name(&object).filter(is_wanted) {
            records.push((name, record::decode_listed(object)?));
        }
        Ok(())
    };
    requests.list(selector, collect).await?;
    Ok(records)
}

fn shared_scan(requests: Arc<Requests>, selector: Option<String>) -> SharedScan<Record> {
    SharedScan::new(move |prefixes| {
        let requests = Arc::clone(&requests);
        let selector = selector.clone();
        async move {
            let records = list_leases(&requests, selector.as_deref(), &prefixes).await?;
            Ok(records.into_iter().collect())
        }
    })
}

pub(crate) struct Listings {
    whole_namespace: SharedScan<Record>,
    our_leases: SharedScan<Record>,
    cache: Arc<WatchCache>,
    /// The prefixes that have been listed in full, and whether each held lease had our labels.
    is_all_ours: Mutex<HashMap<String, bool>>,
}

impl Listings {
    pub(crate) fn new(requests: Arc<Requests>, cache: Arc<WatchCache>) -> Self {
        Self {
            whole_namespace: shared_scan(Arc::clone(&requests), None),
            our_leases: shared_scan(requests, Some(format!("{KIND}={LEASE}"))),
            cache,
            is_all_ours: Mutex::default(),
        }
    }

    /// Lists the whole namespace.
    pub(crate) async fn in_full(&self, prefix: &str) -> Result<Listing<Arc<Lease>>> {
        let records = self.whole_namespace.list(prefix).await?;
        let mut held = records.iter().filter(|(_, record)| record.occupant.is_some());
        let is_all_ours = held.all(|(_, record)| labels::has(&record.version, KIND));
        let mut known = self.is_all_ours.lock();
        if known.len() >= MAX_PREFIXES {
            known.clear();
        }
        known.insert(prefix.to_owned(), is_all_ours);
        Ok(records)
    }

    /// Lists our own objects, from the watch if it can, provided that there were no others last time.
    pub(crate) async fn again(&self, prefix: &str) -> Result<Option<Listing<Arc<Lease>>>> {
        if !self.was_all_ours(prefix) {
            return Ok(None);
        }
        match self.cache.leases(prefix) {
            Some(leases) => Ok(Some(leases)),
            None => self.our_leases.list(prefix).await.map(Some),
        }
    }

    fn was_all_ours(&self, prefix: &str) -> bool {
        let known = self.is_all_ours.lock();
        let covering = known.iter().filter(|(listed, _)| prefix.starts_with(*listed));
        covering.max_by_key(|(listed, _)| listed.len()).is_some_and(|(_, is_all_ours)| *is_all_ours)
    }
}
