//! One watch on the namespace's leases, for all of a block's waiters.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::{ListParams, WatchEvent, WatchParams};
use lease_core::Result;
use lease_core::backend::Changes;

use crate::record;
use crate::store::KubernetesStore;

/// A watch has a socket of its own, and nothing would say if that alone went silent. So it is
/// replaced this often.
const LIFETIME: Duration = Duration::from_secs(60);

impl KubernetesStore {
    pub(crate) async fn forward(&self, changes: &Changes<Arc<Lease>>) -> Result<()> {
        let watch = self.connection.follow(|api| async move {
            // A watch that fails says nothing of the other sockets, so they are kept.
            if let Ok(Err(error)) = tokio::time::timeout(LIFETIME, follow(&api, changes)).await {
                tracing::debug!("the watch on leases ended: {error}");
            }
            Ok(())
        });
        watch.await
    }

    /// Checks the right to watch. A refusal comes as the first event. No object has this name, so
    /// nothing else comes.
    pub(crate) async fn try_watch(&self) -> Result<()> {
        let params = &WatchParams::default().fields("metadata.name=leasehold-check").timeout(1);
        let watch = |api: Arc<Api<Lease>>| async move {
            match pin!(api.watch(params, &present(&api).await?).await?).try_next().await? {
                Some(WatchEvent::Error(status)) => Err(kube::Error::Api(status)),
                _ => Ok(()),
            }
        };
        self.call("watch", &[], watch).await?;
        Ok(())
    }
}

/// Returns the present resource version. Without one a watch replays every object first, which an
/// old etcd makes it refuse.
async fn present(api: &Api<Lease>) -> kube::Result<String> {
    let list = api.list_metadata(&ListParams::default().limit(1)).await?;
    Ok(list.metadata.resource_version.unwrap_or_default())
}

async fn follow(api: &Api<Lease>, changes: &Changes<Arc<Lease>>) -> kube::Result<()> {
    // It starts from the present. What came before, a deletion included, each waiter reads itself.
    let params = WatchParams::default().timeout(LIFETIME.as_secs() as u32);
    let mut events = pin!(api.watch(&params, &present(api).await?).await?.peekable());
    // A refusal comes as the first event, at once. It must not pass for a watch that stands, or the
    // waiters would be woken at each new try.
    let first = tokio::time::timeout(Duration::from_millis(20), events.as_mut().peek()).await;
    if !matches!(first, Ok(None | Some(Err(_) | Ok(WatchEvent::Error(_))))) {
        changes.started();
    }
    while let Some(event) = events.try_next().await? {
        let (object, exists) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
            WatchEvent::Deleted(object) => (object, false),
            WatchEvent::Bookmark(_) => continue,
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        };
        if let Some(name) = record::name(&object).filter(|name| changes.is_wanted(name)) {
            changes.saw(&name, record::decode(&name, object).ok().filter(|_| exists));
        }
    }
    Ok(())
}
