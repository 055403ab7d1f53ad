//! Kubernetes as a [`RecordStore`].

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::coordination::v1::Lease;
use lease_core::backend::{
    AuxiliaryStore, Changes, Listing, Occupant, Pace, RecordStore, to_unix_millis,
};
use lease_core::{Error, LeaseName, Result, async_trait};
use tokio::sync::OnceCell;

use crate::auxiliary::Auxiliary;
use crate::cache::WatchCache;
use crate::dial::Cluster;
use crate::listing::{Listings, list_leases};
use crate::names::object_name;
use crate::record::{self, Record};
use crate::requests::Requests;
use crate::watch::{self, Watch};
use crate::{labels, namespace};

/// client-go before v0.27 takes a Lease over after its own duration, usually 15s, whatever the Lease
/// says. Its own leaders renew this often.
const SHARED_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct KubernetesStore {
    requests: Arc<Requests>,
    cache: Arc<WatchCache>,
    listings: Listings,
    auxiliary: Auxiliary,
    has_namespace: OnceCell<()>,
}

impl KubernetesStore {
    pub(crate) fn new(cluster: Cluster) -> Self {
        let requests = Arc::new(Requests::new(cluster));
        let cache = Arc::new(WatchCache::default());
        Self {
            listings: Listings::new(requests.clone(), cache.clone()),
            auxiliary: Auxiliary::new(requests.clone(), cache.clone()),
            has_namespace: OnceCell::new(),
            requests,
            cache,
        }
    }
}

#[async_trait]
impl RecordStore for KubernetesStore {
    type Version = Arc<Lease>;

    fn describe(&self) -> String {
        self.requests.describe()
    }

    async fn get(&self, name: &LeaseName) -> Result<Option<Record>> {
        let object = self.requests.get(&object_name(name)).await?;
        object.map(|object| record::decode(name, object)).transpose()
    }

    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record>> {
        let written = self.requests.write(&record::encode(name, expected, occupant)).await?;
        let Some(written) = written.map(|object| record::decode(name, object)).transpose()? else {
            return Ok(None);
        };
        let id_and_ttl = |occupant: &Occupant| (occupant.grant, occupant.timeout.to_millis());
        if written.occupant.as_ref().map(id_and_ttl) == occupant.map(id_and_ttl) {
            return Ok(Some(written));
        }
        let problem = "changes a Lease as it is written; exempt leases from mutating admission";
        let error = Error::Unsafe(format!("{} {problem}", self.describe()).into());
        match occupant {
            // Only a claim has no token yet. Nobody relies on it, and the error promises that
            // nothing was written.
            Some(claim) if claim.token.is_none() => {
                self.swap(name, Some(&written), None).await?;
                Err(error)
            }
            // A holder may be at work, so the record stays. That holder finds it changed, and stops.
            Some(_) => {
                tracing::warn!("{error}");
                Ok(None)
            }
            None => Err(error),
        }
    }

    async fn list(&self, prefix: &str) -> Result<Listing<Arc<Lease>>> {
        self.listings.in_full(prefix).await
    }

    async fn list_again(&self, prefix: &str) -> Result<Option<Listing<Arc<Lease>>>> {
        self.listings.again(prefix).await
    }

    async fn list_removable(&self, prefix: &str) -> Result<Listing<Arc<Lease>>> {
        list_leases(&self.requests, Some(labels::CREATED), &[prefix]).await
    }

    fn is_removable(&self, record: &Record) -> bool {
        record::is_removable(record)
    }

    fn written_at(&self, record: &Record) -> Option<SystemTime> {
        record::written_at(&record.version)
    }

    async fn delete(&self, name: &LeaseName, expected: &Record) -> Result<()> {
        self.requests.delete(&object_name(name), Some(&expected.version)).await?;
        Ok(())
    }

    fn auxiliary(&self) -> Option<&dyn AuxiliaryStore<Arc<Lease>>> {
        Some(&self.auxiliary)
    }

    /// Says whether the two fall in different seconds. client-go compares timestamps at whole
    /// seconds, so it takes two heartbeats within one second for one, and counts the timeout from
    /// the first.
    fn is_visible(&self, before: &Occupant, after: &Occupant) -> bool {
        let second =
            |occupant: &Occupant| occupant.last_heartbeat.map(|time| to_unix_millis(time) / 1000);
        second(before) != second(after)
    }

    fn heartbeat_interval(&self, record: &Record) -> Option<Duration> {
        record::is_shared(&record.version).then_some(SHARED_INTERVAL)
    }

    async fn verify_location(&self) -> Result<()> {
        self.has_namespace.get_or_try_init(|| namespace::verify(&self.requests)).await.copied()
    }

    async fn audit(&self) -> Result<()> {
        watch::check(&self.requests).await
    }

    async fn watch(&self, changes: Changes<Arc<Lease>>) -> Result<()> {
        Watch { requests: &self.requests, cache: &self.cache, changes }.forward().await
    }

    fn is_watched(&self, record: Option<&Record>) -> bool {
        record.is_some_and(|record| labels::has(&record.version, labels::KIND))
    }

    fn unanswered(&self, waited: Duration) {
        self.requests.failover.unanswered(waited);
    }

    /// Allows few requests at once. Each is a socket of its own, since the client speaks HTTP/1.1.
    fn pace(&self) -> Pace {
        let requests = const { NonZeroUsize::new(16).unwrap() };
        Pace {
            batch: NonZeroUsize::MIN,
            requests,
            handover: Duration::from_millis(200),
            ..Pace::default()
        }
    }
}
