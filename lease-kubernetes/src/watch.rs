//! One watch on our objects in the namespace, for all of a block's waiters and followers.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::{ListParams, WatchEvent, WatchParams};
use lease_core::Result;
use lease_core::backend::{AuxiliaryKey, Changes, Occupant};
use tokio::time::{sleep, timeout};

use crate::cache::{Contents, WatchCache};
use crate::labels::KIND;
use crate::requests::Requests;
use crate::{auxiliary_record, record};

/// A watch has a socket of its own, and nothing would say if that alone went silent. So it is
/// replaced this often.
const LIFETIME: Duration = Duration::from_secs(60);

/// How many watches follow one listing. The next listing mends a cache that has missed events, as it
/// can when the server is restored from a backup.
const WATCHES_PER_LISTING: usize = 10;

type Events = BoxStream<'static, kube::Result<WatchEvent<Lease>>>;

/// Those who are told of changes. The cache is emptied when it is dropped.
pub(crate) struct Watch<'a> {
    pub(crate) requests: &'a Requests,
    pub(crate) cache: &'a WatchCache,
    pub(crate) changes: Changes<Arc<Lease>>,
}

impl Watch<'_> {
    /// Reports changes, until the watch ends.
    pub(crate) async fn forward(&self) -> Result<()> {
        let restart = self.cache.restart.notified();
        let listed = if self.cache.is_wanted() { Some(self.list().await?) } else { None };
        let watch = self.requests.failover.follow(|api| async move {
            // A watch that fails says nothing of the other sockets, so they are kept.
            if let Err(error) = self.follow(&api, listed).await {
                tracing::debug!("the watch on leases ended: {error}");
            }
            Ok(())
        });
        tokio::select! {
            result = watch => result,
            () = restart => Ok(()),
        }
    }

    /// Lists our objects, and also returns the version of that listing.
    async fn list(&self) -> Result<(String, Contents)> {
        let mut contents = Contents::default();
        let add = |object| record::decode_listed(object).map(|record| contents.insert(record));
        let version = self.requests.list(Some(KIND), add).await?;
        Ok((version, contents))
    }

    /// Runs one watch after another, each from the last event of the one before. After a watch with
    /// no event it returns, since the server may no longer know that version.
    async fn follow(
        &self,
        api: &Api<Lease>,
        listed: Option<(String, Contents)>,
    ) -> kube::Result<()> {
        let Ok(events) = timeout(LIFETIME, self.start(api, listed)).await else { return Ok(()) };
        let mut last = self.report_all(events?).await?;
        for _ in 1..WATCHES_PER_LISTING {
            let Some(version) = last else { break };
            let Ok(events) = timeout(LIFETIME, open(api, &version)).await else { break };
            last = self.report_all(events?).await?;
        }
        Ok(())
    }

    /// Opens the first watch, fills the cache and wakes the waiters.
    async fn start(
        &self,
        api: &Api<Lease>,
        listed: Option<(String, Contents)>,
    ) -> kube::Result<Events> {
        // What came before its start, a deletion included, each waiter reads itself.
        let (version, contents) = match listed {
            Some((version, contents)) => (version, Some(contents)),
            None => (present(api).await?, None),
        };
        let mut events = open(api, &version).await?.peekable();
        // A refusal comes as the first event, at once. It must not pass for a watch that stands, or the
        // waiters would be woken at each new try.
        let first = timeout(Duration::from_millis(20), Pin::new(&mut events).peek()).await;
        if !matches!(first, Ok(None | Some(Err(_) | Ok(WatchEvent::Error(_))))) {
            self.cache.replace(contents);
            self.changes.started();
        }
        Ok(events.boxed())
    }

    /// Reports the events of one watch, and returns the version of the last.
    async fn report_all(&self, mut events: Events) -> kube::Result<Option<String>> {
        let mut version = None;
        while let Some(event) = events.try_next().await? {
            let exists = !matches!(event, WatchEvent::Deleted(_));
            match event {
                WatchEvent::Added(object)
                | WatchEvent::Modified(object)
                | WatchEvent::Deleted(object) => {
                    version.clone_from(&object.metadata.resource_version);
                    self.report(object, exists);
                }
                WatchEvent::Bookmark(mark) => version = Some(mark.metadata.resource_version),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            }
        }
        Ok(version)
    }

    fn report(&self, object: Lease, exists: bool) {
        let name = record::name(&object);
        let is_wanted = name.as_ref().is_none_or(|name| self.changes.is_wanted(name));
        if !is_wanted && !self.cache.is_wanted() {
            return;
        }
        let Ok(record) = record::decode_listed(object) else { return };
        // Whoever is woken may read the cache.
        if exists {
            self.cache.update(|contents| contents.insert(record.clone()));
        } else {
            self.cache.update(|contents| contents.remove(&record));
        }
        match (name, auxiliary_record::key(&record)) {
            (Some(name), _) if is_wanted => {
                // The waiters read a damaged record themselves, and get the error.
                let is_readable = !record.occupant.as_ref().is_some_and(Occupant::is_damaged);
                self.changes.saw(&name, (exists && is_readable).then_some(record));
            }
            (_, Some(AuxiliaryKey::Entry(name, place))) if !exists => {
                self.changes.waiter_left(&name, place.id)
            }
            (_, Some(AuxiliaryKey::Session(id))) if exists => self.changes.saw_session(id, record),
            _ => {}
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.cache.replace(None);
    }
}

/// Opens a watch on our objects. It shows what follows `version`, for one [`LIFETIME`].
async fn open(api: &Api<Lease>, version: &str) -> kube::Result<Events> {
    let params = WatchParams::default().labels(KIND).timeout(LIFETIME.as_secs() as u32);
    Ok(api.watch(&params, version).await?.take_until(sleep(LIFETIME)).boxed())
}

/// Checks the right to watch. A refusal comes as the first event. No object has this name, so
/// nothing else comes.
pub(crate) async fn check(requests: &Requests) -> Result<()> {
    let params = &WatchParams::default().fields("metadata.name=leasehold-check").timeout(1);
    let watch = |api: Arc<Api<Lease>>| async move {
        match pin!(api.watch(params, &present(&api).await?).await?).try_next().await? {
            Some(WatchEvent::Error(status)) => Err(kube::Error::Api(status)),
            _ => Ok(()),
        }
    };
    requests.call("watch", &[], watch).await?;
    Ok(())
}

/// Returns the present resource version. Without one a watch replays every object first, which an
/// old etcd makes it refuse.
async fn present(api: &Api<Lease>) -> kube::Result<String> {
    let list = api.list_metadata(&ListParams::default().limit(1)).await?;
    Ok(list.metadata.resource_version.unwrap_or_default())
}
